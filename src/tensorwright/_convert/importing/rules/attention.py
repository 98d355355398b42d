"""Attention and rotary embeddings. Heads are on axis 1: `[batch, heads, tokens, size]`."""

import math

from tensorwright._convert.importing.node import Node, Value, rule
from tensorwright._convert.importing.operands import (
    dim_of,
    fixed_size,
    rank,
    reduce,
    size,
    sizes,
    transposed,
    widened,
)
from tensorwright._ops import nn
from tensorwright._ops.creation import arange
from tensorwright._ops.manipulation import broadcast_to, concat, pad, reshape, stack
from tensorwright._ops.selection import where
from tensorwright._ops.unary import tanh
from tensorwright._primitives.constraints import assume
from tensorwright.dtypes import Boolean


def split_heads(x: Value, heads: int) -> Value:
    batch, tokens, width = sizes(x)
    return transposed(reshape(x, [batch, tokens, heads, width // heads]), 0, 2, 1, 3)


def merge_heads(x: Value) -> Value:
    batch, heads, tokens, width = sizes(x)
    return reshape(transposed(x, 0, 2, 1, 3), [batch, tokens, heads * width])


def for_each_head(x: Value, queries: Value) -> Value:
    """Keys or values, with each head repeated for its group of the queries' heads."""
    batch, heads, tokens, width = sizes(x)
    if dim_of(heads) == dim_of(size(queries, 1)):
        return x
    groups = size(queries, 1) // heads
    repeated = broadcast_to(x[:, :, None], [batch, heads, groups, tokens, width])
    return reshape(repeated, [batch, heads * groups, tokens, width])


def scores_of(queries: Value, keys: Value, scale: float | None) -> Value:
    scale = scale or 1 / math.sqrt(fixed_size(queries, -1, "head size"))
    return widened(queries) @ for_each_head(widened(keys), queries).mT * scale


def soft_capped(scores: Value, cap: float | None) -> Value:
    return tanh(scores / cap) * cap if cap else scores


def hidden_unless(is_visible: Value, scores: Value) -> Value:
    return where(is_visible, scores, -math.inf)


def mixed(weights: Value, values: Value) -> Value:
    return (weights @ for_each_head(widened(values), weights)).cast(values.dtype)


def _masked(scores: Value, mask: Value) -> Value:
    missing = size(scores, -1) - size(mask, -1)
    if not assume(dim_of(missing), "==", 0):
        fill = False if mask.dtype is Boolean else -math.inf
        mask = pad(mask, [*[(0, 0)] * (rank(mask) - 1), (0, missing)], value=fill)
    if mask.dtype is Boolean:
        return hidden_unless(mask, scores)
    return scores + mask.cast(scores.dtype)


@rule("Attention")
def attention(
    node: Node,
    queries: Value,
    keys: Value,
    values: Value,
    mask: Value = None,
    past_keys: Value = None,
    past_values: Value = None,
    lengths: Value = None,
) -> Value:
    node.ignore("q_num_heads", "kv_num_heads", "softmax_precision")
    if is_merged := rank(queries) == 3:
        queries = split_heads(queries, node["q_num_heads"])
        keys, values = (split_heads(x, node["kv_num_heads"]) for x in (keys, values))
    first = 0
    if past_keys is not None:
        first = size(past_keys, 2)
        keys, values = concat([past_keys, keys], axis=2), concat([past_values, values], axis=2)
    raw = scores_of(queries, keys, node["scale"])
    capped = soft_capped(raw, node["softcap"])
    scores = capped if mask is None else _masked(capped, mask)
    key_at = arange(size(keys, 2))
    if lengths is not None:
        scores = hidden_unless(key_at < lengths[:, None, None, None], scores)
        first = lengths[:, None, None, None] - size(queries, 2)
    query_at = arange(size(queries, 2))[:, None] + first
    left, right = node.get("left_window_size", -1), node.get("right_window_size", -1)
    right = 0 if node["is_causal"] else right
    scores = scores if left < 0 else hidden_unless(key_at >= query_at - left, scores)
    scores = scores if right < 0 else hidden_unless(key_at <= query_at + right, scores)
    weights = softmax_or_zero(scores)
    result = mixed(weights, values)
    shown = [raw, capped, scores, weights][node["qk_matmul_output_mode"]].cast(queries.dtype)
    return merge_heads(result) if is_merged else result, keys, values, shown


def softmax_or_zero(scores: Value) -> Value:
    """The attention weights. A query that sees no key gives zeros, where a softmax gives NaN."""
    return where(reduce("Any", scores != -math.inf, [-1]), nn.softmax(scores), 0)


def rotated(x: Value, cos: Value, sin: Value, interleaved: bool) -> Value:
    """Turn pairs of each head's first features. The angles are `[batch, tokens, pairs]`."""
    pairs = fixed_size(cos, -1, "rotated width")
    cos, sin = cos[:, None], sin[:, None]
    if interleaved:
        a, b = x[..., : 2 * pairs : 2], x[..., 1 : 2 * pairs : 2]
        turned = stack([a * cos - b * sin, a * sin + b * cos], axis=-1)
        parts = [reshape(turned, [*sizes(x)[:-1], 2 * pairs])]
    else:
        a, b = x[..., :pairs], x[..., pairs : 2 * pairs]
        parts = [a * cos - b * sin, a * sin + b * cos]
    return concat([*parts, x[..., 2 * pairs :]], axis=-1)


@rule("RotaryEmbedding")
def rotary_embedding(
    node: Node, x: Value, cos: Value, sin: Value, positions: Value = None
) -> Value:
    node.ignore("num_heads")
    heads = split_heads(x, node["num_heads"]) if rank(x) == 3 else x
    pairs = (node["rotary_embedding_dim"] or size(heads, -1)) // 2
    cos, sin = ((one if positions is None else one[positions])[..., :pairs] for one in (cos, sin))
    result = rotated(heads, cos, sin, node["interleaved"])
    return merge_heads(result) if rank(x) == 3 else result
