"""Exact TreeSHAP values, with rows across the vector lanes.

Each column that the trees test is a *player*. On the way to a leaf, a player has a `share`, the
part of the training data that its splits sent this way, and `follows`, which is 1 if they all send
the row this way and else 0. Its Shapley value from a leaf with value `v` is

    v * (follows - share) * integral over t from 0 to 1 of the product of every other's factor,
    where factor(t) = share * (1 - t) + follows * t.

The product is a polynomial of lower degree than the tree is deep, so Gauss-Legendre quadrature
with half as many points is exact. One walk over the tree then does for all of its leaves:

- Going down, `product` takes the player's new factor in place of its old one.
- Coming up, `total` is the sum of `v * product` over the leaves below. The player gains the
  integral of `total * (follows - share) / factor`, less the same with its old share and factor,
  which an earlier split on that player will add for these leaves too.

The rows only choose among three cases at each edge: they left the path before, here, or not yet.
So the divisions are done once for a whole block.
"""

from __future__ import annotations

from collections.abc import Sequence
from enum import IntEnum, auto

import numpy as np

from tensorwright._base.errors import ModelError
from tensorwright._compiler.llvm.assembly import Register, integer_like, select
from tensorwright._compiler.llvm.conversion import cast
from tensorwright._compiler.llvm.processor import Processor
from tensorwright._compiler.llvm.types import BOOL, FLOAT64, INT64, DType
from tensorwright._compiler.runtime.driver import word
from tensorwright._compiler.trees.blocks import Block, Word, Words
from tensorwright._compiler.trees.forest import Forest, chained, is_leaf, node_type
from tensorwright._compiler.trees.launching import Method, Rows, Workers
from tensorwright._compiler.trees.reading import Array, Ensemble

_VECTORS = 4
_NODE = node_type(FLOAT64)
_SPLIT = np.dtype([("player", "i4"), ("slot", "i4"), ("children", "i4", 2), ("shares", "f8", 2)])
"""The left child and its share come first. `slot` is the feature that the player counts for."""
_HEADER = 64
_MOST_POINTS = 512


class _Frame(IntEnum):
    """The words at the start of a level of the walk's stack.

    Lines with an entry for each row follow: what `follows` was before the edge to this node, and
    then for each point the `product` and the `total`.
    """

    NODE = 0
    NEXT_SIDE = auto()
    OLD_SHARE = auto()


