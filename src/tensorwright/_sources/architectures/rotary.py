"""Rotary position embeddings, and the ways to stretch them over longer texts."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import tensorwright as tw
from tensorwright._base.errors import ModelError
from tensorwright._graph import Output
from tensorwright._sources.architectures.layers import Activation
from tensorwright._sources.repository import Settings
from tensorwright._tensor.incoming import Array
from tensorwright.dtypes import Float32, Int64

_TRAINED = "original_max_position_embeddings"


class Rotary(NamedTuple):
    """Turns each pair of a head's features by an angle that grows with the token's position."""

    frequencies: Array
    scale: float = 1.0

    def at(self, positions: Output[Int64]) -> Activation:
        """The rotation of [n, heads, tokens, width], for tokens at these positions."""
        angles = positions.cast(Float32)[:, None] * tw.constant(self.frequencies, Float32)
        cos, sin, half = tw.cos(angles), tw.sin(angles), len(self.frequencies)
        if self.scale != 1:
            cos, sin = cos * self.scale, sin * self.scale

        def rotate(x: Output[Float32]) -> Output[Float32]:
            first, second = x[..., :half], x[..., half:]
            return tw.concat([first * cos - second * sin, second * cos + first * sin], axis=-1)

        return rotate


def read_rotary(
    config: Settings, width: int, base: float, layer_type: str = "", *, scaled: bool = True
) -> Rotary:
    """The rotation that `config.json` states for heads of this width, in one type of layer.

    Older files state the `base` under a family's own key, and stretch it by `rope_scaling`, which
    applies to this type of layer if it is `scaled`.
    """
    stated = config.get("rope_parameters", {})
    stated = (stated.get(layer_type) or {}) if layer_type else stated
    older = config.get("rope_scaling", {}) if scaled else {}
    if stated and older and older != stated:
        raise config.refusal(
            "rope_scaling", " State it in rope_parameters, which the file has too."
        )
    rope = Settings(config.file, stated or older)
    for settings in (config, rope):
        settings.one_of("partial_rotary_factor", 1)
    kind = rope.one_of("rope_type" if "rope_type" in rope else "type", *_STRETCHES)
    base = rope.get("rope_theta", base)
    # Each step rounds to float32 as PyTorch's does, since a late position magnifies any difference.
    exponents = np.arange(0, width, 2, dtype=np.float32) / width
    frequencies = 1 / (float(base) ** exponents.astype(np.float64)).astype(np.float32)
    trained = config.get(_TRAINED, rope.get(_TRAINED, config.get("max_position_embeddings")))
    return _STRETCHES[kind](frequencies, rope, base, trained)


def check_length(config: Settings, tokens: int) -> None:
    """Refuse to read so many tokens that `dynamic` positions would begin to stretch.

    From there on, transformers' answer for a text depends on the texts that it read beside it and
    before it.
    """
    stated = config.get("rope_parameters", {})
    ropes = [config.get("rope_scaling", {}), stated, *stated.values()]
    kinds = [x.get("rope_type", x.get("type")) for x in ropes if isinstance(x, dict)]
    if "dynamic" in kinds and tokens > (steady := config["max_position_embeddings"]):
        raise ModelError(
            f"It would read {tokens} tokens, and its dynamic rotary positions are implemented "
            f"for the first {steady}. Give max_length={steady} (--max-length {steady})."
        )


def _llama3(frequencies: Array, rope: Settings, base: float, trained: int) -> Rotary:
    """Slow the pairs that turned few times in training, keep the fast ones, and blend between."""
    low, high = rope["low_freq_factor"], rope["high_freq_factor"]
    kept = np.clip((trained * frequencies / (2 * math.pi) - low) / (high - low), 0, 1)
    return Rotary((1 - kept) * frequencies / rope["factor"] + kept * frequencies)


def _yarn(frequencies: Array, rope: Settings, base: float, trained: int) -> Rotary:
    """A blend like Llama 3's, by the number of the pair, and a sharper attention."""
    for key, usual in (("truncate", True), ("mscale", None), ("mscale_all_dim", None)):
        rope.one_of(key, usual)
    factor, pairs = rope["factor"], len(frequencies)

    def pair_that_turns(times: float) -> float:
        return pairs * math.log(trained / (times * 2 * math.pi)) / math.log(base)

    first = max(math.floor(pair_that_turns(rope.get("beta_fast", 32))), 0)
    last = min(math.ceil(pair_that_turns(rope.get("beta_slow", 1))), 2 * pairs - 1)
    slowed = np.clip((np.arange(pairs, dtype=np.float32) - first) / (last - first or 1e-3), 0, 1)
    scale = rope.get("attention_factor", 1 + 0.1 * math.log(max(factor, 1)))
    return Rotary(slowed * frequencies / factor + (1 - slowed) * frequencies, scale)


_STRETCHES: dict[str, Callable[[Array, Settings, float, int], Rotary]] = {
    "default": lambda frequencies, *_: Rotary(frequencies),
    "dynamic": lambda frequencies, *_: Rotary(frequencies),  # As far as `check_length` allows.
    "linear": lambda frequencies, rope, *_: Rotary(frequencies / rope["factor"]),
    "llama3": _llama3,
    "yarn": _yarn,
}
