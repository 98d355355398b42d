"""The operators that make one answer for a row from a network's results for its windows."""

from __future__ import annotations

import itertools
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tensorwright._base.errors import ModelError, ShapeError, no_such
from tensorwright._engines.host.operators import Row
from tensorwright._engines.host.tokenizing import decoded
from tensorwright._engines.host.windows import CONTINUES, END, NUMBER, START, WORD
from tensorwright._onnx.nodes import attribute
from tensorwright._tensor.incoming import Array, object_array
from tensorwright._tensor.lists import join_lists

if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence

    import onnx_ir as ir

# transformers lets this many of a window's best spans vote for their words.
_CANDIDATES = 12


class Combiner:
    """It takes each row's text, the row of each window, and then values for each window."""

    def __init__(self, node: ir.Node) -> None:
        from tensorwright._onnx.host_ops import result_layouts

        self._empty = [
            np.zeros([dim if isinstance(dim, int) else 0 for dim in dims], dtype.numpy())
            for dtype, dims in result_layouts(node)
        ]

    def combine(self, text: bytes, *values: Array) -> Row:
        """One row's results, from the values of its own windows."""
        raise NotImplementedError

    def run(self, texts: Array, owners: Array, *values: Array) -> list[Array]:
        """The node's results."""
        counts = np.bincount(owners, minlength=len(texts))
        if len(counts) != len(texts) or not counts.all() or {*map(len, values)} != {len(owners)}:
            raise ShapeError("Expected values for each window, and a window for each text.")
        if not len(texts):
            return [array.copy() for array in self._empty]
        ends = np.cumsum(counts)
        rows = [
            self.combine(x.encode() if isinstance(x, str) else x, *(v[a:b] for v in values))
            for x, a, b in zip(texts, ends - counts, ends, strict=True)
        ]
        columns = ([result[None] for result in column] for column in zip(*rows, strict=True))
        return [join_lists(x) if x[0].ndim > 1 else np.concatenate(x) for x in columns]


class CombineWindows(Combiner):
    def __init__(self, node: ir.Node) -> None:
        super().__init__(node)
        self._method = attribute(node, "method")
        if self._method not in ("mean", "max"):
            raise ModelError(no_such("method", self._method, ("mean", "max")))

    def combine(self, text: bytes, *values: Array) -> Row:
        mask, vectors = values
        if self._method == "max":
            return (vectors.max(axis=0),)
        return (np.average(vectors, axis=0, weights=mask.sum(axis=1)).astype(np.float32),)


class Nonzeros(Combiner):
    def combine(self, text: bytes, *values: Array) -> Row:
        largest = values[0].max(axis=0)
        indices = np.flatnonzero(largest)
        return indices, largest[indices], np.array(len(indices), np.int64)


class _Entity(NamedTuple):
    start: int
    end: int
    label: bytes
    score: float
    last_token: int


class Entities(Combiner):
    """A word has the label of its first token, and joins the word before it unless that is `B-`."""

    def __init__(self, node: ir.Node) -> None:
        super().__init__(node)
        labels: list[str] = list(attribute(node, "labels"))
        self._begins = np.array([label.startswith("B-") for label in labels])
        self._tags = np.array([x[2:] if x.startswith(("B-", "I-")) else x for x in labels])
        self._names = object_array([label.split("-", 1)[-1].encode() for label in labels])

    def combine(self, text: bytes, *values: Array) -> Row:
        found = [x for window in zip(*values, strict=True) for x in self._in_window(*window)]
        if len(values[0]) > 1:
            found = _without_overlaps(found)
        return (
            np.array([x.start for x in found], np.int64),
            _word_ends(values[0], [x.last_token for x in found]),
            object_array([x.label for x in found]),
            np.array([x.score for x in found], np.float32),
            np.array(len(found), np.int64),
        )

    def _in_window(self, spans: Array, logits: Array) -> Iterator[_Entity]:
        tokens = np.flatnonzero(spans[:, NUMBER])
        spans, logits = spans[tokens], logits[tokens]
        words = np.flatnonzero(_begins_word(spans))
        probabilities = _softmax(logits[words])
        labels, scores = probabilities.argmax(axis=1), probabilities.max(axis=1)
        begins = self._begins[labels]
        begins[:1] = True
        begins[1:] |= self._tags[labels[1:]] != self._tags[labels[:-1]]
        last_tokens = spans[np.append(words, len(spans))[1:] - 1]
        for first, after in itertools.pairwise([*np.flatnonzero(begins), len(words)]):
            if (name := self._names[labels[first]]) != b"O":
                last, score = last_tokens[after - 1], scores[first:after].mean()
                yield _Entity(spans[words[first], START], last[END], name, score, last[NUMBER])