class Explainer:
    """Each row's contributions, as `[rows, targets, features + 1]`. The last is the bias."""

    def __init__(
        self,
        forest: Forest,
        ensemble: Ensemble,
        shares: Array,
        slots: Array,
        bases: Array,
        features: int,
        processor: Processor,
    ) -> None:
        """`shares` go to each node's true branch. `slots` has each player's feature."""
        splits = np.zeros(len(shares), _SPLIT)
        splits["player"], splits["slot"] = ensemble.features, slots[ensemble.features]
        sides = np.column_stack([ensemble.if_false, ensemble.if_true])
        both = np.column_stack([1 - shares, shares])
        is_true_left = (forest.nodes["right"] != ensemble.if_true)[:, None]
        splits["children"] = np.where(is_true_left, sides[:, ::-1], sides)
        splits["shares"] = np.where(is_true_left, both[:, ::-1], both)
        is_split = sides[forest.roots, 0] != sides[forest.roots, 1]
        expected, depth = _expected(forest, splits, is_split, len(bases))
        if (count := (min(depth, len(slots)) + 1) // 2) > _MOST_POINTS:
            raise ModelError(f"its trees are {depth} deep")
        points, weights = np.polynomial.legendre.leggauss(max(count, 1))
        points = (points + 1) / 2
        trees = np.column_stack([forest.roots, forest.first_targets])[is_split]
        words: Words = {
            Word.TREE_COUNT: len(trees),
            Word.TREES: trees.astype(np.int32),
            Word.COLUMN_COUNT: len(forest.features),
            Word.FEATURES: forest.features,
            Word.BRANCHES: chained(forest),
            Word.WIDTH: forest.width,
            Word.VALUES: forest.values,
            Word.SPLITS: splits,
            Word.SPLIT_COUNT: len(splits),
            Word.PLAYER_COUNT: len(slots),
            Word.POINTS: np.column_stack([points, 1 - points, weights / 2, 1 / (points - 1)]),
            Word.POINT_COUNT: len(points),
            Word.SLOT_COUNT: features + 1,
        }
        self._shape = len(bases), features + 1
        biases = np.zeros(self._shape)
        biases[:, -1] = bases + expected
        lines = len(forest.features) + len(slots) + (depth + 1) * (1 + 2 * len(points))
        scratch = 8 * lines, _HEADER * (len(slots) + depth + 1)
        self._method = Method(explaining_kernel, processor, "add", words, biases.ravel(), scratch)
        self._block = _VECTORS * processor.lanes // 2
        self.least_features = int(forest.features.max(initial=-1)) + 1

    def values(self, x: Rows, workers: Workers) -> Array:
        return self._method.run(x, self._block, workers).reshape(-1, *self._shape)


def _expected(forest: Forest, splits: Array, is_split: Array, targets: int) -> tuple[Array, int]:
    """Each target's mean over the training data, and the greatest depth."""
    leaves, means, depth = is_leaf(forest.nodes), np.zeros(targets), -1
    level = np.where(is_split, forest.roots, splits["children"][forest.roots, 0])
    weights, firsts, visits = np.ones(len(level)), forest.first_targets, 0
    while len(level):
        if (visits := visits + len(level)) > len(splits):
            raise ModelError("its trees share nodes")
        ends = leaves[level]
        for at in range(forest.width):
            values = forest.values[forest.nodes["low"][level[ends]].astype(int) + at]
            means += np.bincount(firsts[ends] + at, weights[ends] * values, targets)
        below = splits[level[~ends]]
        level, weights = below["children"].ravel(), (weights[~ends, None] * below["shares"]).ravel()
        firsts, depth = firsts[~ends].repeat(2), depth + 1
    return means, depth


def explaining_kernel(block: Block) -> None:
    _Walk(block).emit()


class _Walk:
    """The scratch memory holds each column's keys, each player's state, and the stack of frames.

    A player's state is a header with its share, and then a line of `follows`.
    """

    def __init__(self, block: Block) -> None:
        self._block, self._code = block, block.code
        self._lanes = block.code.processor.lanes // 2
        self._line = _VECTORS * self._lanes * 8
        self._keys = block.scratch
        self._players = self._keys + block.word(Word.COLUMN_COUNT) * self._line
        self._stack = self._player(block.word(Word.PLAYER_COUNT))
        self._points = block.word(Word.POINT_COUNT)
        self._frame_bytes = (self._points * 2 + 1) * self._line + _HEADER

    def emit(self) -> None:
        block, code = self._block, self._code
        with code.loop(0, block.word(Word.COLUMN_COUNT)) as column:
            block.store_keys(column, self._keys + column * self._line)
        with code.loop(0, block.word(Word.PLAYER_COUNT)) as player:
            code.store(self._player(player), code.constant(1, FLOAT64))
            self._fill(self._player(player) + _HEADER, 1.0)
        with code.loop(0, self._points) as point:
            self._fill(self._product(self._stack, point), 1.0)
        with (
            code.loop(0, block.word(Word.TREE_COUNT)) as tree,
            code.loop(0, block.word(Word.WIDTH)) as at,
        ):
            root, target = (block.number(block.word(Word.TREES), tree * 2 + n) for n in (0, 1))
            self._walk(root, at, (target + at) * block.word(Word.SLOT_COUNT))

    def _walk(self, root: Register, value: Register, first_slot: Register) -> None:
        code = self._code
        self._set(self._stack, _Frame.NODE, root)
        self._set(self._stack, _Frame.NEXT_SIDE, code.constant(0))

        def advance(state: Sequence[Register]) -> list[Register]:
            [frame] = state
            side = word(frame, _Frame.NEXT_SIDE)
            with code.when(side < 2):
                self._descend(frame, side, value)
            with code.when((side >= 2) & (frame > self._stack)):
                self._ascend(frame, first_slot)
            return [frame + select(side < 2, self._frame_bytes, -self._frame_bytes)]

        code.repeat([self._stack], lambda state: state[0] >= self._stack, advance)

    def _descend(self, frame: Register, side: Register, value: Register) -> None:
        block, code, below = self._block, self._code, frame + self._frame_bytes
        split = self._split(frame)
        child, player = block.number(split + 8, side), self._player(block.number(split, 0))
        record = block.word(Word.BRANCHES) + child * _NODE.itemsize
        is_leaf = block.number(record + 20, 0).equals(child)
        self._set(frame, _Frame.NEXT_SIDE, side + 1)
        self._set(below, _Frame.NODE, child)
        self._set(below, _Frame.NEXT_SIDE, cast(is_leaf, INT64) * 2)
        step, old = code.load(split + 16 + side * 8, FLOAT64), code.load(player, FLOAT64)
        share = old * step
        self._set(below, _Frame.OLD_SHARE, old)
        code.store(player, share)
        before, is_left = self._load(player + _HEADER), side.equals(0).repeated(self._lanes)
        rights = self._goes_right(word(frame, _Frame.NODE))
        after = [select(x ^ is_left, y, 0.0) for x, y in zip(rights, before, strict=True)]
        self._store(below + _HEADER, before)
        self._store(player + _HEADER, after)
        place = select(is_leaf, word(record, 0) + value, 0)
        leaf_value = select(is_leaf, code.load(block.word(Word.VALUES) + place * 8, FLOAT64), 0.0)
        with code.loop(0, self._points) as point:
            t, rest, _, _ = self._point(point)
            inverse = code.constant(1, FLOAT64) / (old * rest + t)
            ratios = self._by_case(
                before, after, step, share * rest * inverse, (share * rest + t) * inverse
            )
            earlier = self._load(self._product(frame, point))
            products = [x * y for x, y in zip(earlier, ratios, strict=True)]
            self._store(self._product(below, point), products)
            totals = [x * leaf_value.repeated(self._lanes) for x in products]
            self._store(self._total(below, point), totals)

    def _ascend(self, frame: Register, first_slot: Register) -> None:
        block, code, above = self._block, self._code, frame - self._frame_bytes
        split = self._split(above)
        player = self._player(block.number(split, 0))
        old, share = code.load(frame + _Frame.OLD_SHARE * 8, FLOAT64), code.load(player, FLOAT64)
        before, after = self._load(frame + _HEADER), self._load(player + _HEADER)
        is_first = word(above, _Frame.NEXT_SIDE).equals(1).repeated(self._lanes)
        one, zero = (code.constant(x, FLOAT64) for x in (1, 0))

        def step(point: Register, gains: Sequence[Register]) -> list[Register]:
            t, rest, weight, astray = self._point(point)
            earlier = (one - old) / (old * rest + t)
            following = (one - share) / (share * rest + t)
            parts = zero, (astray - earlier) * weight, (following - earlier) * weight
            totals, others = (self._load(self._total(x, point)) for x in (frame, above))
            sums = [x + select(is_first, 0.0, y) for x, y in zip(totals, others, strict=True)]
            self._store(self._total(above, point), sums)
            factors = self._by_case(before, after, *parts)
            return [x + y * z for x, y, z in zip(gains, totals, factors, strict=True)]

        start = [code.constant(0, FLOAT64, self._lanes)] * _VECTORS
        sums = block.sums(first_slot + block.number(split, 1))
        for at, gain in enumerate(code.count(code.constant(0), self._points, 1, step, start)):
            block.add(sums + at * self._lanes * 8, gain)
        code.store(player, old)
        self._store(player + _HEADER, before)

    def _goes_right(self, node: Register) -> Sequence[Register]:
        """A test for a set goes on to the left, through nodes that come after all the splits."""
        block, code, key_type = self._block, self._code, integer_like(FLOAT64, "u")

        def test(state: Sequence[Register]) -> list[Register]:
            record = block.word(Word.BRANCHES) + state[0] * _NODE.itemsize
            low, span = (code.load(record + at, key_type).repeated(self._lanes) for at in (0, 8))
            keys = self._load(self._keys + block.number(record + 16, 0) * self._line, key_type)
            passed = [x | (key - low <= span) for x, key in zip(state[1:], keys, strict=True)]
            return [block.number(record + 20, 0), *passed]

        first = test([node, *[code.constant(False, BOOL, self._lanes)] * _VECTORS])
        return code.repeat(first, lambda x: x[0] >= block.word(Word.SPLIT_COUNT), test)[1:]

    def _by_case(
        self, before: Sequence[Register], after: Sequence[Register], *cases: Register
    ) -> list[Register]:
        """The cases are for a row that left the path before, one that left it here, and others."""
        earlier, here, not_yet = (x.repeated(self._lanes) for x in cases)
        return [
            select(y > 0.0, not_yet, select(x > 0.0, here, earlier))
            for x, y in zip(before, after, strict=True)
        ]

    def _split(self, frame: Register) -> Register:
        return self._block.word(Word.SPLITS) + word(frame, _Frame.NODE) * _SPLIT.itemsize

    def _player(self, number: Register) -> Register:
        return self._players + number * (_HEADER + self._line)

    def _point(self, number: Register) -> list[Register]:
        """`t`, `1 - t`, the weight, and `(follows - share) / factor` for a row off the path."""
        record = self._block.word(Word.POINTS) + number * 32
        return [self._code.load(record + 8 * at, FLOAT64) for at in range(4)]

    def _product(self, frame: Register, point: Register) -> Register:
        return frame + (_HEADER + self._line) + point * (2 * self._line)

    def _total(self, frame: Register, point: Register) -> Register:
        return self._product(frame, point) + self._line

    def _set(self, frame: Register, which: _Frame, value: Register) -> None:
        self._code.store(frame + which * 8, value)

    def _load(self, line: Register, dtype: DType = FLOAT64) -> list[Register]:
        return [
            self._code.load(line + at * self._lanes * 8, dtype, self._lanes)
            for at in range(_VECTORS)
        ]

    def _store(self, line: Register, vectors: Sequence[Register]) -> None:
        for at, vector in enumerate(vectors):
            self._code.store(line + at * self._lanes * 8, vector)

    def _fill(self, line: Register, value: float) -> None:
        self._store(line, [self._code.constant(value, FLOAT64, self._lanes)] * _VECTORS)
