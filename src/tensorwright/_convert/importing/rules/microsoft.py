"""ONNX Runtime's fused forms of a transformer's parts."""

import itertools

from tensorwright._convert.importing.node import Node, Unsupported, Value, rule
from tensorwright._convert.importing.operands import (
    cut,
    dim_of,
    fixed_size,
    rank,
    reduce,
    size,
    sizes,
)
from tensorwright._convert.importing.rules.attention import (
    hidden_unless,
    merge_heads,
    mixed,
    rotated,
    scores_of,
    soft_capped,
    split_heads,
)
from tensorwright._convert.importing.rules.normalization import layer_norm, rms_norm
from tensorwright._convert.importing.rules.quantization import scaled_integer_product
from tensorwright._ops import nn
from tensorwright._ops.arguments import checked
from tensorwright._ops.creation import arange
from tensorwright._ops.manipulation import concat, stack
from tensorwright._ops.selection import where
from tensorwright._primitives.constraints import assume
from tensorwright.dtypes import Float32, Int32, Int64

_EPSILON = 1e-12
_LOWEST = float(Float32.min)


def _plus(x: Value, bias: Value) -> Value:
    return x if bias is None else x + bias


def _are_equal(a: Value, b: Value) -> bool:
    """Whether two sizes are equal. For open sizes, that becomes a requirement."""
    return assume(dim_of(a), "==", dim_of(b))


def _natural(indices: Value) -> Value:
    """These kernels do not count a negative index from the end."""
    return checked(indices.cast(Int64), indices < 0, "an index must not be negative")


@rule("com.microsoft.Gelu", "com.microsoft.BiasGelu")
def gelu(node: Node, x: Value, bias: Value = None) -> Value:
    return nn.gelu(_plus(x, bias))


@rule("com.microsoft.FastGelu")
def fast_gelu(node: Node, x: Value, bias: Value = None) -> Value:
    return nn.gelu(_plus(x, bias), approximate="tanh")


@rule("com.microsoft.QuickGelu")
def quick_gelu(node: Node, x: Value) -> Value:
    return x * nn.sigmoid(x * node.get("alpha", 1.702))


@rule("com.microsoft.SkipLayerNormalization", "com.microsoft.SkipSimplifiedLayerNormalization")
def skip_normalization(node: Node, x: Value, skip: Value, scale: Value, *rest: Value) -> Value:
    if node.wants(1) or node.wants(2):
        raise Unsupported("it gives its statistics")
    epsilon, is_rms = node.get("epsilon", _EPSILON), "Simplified" in node.op_type
    shift, bias = (*([None] if is_rms else []), *rest, None, None)[:2]
    total = _plus(x, bias) + skip
    result = rms_norm(total, scale, epsilon) if is_rms else layer_norm(total, scale, shift, epsilon)
    return result, result, result, total


@rule("com.microsoft.EmbedLayerNormalization")
def embed(
    node: Node,
    ids: Value,
    segment_ids: Value,
    words: Value,
    places: Value,
    segments: Value,
    scale: Value,
    shift: Value,
    mask: Value = None,
    positions: Value = None,
) -> Value:
    node.ignore("mask_index_type")
    positions = arange(size(ids, 1)) if positions is None else _natural(positions)
    total = words[_natural(ids)] + places[positions]
    total = total if segment_ids is None else total + segments[_natural(segment_ids)]
    is_real = ids != ids if mask is None else mask == 1
    lengths = reduce("Sum", is_real.cast(Int32), [1], keepdims=False)
    return layer_norm(total, scale, shift, node.get("epsilon", _EPSILON)), lengths, total


def _attend(node: Node, heads: list[Value], mask: Value, bias: Value, first: Value) -> Value:
    """A hidden key's score is lowered by a number. Only the causal mask is absolute."""
    queries, keys, values = heads
    scores, key_at = _plus(scores_of(queries, keys, node["scale"]), bias), arange(size(keys, 2))
    lowered = node.get("mask_filter_value", -10000.0)
    if mask is not None:
        if rank(mask) == 1 and _are_equal(size(mask, 0), size(keys, 0)):
            is_visible = key_at < mask.cast(Int64)[:, None, None, None]
        elif rank(mask) in (2, 3) and _are_equal(size(mask, -1), size(keys, 2)):
            is_visible = (mask[:, None, None] if rank(mask) == 2 else mask[:, None]) > 0
        else:
            raise Unsupported("its mask has neither a length for each row nor a value for each key")
        scores = scores + where(is_visible, 0.0, lowered).cast(scores.dtype)
    if node["unidirectional"]:
        scores = where(key_at <= arange(size(queries, 2))[:, None] + first, scores, _LOWEST)
    return merge_heads(mixed(nn.softmax(scores), values))


def _thirds(x: Value, widths: list[Value]) -> list[Value]:
    ends = itertools.accumulate(widths, initial=0)
    return [cut(x, -1, start, end) for start, end in itertools.pairwise(ends)]


