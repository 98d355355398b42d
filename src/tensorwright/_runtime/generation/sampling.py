"""Choosing the next token from the logits, by the rules of transformers and in their order."""

import hashlib
import math
from typing import NamedTuple

import numpy as np

from tensorwright._base.errors import InputError, RunError
from tensorwright._onnx.nodes import attribute
from tensorwright._runtime.generation.node import DecodingNode
from tensorwright._tensor.incoming import Array

_BLOCK = 256


class Rules(NamedTuple):
    """The repository's settings, which hold for every row."""

    eos_token_id: tuple[int, ...] = ()
    suppress_tokens: tuple[int, ...] = ()
    begin_suppress_tokens: tuple[int, ...] = ()
    min_length: int = 0
    min_new_tokens: int = 0
    no_repeat_ngram_size: int = 0
    repetition_penalty: float = 1.0
    top_k: int = 0
    min_p: float = 0.0

    @classmethod
    def of(cls, node: DecodingNode) -> "Rules":
        return cls(*(attribute(node, name, usual) for name, usual in cls._field_defaults.items()))


class Sampler:
    """One sequence's choices. What it draws depends on its seed and on the position alone."""

    def __init__(
        self, rules: Rules, prompt: list[int], temperature: float, top_p: float, seed: int
    ) -> None:
        if not 0 <= temperature <= float(np.finfo(np.float32).max):
            raise InputError(f"Expected temperature to be 0 or more; got {temperature}.")
        if not 0 <= top_p <= 1:
            raise InputError(f"Expected top_p to be from 0 to 1; got {top_p}.")
        self._rules, self._tokens = rules, [*prompt]
        self._seed = seed
        # They are rounded as the model's inputs are, for one text from Python and from a server.
        self._temperature, self._top_p = np.float32(temperature), np.float32(top_p)
        self.count = 0
        """The number of tokens that it has chosen."""

    def choose(self, logits: Array) -> int:
        """The next token. `logits` are overwritten."""
        if (penalty := self._rules.repetition_penalty) != 1:
            seen = logits[self._tokens]
            logits[self._tokens] = np.where(seen < 0, seen * penalty, seen / penalty)
        if banned := self._banned():
            logits[[token for token in banned if token < len(logits)]] = -np.inf
        token = int(logits.argmax())
        if not math.isfinite(logits[token]):
            raise RunError(f"The model's best score for the next token is {logits[token]}.")
        if self._temperature:
            token = self._draw(logits - logits[token])
        self._tokens.append(token)
        self.count += 1
        return token

    def _banned(self) -> list[int]:
        rules, tokens = self._rules, self._tokens
        banned = [*rules.suppress_tokens, *(() if self.count else rules.begin_suppress_tokens)]
        if self.count < rules.min_new_tokens or len(tokens) < rules.min_length:
            banned += rules.eos_token_id
        if 0 < (size := rules.no_repeat_ngram_size) <= len(tokens):
            grams = np.lib.stride_tricks.sliding_window_view(np.array(tokens), size)
            banned += grams[(grams[:, :-1] == grams[-1, 1:]).all(axis=1), -1].tolist()
        return banned

    def _draw(self, logits: Array) -> int:
        """`logits` are at most 0."""
        with np.errstate(over="ignore"):
            weights = np.exp(logits / self._temperature)
        if least := max(self._rules.min_p, self._least_of_best(weights)):
            weights *= weights >= least
        # Choosing a block and then a token in it spares a running sum over the whole vocabulary.
        first, second = self._uniforms()
        start = _BLOCK * _pick(np.add.reduceat(weights, np.arange(0, len(weights), _BLOCK)), first)
        return start + _pick(weights[start : start + _BLOCK], second)

    def _least_of_best(self, weights: Array) -> float:
        """The least weight that `top_k` and then `top_p` keep."""
        if 0 < (top_k := self._rules.top_k) < len(weights):
            weights = np.partition(weights, -top_k)[-top_k:]
        if self._top_p == 1:
            return float(weights.min()) if top_k else 0
        total = float(weights.sum())
        # All the weights below this come to less than what is dropped, so they need no sorting.
        small = min((1 - self._top_p) * total / len(weights), 1)
        ranked = np.sort(weights[weights >= small])[::-1]
        kept = np.searchsorted(np.cumsum(ranked, dtype=np.float64), self._top_p * total)
        return float(ranked[min(int(kept), len(ranked) - 1)])

    def _uniforms(self) -> tuple[float, float]:
        """A hash stands in for a generator, since its values can never change with a library."""
        digest = hashlib.blake2b(f"{self._seed} {self.count}".encode(), digest_size=12).digest()
        return int.from_bytes(digest[:6]) / 2**48, int.from_bytes(digest[6:]) / 2**48


def _pick(weights: Array, uniform: float) -> int:
    totals = np.cumsum(weights, dtype=np.float64)
    return int(np.searchsorted(totals, uniform * totals[-1], "right"))
