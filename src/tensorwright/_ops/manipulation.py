"""Functions that rearrange elements."""

# An int is also a float to mypy, which finds overlaps; the first overload that fits is right.
# mypy: disable-error-code="overload-overlap"

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Literal, overload

from tensorwright._base.errors import ShapeError
from tensorwright._graph.kinds import (
    ComplexData,
    ComplexT,
    ElementT,
    FloatData,
    FloatT,
    IntData,
    TextData,
)
from tensorwright._graph.output import Output, apply, as_operands
from tensorwright._ops.arguments import (
    Axes,
    Size,
    Sizes,
    arguments_of,
    as_output,
    combine,
    dims_of,
    length,
    not_negative,
    size_of,
    sizes_of,
)
from tensorwright._ops.binary import maximum, minimum
from tensorwright._ops.creation import arange, full, zeros
from tensorwright._ops.creation import shape as shape_of
from tensorwright._primitives.indexing import Scatter
from tensorwright._primitives.movement import Concat, Expand, Pad, Reshape, Squeeze, Transpose
from tensorwright._primitives.reductions import Cumulative, Reduce
from tensorwright._primitives.spec import (
    agree,
    axes_of,
    axis_of,
    broadcast,
    check_stretches,
    one_of,
)
from tensorwright.dtypes import Int64, String

Widths = Size | Sequence[tuple[Size, Size]]
PadMode = Literal["constant", "edge", "reflect", "symmetric", "wrap"]


def along(x: Output[ElementT], axis: int, item: Any) -> Output[ElementT]:
    """`x` indexed on one axis."""
    if axis < 0:
        return x[(..., item, *[slice(None)] * (-1 - axis))]
    return x[(*[slice(None)] * axis, item)]


def reshape(x: Output[ElementT], /, shape: Sizes) -> Output[ElementT]:
    """The same elements in another shape, in which one -1 stands for the rest."""
    return apply(Reshape(), *as_operands("reshape", [x]), sizes_of(shape))


def numbered(x: Output[Any]) -> Output[Int64]:
    """Each element's position once `x` is flattened, in the shape of `x`."""
    sizes: list[Any] = list(shape_of(x))
    return reshape(arange(math.prod(sizes)), sizes)


def with_dims(x: Output[ElementT], like: Output[Any]) -> Output[ElementT]:
    """`x`, which has the shape of `like` in every run, with that shape on record."""
    if like._spec.dims in (None, x._spec.dims) or x._spec.value is not None:
        return x
    copy = x[...]
    copy._spec = copy._spec._replace(dims=like._spec.dims)
    return copy


def flat(x: Output[ElementT]) -> Output[ElementT]:
    """The elements as a vector."""
    return x if x.rank == 1 else reshape(x, [-1])


def expand_dims(x: Output[ElementT], /, axis: Axes = 0) -> Output[ElementT]:
    """`x` with a new axis of size 1 at each given position of the result."""
    with arguments_of("expand_dims", x):
        if not isinstance(axis, Sequence):
            return along(x, axis_of(axis, None if x.rank is None else (1,) * (x.rank + 1)), None)
        rank = len(dims_of(x)) + len(axis)
        new = axes_of(axis, (1,) * rank)
        return x[tuple(None if at in new else slice(None) for at in range(rank))]


def squeeze(x: Output[ElementT], /, axis: Axes) -> Output[ElementT]:
    """`x` without the given axes, which must have size 1."""
    return combine(Squeeze(axes_of(axis, None)), x)


def permute_dims(x: Output[ElementT], /, axes: Sequence[int]) -> Output[ElementT]:
    """`x` with its axes in the given order."""
    return combine(Transpose(axes_of(axes, None)), x)


def moveaxis(x: Output[ElementT], source: Axes, destination: Axes, /) -> Output[ElementT]:
    """`x` with some axes moved, and the others in their order."""
    with arguments_of("moveaxis", x):
        sources, places = axes_of(source, dims_of(x)), axes_of(destination, dims_of(x))
        agree([len(sources), len(places)], "the numbers of sources and destinations")
        order = [axis for axis in range(len(dims_of(x))) if axis not in sources]
        for place, axis in sorted(zip(places, sources, strict=True)):
            order.insert(place, axis)
    return permute_dims(x, order)