@rule("com.microsoft.Attention")
def packed_attention(
    node: Node,
    x: Value,
    weights: Value,
    bias: Value = None,
    mask: Value = None,
    past: Value = None,
    attention_bias: Value = None,
) -> Value:
    widths = node["qkv_hidden_sizes"] or [size(weights, 1) // 3] * 3
    parts = _thirds(_plus(x @ weights, bias), list(widths))
    return _self_attention(node, parts, mask, past, attention_bias)


@rule("com.microsoft.QAttention")
def quantized_attention(
    node: Node,
    x: Value,
    weights: Value,
    bias: Value,
    scale: Value,
    weights_scale: Value,
    mask: Value = None,
    zero: Value = None,
    weights_zero: Value = None,
    past: Value = None,
) -> Value:
    both = scaled_integer_product(node, x, weights, scale, weights_scale, zero, weights_zero, bias)
    return _self_attention(node, _thirds(both, [size(weights, 1) // 3] * 3), mask, past, None)


def _self_attention(
    node: Node, parts: list[Value], mask: Value, past: Value, attention_bias: Value
) -> Value:
    queries, keys, values = (split_heads(part, node["num_heads"]) for part in parts)
    if past is not None:
        keys, values = concat([past[0], keys], axis=2), concat([past[1], values], axis=2)
    first = 0 if past is None else size(past, 3)
    result = _attend(node, [queries, keys, values], mask, attention_bias, first)
    return (result, stack([keys, values])) if node.wants(1) else result


@rule("com.microsoft.MultiHeadAttention")
def multi_head_attention(
    node: Node,
    queries: Value,
    keys: Value,
    values: Value,
    bias: Value = None,
    mask: Value = None,
    attention_bias: Value = None,
    past_keys: Value = None,
    past_values: Value = None,
) -> Value:
    parts = [queries, keys, values]
    if any(rank(part) != 3 for part in parts):
        raise Unsupported("its operands are packed, or already split into heads")
    if node["unidirectional"] and not _are_equal(size(queries, 1), size(keys, 1)):
        raise Unsupported("it is causal, with unequal numbers of queries and new keys")
    if bias is not None:
        biases = _thirds(bias, [size(part, -1) for part in parts])
        parts = list(map(_plus, parts, biases))
    queries, keys, values = (split_heads(part, node["num_heads"]) for part in parts)
    if past_keys is not None:
        keys, values = concat([past_keys, keys], axis=2), concat([past_values, values], axis=2)
    first = 0 if past_keys is None else size(past_keys, 2)
    return _attend(node, [queries, keys, values], mask, attention_bias, first), keys, values


@rule("com.microsoft.GroupQueryAttention")
def grouped_attention(
    node: Node,
    queries: Value,
    keys: Value,
    values: Value,
    past_keys: Value,
    past_values: Value,
    last_positions: Value,
    total: Value,
    cos: Value = None,
    sin: Value = None,
) -> Value:
    """Only where each row fills its cache. The kernel writes a shorter row's keys in the middle."""
    heads, shared = node["num_heads"], node["kv_num_heads"]
    node.ignore("rotary_interleaved")
    if keys is None:
        width = fixed_size(queries, -1, "width") // (heads + 2 * shared)
        queries, keys, values = _thirds(queries, [heads * width, shared * width, shared * width])
    queries, keys, values = map(split_heads, (queries, keys, values), (heads, shared, shared))
    first, count = 0 if past_keys is None else size(past_keys, 2), size(queries, 2)
    is_short = (last_positions.cast(Int64) != first + count - 1) | (
        total.cast(Int64) != first + count
    )
    query_at = checked(arange(count) + first, is_short, "each row must fill its cache")
    if node["do_rotary"]:
        cos, sin = cos[query_at][None], sin[query_at][None]
        queries, keys = (rotated(x, cos, sin, node["rotary_interleaved"]) for x in (queries, keys))
    if past_keys is not None:
        keys, values = concat([past_keys, keys], axis=2), concat([past_values, values], axis=2)
    scores = soft_capped(scores_of(queries, keys, node["scale"]), node["softcap"])
    behind = query_at[:, None] - arange(size(keys, 2))
    if (window := node.get("local_window_size", -1)) == 0:
        raise Unsupported("its window is empty")
    scores = hidden_unless(behind >= 0 if window < 0 else (behind >= 0) & (behind < window), scores)
    return merge_heads(mixed(nn.softmax(scores), values)), keys, values


@rule("com.microsoft.RotaryEmbedding")
def rotary_embedding(node: Node, x: Value, positions: Value, cos: Value, sin: Value) -> Value:
    node.ignore("num_heads")
    if (width := node["rotary_embedding_dim"]) and width != 2 * fixed_size(cos, -1, "table width"):
        raise Unsupported("its tables are wider than what it rotates")
    heads = x
    if rank(x) == 3:
        heads = split_heads(x, node["num_heads"] or sizes(x)[-1] // (2 * size(cos, -1)))
    if rank(positions) < 2:  # The first token's position.
        positions = (positions + arange(size(heads, 2)))[None]
    positions = _natural(positions)
    result = rotated(heads, cos[positions], sin[positions], node["interleaved"])
    return merge_heads(result) if rank(x) == 3 else result
