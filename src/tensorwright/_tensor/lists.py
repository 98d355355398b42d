"""Outputs of lists: `[n, longest]`, where a shorter row ends in zeros or in empty strings."""

from collections.abc import Sequence

import numpy as np

from tensorwright._tensor.incoming import Array


def join_lists(blocks: Sequence[Array]) -> Array:
    """Blocks of rows, each `[rows, its own longest, ...]`, as one array."""
    first = blocks[0]
    shape = sum(map(len, blocks)), max(block.shape[1] for block in blocks), *first.shape[2:]
    joined, start = np.full(shape, b"" if first.dtype.hasobject else 0, first.dtype), 0
    for block in blocks:
        joined[start : start + len(block), : block.shape[1]] = block
        start += len(block)
    return joined