def matrix_transpose(x: Output[ElementT], /) -> Output[ElementT]:
    """`x` with its last two axes swapped."""
    return moveaxis(x, -1, -2)


def broadcast_to(x: Output[ElementT], /, shape: Sizes) -> Output[ElementT]:
    """`x` repeated along its missing axes and those of size 1, to make `shape`."""
    with arguments_of("broadcast_to", x):
        sizes = sizes_of(shape)
        dims, target = x._spec.dims, sizes._spec.sizes
        if dims is not None and target is not None:
            if len(dims) > len(target):
                raise ShapeError(f"the shape has {len(target)} axes, which is too few.")
            pairs = list(zip(reversed(dims), reversed(target), strict=False))
            for dim, size in pairs:
                check_stretches(dim, size, "a size other than 1 and its target")
            if all(dim == 1 or (dim == size and dim is not None) for dim, size in pairs):
                return apply(Expand(), x, sizes)
        # Expand would also stretch the shape to fit x, which Reshape then refuses.
        return apply(Reshape(), apply(Expand(), x, sizes), sizes)


def broadcast_arrays(*arrays: Output[ElementT]) -> tuple[Output[ElementT], ...]:
    """The operands, broadcast to one shape."""
    with arguments_of("broadcast_arrays", *arrays):
        broadcast(*(x._spec.dims for x in arrays))
    results = list(arrays)
    for other in arrays:
        results = [
            x if source is other else apply(Expand(), x, shape_of(other))
            for x, source in zip(results, arrays, strict=True)
        ]
    return tuple(results)


def concat(arrays: Sequence[Output[ElementT]], /, *, axis: int | None = 0) -> Output[ElementT]:
    """The operands joined along an axis, or flattened and joined if `axis` is `None`."""
    parts = as_operands("concat", list(arrays))
    return apply(Concat(0), *map(flat, parts)) if axis is None else apply(Concat(axis), *parts)


def stack(arrays: Sequence[Output[ElementT]], /, *, axis: int = 0) -> Output[ElementT]:
    """Operands of one shape, joined along a new axis."""
    parts = as_operands("stack", list(arrays))
    with arguments_of("stack", *parts):
        return concat([expand_dims(part, axis) for part in parts], axis=axis)


def unstack(x: Output[ElementT], /, *, axis: int = 0) -> tuple[Output[ElementT], ...]:
    """The slices of `x` along an axis, whose size must be known."""
    with arguments_of("unstack", x):
        count = dims_of(x)[axis_of(axis, dims_of(x))]
        if not isinstance(count, int):
            raise ShapeError(f"the size of axis {axis} must be known. State it with set_shape().")
    return tuple(along(x, axis, at) for at in range(count))


def flip(x: Output[ElementT], /, *, axis: Axes | None = None) -> Output[ElementT]:
    """`x` reversed along the given axes, or along all."""
    with arguments_of("flip", x):
        every = range(len(dims_of(x)))
        axes = every if axis is None else axes_of(axis, dims_of(x))
        return x[tuple(slice(None, None, -1 if at in axes else 1) for at in every)]


def roll(
    x: Output[ElementT], /, shift: Size | Sequence[Size], *, axis: Axes | None = None
) -> Output[ElementT]:
    """`x` with its elements moved forward by `shift`; those that leave come back at the start."""
    with arguments_of("roll", x):
        axes = list(axis) if isinstance(axis, Sequence) else [axis or 0]
        shifts = list(shift) if isinstance(shift, Sequence) else [shift] * len(axes)
        agree([len(shifts), len(axes)], "the numbers of shifts and axes")
        rolled = flat(x) if axis is None else x
        for at, by in zip(axes, shifts, strict=True):
            size = length(rolled, axis_of(at, dims_of(rolled)))
            positions = (arange(size) - size_of(by, "shift") % maximum(size, 1)) % maximum(size, 1)
            rolled = along(rolled, at, positions)
        return reshape(rolled, shape_of(x)) if axis is None else rolled