class Answer(Combiner):
    """As in transformers, a span grows to whole words, and spans that read alike add up."""

    def __init__(self, node: ir.Node) -> None:
        super().__init__(node)
        self._longest: int = attribute(node, "longest", 15)
        self._has_class_token = bool(attribute(node, "class_token", 0))

    def combine(self, text: bytes, *values: Array) -> Row:
        letters, places, totals = decoded(text), {"": (0, 0)}, {"": 0.0}
        for spans, logits in zip(*values, strict=True):
            for start, end, score in self._candidates(spans, logits):
                words = letters[start:end].lower()
                places.setdefault(words, (start, end))
                totals[words] = totals.get(words, 0) + score
        best = max(totals, key=lambda words: np.nan_to_num(totals[words], nan=np.inf))
        start, end = places[best]
        answer = object_array([letters[start:end].encode()]).reshape(())
        # Windows that overlap can each find the answer, and their sum can pass 1.
        total = np.array(np.minimum(totals[best], 1), np.float32)
        return answer, np.array(start, np.int64), np.array(end, np.int64), total

    def _candidates(self, spans: Array, logits: Array) -> list[tuple[int, int, float]]:
        """The likeliest spans of one window, the best first."""
        tokens = np.flatnonzero(spans[:, NUMBER])
        if not len(tokens):
            return []
        # The class token stands for no answer. It takes its share, and is never chosen.
        competing = np.append(tokens, 0) if self._has_class_token else tokens
        starts, ends = _softmax(logits[competing].T)[:, : len(tokens)]
        lasts = np.arange(len(tokens))[:, None] + np.arange(self._longest)
        firsts, lengths = np.nonzero(lasts < len(tokens))
        scores = starts[firsts] * ends[firsts + lengths]
        spans, found = spans[tokens], []
        for at in np.argsort(-scores, kind="stable")[:_CANDIDATES]:
            first, last = (
                spans[spans[:, WORD] == spans[token, WORD]]
                for token in (firsts[at], firsts[at] + lengths[at])
            )
            found.append((int(first[0, START]), int(last[-1, END]), float(scores[at])))
        return found


def _begins_word(spans: Array) -> Array:
    begins: Array = (spans[:, CONTINUES] == 0) | (spans[:, NUMBER] == 1)
    return begins


def _without_overlaps(entities: list[_Entity]) -> list[_Entity]:
    """Where windows disagree, the longer entity wins and then the likelier, as in transformers.

    A fixed hand-over would trust a network at late positions, which many were never trained on.
    """
    kept: list[_Entity] = []
    for entity in sorted(entities, key=lambda x: x.start):
        if kept and entity.start < kept[-1].end:
            kept[-1] = max(kept[-1], entity, key=lambda x: (x.end - x.start, x.score))
        else:
            kept.append(entity)
    return kept


def _word_ends(spans: Array, numbers: Sequence[int]) -> Array:
    """Where the words of these tokens end, which may be past the end of a token's own window."""
    spans = spans[spans[..., NUMBER] > 0]
    tokens = spans[np.unique(spans[:, NUMBER], return_index=True)[1]]
    bounds = np.append(np.flatnonzero(_begins_word(tokens)), len(tokens))
    ends: Array = tokens[bounds[np.searchsorted(bounds, numbers)] - 1, END]
    return ends


def _softmax(logits: Array) -> Array:
    powers = np.exp(logits - logits.max(axis=-1, keepdims=True))
    shares: Array = powers / powers.sum(axis=-1, keepdims=True)
    return shares
