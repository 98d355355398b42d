"""What each primitive does to one axis of an operand."""

from __future__ import annotations

import functools
from typing import Any, Final, Literal, NamedTuple, TypeAlias

from tensorwright._graph import Op
from tensorwright._primitives import sizes
from tensorwright._primitives.casts import Bitcast, Cast
from tensorwright._primitives.elementwise import Elementwise, Where
from tensorwright._primitives.layers import (
    Conv,
    Einsum,
    Fourier,
    LayerNorm,
    Lookup,
    MatMul,
    NonMaxSuppression,
    Pool,
    Resize,
    Softmax,
)
from tensorwright._primitives.movement import Check, Concat, Expand, Pad, Squeeze, Transpose
from tensorwright._primitives.reductions import ArgSort, Cumulative, Reduce
from tensorwright._primitives.sizes import Dim
from tensorwright._primitives.spec import Dims, axes_of, axis_of, product

COMBINED: Final = "combined"
Fate: TypeAlias = int | Literal["combined"] | None


class Place(NamedTuple):
    """Where the rows lie in a value. After a reshape, an axis may be `outer * rows * inner`."""

    axis: int
    outer: Dim = 1
    """`None` if the rows lie along the axis in no known way, as they do after a mask."""
    start: Dim = None
    """Where the first row lies, if the rows are in order among padding or other values."""


def fate_of(op: Op, position: int, axis: int) -> Fate:
    """The result's axis that an operand's axis becomes, if its positions are kept apart.

    The answer is `COMBINED` if one result is computed from several of its positions, and `None` if
    they are rearranged. Reshapes, gathers and scatters need more than an axis to tell.
    """
    dims, result = op._inputs[position]._spec.known_dims, op._outputs[0]._spec.known_dims
    broadcast = axis + len(result) - len(dims)
    match primitive := op._primitive:
        case Elementwise() | Where() | Cast() | Lookup() | Expand() | Check():
            return broadcast
        case Bitcast():
            return axis if axis < len(result) else COMBINED
        case Transpose():
            return axes_of(primitive.axes, dims).index(axis)
        case Squeeze():
            return _without(axis, axes_of(primitive.axes, dims))
        case Concat():
            return None if axis == axis_of(primitive.axis, dims) else axis
        case Pad():
            return axis if _widths_of(op, axis) == (0, 0) else None
        case Reduce():
            reduced = range(len(dims)) if primitive.axes is None else axes_of(primitive.axes, dims)
            kept = axis if primitive.keepdims else _without(axis, tuple(reduced))
            return COMBINED if axis in reduced else kept
        case Softmax() | Cumulative() | ArgSort():
            return COMBINED if axis == axis_of(primitive.axis, dims) else axis
        case LayerNorm():
            is_normalized = position == 0 and axis >= axis_of(primitive.axis, dims)
            return COMBINED if is_normalized else broadcast
        case Fourier():
            return COMBINED if axis == len(dims) - 1 else axis
        case Resize():
            return COMBINED if axis >= len(dims) - 2 else axis
        case Pool():
            return COMBINED if axis >= 2 else axis
        case Conv() if position == 0 and axis == 0:
            return 0
        case Conv():  # Rows may be folded into channels, to give each a group and its own filters.
            return COMBINED if primitive.groups == 1 and (position == 0 or axis) else None
        case MatMul():
            return _through_product(op, position, axis)
        case Einsum():
            operands, _, labels = primitive.equation.partition("->")
            label = operands.split(",")[position][axis]
            return labels.index(label) if label in labels else COMBINED
        case NonMaxSuppression():
            return COMBINED
    return None


def added_ahead(op: Op, position: int, axis: int) -> Dim:
    """How many values padding or joining puts before those of an operand's axis."""
    if isinstance(op._primitive, Concat):
        lengths = (x._spec.known_dims[axis] for x in op._inputs[:position])
        start: Dim = 0
        return functools.reduce(sizes.add, lengths, start)
    return _widths_of(op, axis)[0] if isinstance(op._primitive, Pad) else None


def _widths_of(pad: Op, axis: int) -> Dims:
    """The padding before and after an axis."""
    rank = len(pad._inputs[0]._spec.known_dims)
    return (pad._inputs[1]._spec.sizes or (None,) * 2 * rank)[axis::rank]


def reshaped(place: Place, before: Dims, after: Dims, rows: Dim) -> Place | None:
    """Where the rows lie after a reshape, if one axis still holds them all."""
    if place.outer is None:
        ahead = product(before[: place.axis])
        same = (a for a, dim in enumerate(after) if dim != 1 and product(after[:a]) == ahead)
        return None if ahead is None else next((Place(axis, None) for axis in same), None)
    inner = quotient(before[place.axis], sizes.multiply(place.outer, rows))
    ahead = product((*before[: place.axis], place.outer))
    behind = product((inner, *before[place.axis + 1 :]))
    for axis, dim in enumerate(after):
        if (share := quotient(dim, rows)) is None:
            continue
        # The sizes on either side fix the place, so those on the other side may be unknown.
        outer = quotient(ahead, product(after[:axis]))
        if outer is None:
            outer = quotient(share, quotient(behind, product(after[axis + 1 :])))
        if quotient(share, outer) is not None:
            return Place(axis, outer)
    return None


def quotient(dividend: Dim, divisor: Dim) -> Dim:
    """`dividend / divisor` if that is certainly a whole number, and otherwise `None`."""
    found = sizes.floor_divide(dividend, divisor)
    return found if found is not None and sizes.multiply(found, divisor) == dividend else None


def _without(axis: int, dropped: tuple[int, ...]) -> int:
    return axis - sum(other < axis for other in dropped)


def _through_product(op: Op, position: int, axis: int) -> Fate:
    ranks: list[Any] = [len(x._spec.known_dims) for x in (*op._inputs, *op._outputs)]
    rank, other, result = ranks[position], ranks[1 - position], ranks[2]
    if axis == (rank - 1 if position == 0 else max(rank - 2, 0)):
        return COMBINED
    if other == 1:  # A vector leaves no axis of its own in the result.
        return min(axis, int(result) - 1)
    return int(axis + result - rank)