def tile(x: Output[ElementT], repetitions: Sizes, /) -> Output[ElementT]:
    """`x` repeated whole, the given number of times along each of its last axes."""
    with arguments_of("tile", x):
        counts = list(not_negative(sizes_of(repetitions, "a count"), "a count"))
        tiled = x[(*[None] * (len(counts) - len(dims_of(x))), ...)]
        for axis, count in enumerate(counts, -len(counts)):
            if count._spec.sizes != (1,):
                size = length(tiled, axis)
                tiled = along(tiled, axis, arange(size * count) % maximum(size, 1))
        return tiled


def repeat(
    x: Output[ElementT], repeats: Size | Sequence[int], /, *, axis: int | None = None
) -> Output[ElementT]:
    """Each element of `x` repeated: all equally often, or each by its own count."""
    with arguments_of("repeat", x):
        source = flat(x) if axis is None else x
        axis = axis_of(axis or 0, dims_of(source))
        size, counts = length(source, axis), not_negative(sizes_of(repeats, "a count"), "a count")
        if counts._spec.dims == (1,):
            return along(source, axis, arange(size * counts[0]) // maximum(counts[0], 1))
        counts = broadcast_to(counts, [size])
        ends, total = apply(Cumulative("Sum", 0), counts), apply(Reduce("Sum", None, False), counts)
        # Each end marks a step to the next element, so a running sum gives the positions.
        steps = apply(Scatter("add"), zeros([total + 1], dtype=Int64), as_output(1), ends)
        return along(source, axis, apply(Cumulative("Sum", 0), steps[:-1]))


@overload
def pad(
    x: Output[ElementT],
    /,
    widths: Widths,
    *,
    mode: PadMode = "constant",
    value: Output[ElementT] | IntData | None = None,
) -> Output[ElementT]: ...
@overload
def pad(
    x: Output[FloatT], /, widths: Widths, *, mode: PadMode = "constant", value: FloatData
) -> Output[FloatT]: ...
@overload
def pad(
    x: Output[ComplexT], /, widths: Widths, *, mode: PadMode = "constant", value: ComplexData
) -> Output[ComplexT]: ...
@overload
def pad(
    x: Output[String], /, widths: Widths, *, mode: PadMode = "constant", value: TextData
) -> Output[String]: ...
def pad(
    x: Output[Any], /, widths: Widths, *, mode: PadMode = "constant", value: object = None
) -> Output[Any]:
    """`x` with a border, as `np.pad` makes it. A constant border is `value`, or zero.

    `widths` is one width for every side, or a (before, after) pair for each axis.
    """
    with arguments_of("pad", x):
        one_of(mode, "mode", "constant", "edge", "reflect", "symmetric", "wrap")
        rank = len(dims_of(x))
        pairs = list(widths) if isinstance(widths, Sequence) else [(widths, widths)] * rank
        if len(pairs) != rank or not all(isinstance(p, Sequence) and len(p) == 2 for p in pairs):
            raise ShapeError(f"expected one width, or {rank} (before, after) pairs; got {widths}.")
        given = sizes_of([pair[side] for side in (0, 1) for pair in pairs], "a width")
        sizes = not_negative(given, "a width")
        fill = as_operands("pad", [x, x.dtype.zero if value is None else value])[1]
        padded = [a for a in range(rank) if (given._spec.sizes or ())[a::rank] != (0, 0)]
        if padded and mode == "constant" and x.dtype is not String:
            result = apply(Pad(), x, sizes, fill)
            result._refine_shape([None if a in padded else x.shape[a] for a in range(rank)])
            return result
        for axis in padded:
            x = _pad_axis(x, axis, sizes[axis], sizes[rank + axis], mode, fill)
        return x


def _pad_axis(
    x: Output[Any],
    axis: int,
    before: Output[Int64],
    after: Output[Int64],
    mode: PadMode,
    fill: Output[Any],
) -> Output[Any]:
    if mode == "constant":
        sizes = list(shape_of(x))
        start, end = (full([*sizes[:axis], n, *sizes[axis + 1 :]], fill) for n in (before, after))
        return concat([start, x, end], axis=axis)
    size = length(x, axis)
    at = arange(before + size + after) - before
    if mode == "edge":
        return along(x, axis, minimum(maximum(at, 0), size - 1))
    if mode == "wrap":
        return along(x, axis, at % maximum(size, 1))
    turn = 2 * size - (2 if mode == "reflect" else 1)
    at = at % maximum(turn + int(mode == "symmetric"), 1)
    return along(x, axis, minimum(at, turn - at))
