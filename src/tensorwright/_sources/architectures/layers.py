"""What the families share, and that has no weights: activations, attention and pooling."""

import math
from collections.abc import Callable
from functools import partial
from typing import TypeAlias

import tensorwright as tw
from tensorwright._graph import Output
from tensorwright._sources.repository import Settings
from tensorwright.dtypes import Float32, Int64

Activation: TypeAlias = Callable[[Output[Float32]], Output[Float32]]


def silu(x: Output[Float32]) -> Output[Float32]:
    return x * tw.nn.sigmoid(x)


_GELU_BY_TANH: Activation = partial(tw.nn.gelu, approximate="tanh")
_ACTIVATIONS: dict[str, Activation] = {
    "gelu": tw.nn.gelu,
    "gelu_python": tw.nn.gelu,
    "gelu_new": _GELU_BY_TANH,
    "gelu_fast": _GELU_BY_TANH,
    "gelu_pytorch_tanh": _GELU_BY_TANH,
    "quick_gelu": lambda x: x * tw.nn.sigmoid(1.702 * x),
    "relu": tw.nn.relu,
    "silu": silu,
    "swish": silu,
    "tanh": tw.tanh,
}


def activation(config: Settings, key: str, default: str) -> Activation:
    """The function that a setting names."""
    others = (name for name in _ACTIVATIONS if name != default)
    return _ACTIVATIONS[config.one_of(key, default, *others)]


def width_of(x: Output[Float32]) -> int:
    """The size of the last axis, which the weights fix."""
    width = x.shape[-1]
    assert isinstance(width, int)
    return width


def rms_normalized(x: Output[Float32], epsilon: float) -> Output[Float32]:
    return x / tw.sqrt(tw.mean(x * x, axis=-1, keepdims=True) + epsilon)


def positions_of(ids: Output[Int64]) -> Output[Int64]:
    """0, 1, 2 and so on, as [tokens]."""
    return tw.arange(tw.shape(ids)[1])


def distances(ids: Output[Int64]) -> Output[Int64]:
    """How far each query lies after each key, as [queries, keys]."""
    positions = positions_of(ids)
    return positions[:, None] - positions


def attention_mask(
    mask: Output[Int64], *, causal: bool = False, window: int | None = None
) -> Output[Float32]:
    """What to add to the scores, as [n, 1, queries or 1, keys], to hide the keys of the padding.

    It also hides later keys if it is `causal`, and those more than `window` tokens away.
    """
    # Padding gets a finite score, so that a query that sees only padding does not give NaN.
    hiding = (1 - mask.cast(Float32))[:, None, None, :] * float(Float32.min)
    if causal:
        hiding = tw.where(distances(mask) >= 0, hiding, -math.inf)
    if window is not None:
        hiding = tw.where(tw.abs(distances(mask)) <= window, hiding, -math.inf)
    return hiding


def split_heads(x: Output[Float32], heads: int) -> Output[Float32]:
    """From [n, tokens, width] to [n, heads, tokens, width / heads]."""
    sizes = tw.concat([tw.shape(x)[:2], tw.constant([heads, width_of(x) // heads], Int64)])
    return tw.permute_dims(tw.reshape(x, sizes), (0, 2, 1, 3))


def attention(
    query: Output[Float32],
    key: Output[Float32],
    value: Output[Float32],
    bias: Output[Float32] | None = None,
    scale: float | None = None,
) -> Output[Float32]:
    """Attend within each head, and join the heads into [n, tokens, width].

    `bias` is added to the scaled scores. Keys and values may have fewer heads than the queries.
    """
    heads = query.shape[1]
    assert isinstance(heads, int)
    scores = query @ _shared_among(heads, key).mT * (scale or width_of(query) ** -0.5)
    weights = tw.nn.softmax(scores if bias is None else scores + bias)
    mixed = tw.permute_dims(weights @ _shared_among(heads, value), (0, 2, 1, 3))
    width = tw.constant([heads * width_of(value)], Int64)
    return tw.reshape(mixed, tw.concat([tw.shape(mixed)[:2], width]))


def _shared_among(heads: int, x: Output[Float32]) -> Output[Float32]:
    """Repeat each head of `x` for its group of query heads."""
    own = x.shape[1]
    assert isinstance(own, int)
    if own == heads:
        return x
    rows, tokens, width = tw.shape(x)[0], tw.shape(x)[2], width_of(x)
    repeated = tw.broadcast_to(x[:, :, None], [rows, own, heads // own, tokens, width])
    return tw.reshape(repeated, [rows, heads, tokens, width])


def weighted_mean(states: Output[Float32], weights: Output[Int64]) -> Output[Float32]:
    """The mean over the tokens of [n, tokens, width], for weights such as an attention mask."""
    shares = weights.cast(Float32)[..., None]
    return tw.sum(states * shares, axis=1) / tw.maximum(tw.sum(shares, axis=1), 1e-9)


def state_at(states: Output[Float32], positions: Output[Int64]) -> Output[Float32]:
    """Each row's vector at its own position."""
    return tw.take_along_axis(states, positions[:, None, None], axis=1)[:, 0]
