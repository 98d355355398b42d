"""Walking down trees of any size, several walks at a time and without a branch instruction.

While one walk waits for its next node to arrive from memory, the others go on. With many rows the
walks are rows in one tree, which stays in the cache. With few, they are trees for one row.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence

import numpy as np

from tensorwright._compiler.llvm.assembly import Register, integer_like
from tensorwright._compiler.llvm.conversion import cast
from tensorwright._compiler.llvm.types import INT64
from tensorwright._compiler.trees.blocks import Block, Word, Words
from tensorwright._compiler.trees.forest import Forest, chained

WALKS = 8
_UINT32 = np.dtype(np.uint32)


def walk_words(forest: Forest) -> tuple[Words, tuple[int, int]]:
    """The kernel's words, and its scratch memory. Nodes name their children by offsets in words."""
    nodes, size = chained(forest), forest.nodes.itemsize // 4
    for side in ("left", "right"):
        nodes[side] *= size
    words: Words = {
        Word.TREE_COUNT: len(forest.roots),
        Word.COLUMN_COUNT: len(forest.features),
        Word.WIDTH: forest.width,
        Word.TREES: np.column_stack([forest.roots * size, forest.first_targets]).astype(np.int32),
        Word.FEATURES: forest.features,
        Word.BRANCHES: nodes,
        Word.VALUES: forest.values,
    }
    # A leaf reads column 0, even if there is none.
    return words, (len(forest.features) * forest.dtype.itemsize, 8 * WALKS + 8)


def walk_kernel(block: Block) -> None:
    _Walker(block).emit()


class _Walker:
    """The scratch memory holds where each walk ended, and then the rows' keys."""

    def __init__(self, block: Block) -> None:
        self._block, self._code, self._size = block, block.code, block.dtype.itemsize
        self._key_type = integer_like(block.dtype, "u")
        self._nodes, self._trees = block.word(Word.BRANCHES), block.word(Word.TREES)
        self._ends, self._keys = block.scratch, block.scratch + 8 * WALKS
        self._row_bytes = block.word(Word.COLUMN_COUNT) * self._size

    def emit(self) -> None:
        block, code = self._block, self._code
        trees = block.word(Word.TREE_COUNT)
        with code.loop(0, block.word(Word.COLUMN_COUNT)) as column:
            block.store_keys(column, self._keys + column * self._size, self._row_bytes)
        grouped = block.count & -WALKS
        with code.loop(0, trees) as tree, code.loop(0, grouped, WALKS) as first:
            root, keys = block.number(self._trees, tree * 2), self._keys + first * self._row_bytes
            self._walk([root] * WALKS, [keys + self._row_bytes * at for at in range(WALKS)])
            with code.loop(0, WALKS) as walk:
                self._vote(walk, tree, first + walk)
        with code.loop(grouped, block.count) as row, code.loop(0, trees, WALKS) as first:
            chosen = [(first + at).at_most(trees - 1) for at in range(WALKS)]
            roots = [block.number(self._trees, tree * 2) for tree in chosen]
            self._walk(roots, [self._keys + row * self._row_bytes] * WALKS)
            with code.loop(0, (trees - first).at_most(WALKS)) as walk:
                self._vote(walk, first + walk, row)

    def _step(self, node: Register, keys: Register) -> Register:
        code, size, record = self._code, self._size, self._nodes + node * 4
        column = cast(code.load(record + 2 * size, _UINT32), INT64)
        key, low, span = (
            code.load(x, self._key_type) for x in (keys + column * size, record, record + size)
        )
        side = cast(key - low <= span, INT64)
        return cast(code.load(self._nodes + (node + side) * 4 + (2 * size + 4), _UINT32), INT64)

    def _walk(self, roots: Sequence[Register], keys: Sequence[Register]) -> None:
        """Step until no walk moves, since a leaf leads to itself."""

        def advance(state: Sequence[Register]) -> list[Register]:
            halfway = list(map(self._step, state[1:], keys))
            nodes = list(map(self._step, halfway, keys))
            return [functools.reduce(operator.or_, map(operator.xor, halfway, nodes)), *nodes]

        start = [self._code.constant(1), *roots]
        for at, leaf in enumerate(self._code.repeat(start, lambda x: ~x[0].equals(0), advance)[1:]):
            self._code.store(self._ends + 8 * at, leaf)

    def _vote(self, walk: Register, tree: Register, row: Register) -> None:
        block, code, size = self._block, self._code, self._size
        leaf = self._nodes + code.load(self._ends + walk * 8, INT64) * 4
        values = block.word(Word.VALUES) + cast(code.load(leaf, self._key_type), INT64) * size
        first = block.number(self._trees, tree * 2 + 1)
        with code.loop(0, block.word(Word.WIDTH)) as at:
            block.add(
                block.sums(first + at) + row * size, code.load(values + at * size, block.dtype)
            )
