"""One step of a decoder: new tokens attend to the keys and values of all the earlier ones.

Each row runs at its own length, so a step has no padding. The compiler recognises the joining of
the cache with the new keys, and writes those in place.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import tensorwright as tw
from tensorwright._graph import Output
from tensorwright._sources.architectures.layers import positions_of
from tensorwright.dtypes import Float32, Int64


class KeyValueCache:
    """The input `cache`, which has a slot for each layer's keys, and one for its values."""

    def __init__(self, layers: int, heads: int, width: int) -> None:
        self._stored = tw.placeholder(Float32, ["n", 2 * layers, heads, "past", width], "cache")
        self._past = tw.shape(self._stored)[3]
        self.added: list[Output[Float32]] = []

    def positions(self, ids: Output[Int64]) -> Output[Int64]:
        """The new tokens' positions, as [tokens]."""
        return positions_of(ids) + self._past

    def distances(self, ids: Output[Int64]) -> Output[Int64]:
        """How far each new token lies after each token, as [tokens, past + tokens]."""
        return self.positions(ids)[:, None] - tw.arange(self._past + tw.shape(ids)[1])

    def mask(self, ids: Output[Int64], window: int | None = None) -> Output[Float32]:
        """What to add to the scores to hide later keys, and those over `window` tokens back."""
        distances = self.distances(ids)
        hiding = tw.where(distances >= 0, 0.0, -math.inf)
        return hiding if window is None else tw.where(distances <= window, hiding, -math.inf)

    def extended(
        self, layer: int, key: Output[Float32], value: Output[Float32]
    ) -> tuple[Output[Float32], Output[Float32]]:
        """A layer's keys and values so far, with the new ones. Layers come in order."""
        self.added += [key, value]
        keys, values = self._stored[:, 2 * layer], self._stored[:, 2 * layer + 1]
        return tw.concat([keys, key], axis=-2), tw.concat([values, value], axis=-2)


class Step(NamedTuple):
    logits: Output[Float32]
    """[n, words], for the token after the last."""
    cache: KeyValueCache

    def outputs(self) -> dict[str, Output[Float32]]:
        return {"logits": self.logits, "added": stacked(self.cache.added)}


def encoder_keys(layers: int, heads: int, width: int) -> Output[Float32]:
    """The input `cross`: an encoder's keys and values for each layer, in slots as the cache's."""
    return tw.placeholder(Float32, ["n", 2 * layers, heads, "frames", width], "cross")


def stacked(keys_and_values: Sequence[Output[Float32]]) -> Output[Float32]:
    """Each layer's keys and then its values, as the slots of a cache."""
    return tw.stack(keys_and_values, axis=1)
