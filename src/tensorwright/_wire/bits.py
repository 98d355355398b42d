"""Elements of 2, 4 or 6 bits as one stream, least significant bit first."""

import math

import numpy as np

from tensorwright._wire.format import Array


def packed_size(count: int, bits: int) -> int:
    """The bytes that `count` elements take."""
    return -(-count * bits // 8)


def pack(elements: Array, bits: int) -> Array:
    """Pack bytes that hold one element each, and nothing in their high bits."""
    return _regroup(elements, bits, 8)[: packed_size(elements.size, bits)]


def unpack(stream: Array, bits: int, count: int) -> Array:
    """Give each of `count` elements a byte."""
    return _regroup(stream, 8, bits)[:count]


def _regroup(source: Array, source_bits: int, target_bits: int) -> Array:
    """Cut a stream of `source_bits`-wide values into `target_bits`-wide ones, padded with zeros."""
    group_bits = math.lcm(source_bits, target_bits)
    sources, targets = group_bits // source_bits, group_bits // target_bits
    groups: Array = np.zeros(-(-source.size // sources), np.uint8 if group_bits == 8 else np.uint32)
    for index in range(sources):
        column = source[index::sources].astype(groups.dtype, copy=False)
        groups[: column.size] |= column << (index * source_bits)
    result = np.empty(groups.size * targets, np.uint8)
    for index in range(targets):
        result[index::targets] = (groups >> (index * target_bits)) & ((1 << target_bits) - 1)
    return result
