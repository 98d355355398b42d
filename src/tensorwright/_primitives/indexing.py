"""NumPy's indexing, and its inverse."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from types import EllipsisType
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from tensorwright._base.errors import InputError, ShapeError
from tensorwright._primitives.constraints import assume, at_least, larger, smaller
from tensorwright._primitives.lowering import HALVES, NARROW, Value, pick, stack_last
from tensorwright._primitives.primitive import Primitive
from tensorwright._primitives.sizes import Dim, add, floor_divide, multiply, subtract
from tensorwright._primitives.spec import (
    BITS,
    ELEMENTS,
    INTEGERS,
    NUMBERS,
    REALS,
    Dims,
    Spec,
    agree,
    axis_of,
    broadcast,
    check_stretches,
)
from tensorwright._tensor.incoming import Array
from tensorwright.dtypes import Boolean, Int64, String, UInt8

OPERAND: Literal["operand"] = "operand"
"""Stands in a key for the next operand."""
Bound: TypeAlias = int | Literal["operand"] | None
# Beyond any size, yet not one of the values that ONNX Runtime gives a meaning of its own.
_FAR = 2**62


class Span(NamedTuple):
    """A slice."""

    start: Bound
    stop: Bound
    step: int


Item: TypeAlias = Span | Literal["operand"] | EllipsisType | None
_WHOLE = Span(None, None, 1)


class _Layout(NamedTuple):
    """What a key does to each axis. Where the rank is unknown, those after `...` are negative."""

    spans: dict[int, tuple[Any, Any, int]]
    picks: dict[int, Any]
    """The integers or the mask that index from each axis on."""
    result: list[int | Literal["new", "picked", "rest"]]
    """Where the result's axes come from."""


@dataclass(frozen=True)
class Index(Primitive):
    """`x[key]`. Integers, index tensors and masks are operands."""

    key: tuple[Item, ...]
    moves_data = True

    def _filled(self, operands: Sequence[Any]) -> list[Any]:
        pending: Iterator[Any] = iter(operands)

        def fill(part: Any) -> Any:
            return next(pending) if part == OPERAND else part

        return [slice(*map(fill, i)) if isinstance(i, Span) else fill(i) for i in self.key]

    def _layout(self, dims: Dims | None, operands: Sequence[Any]) -> _Layout:
        items = self._filled(operands) + ([] if ... in self.key else [...])
        widths = [0 if item is None or item is ... else _width(item) for item in items]
        if dims is not None and sum(widths) > len(dims):
            raise ShapeError(f"{sum(widths)} axes are indexed, but the rank is {len(dims)}.")
        layout, axis = _Layout({}, {}, []), 0
        picked_at = [at for at, item in enumerate(self.key) if item == OPERAND]
        adjacent = not picked_at or picked_at[-1] - picked_at[0] < len(picked_at)
        for at, (item, width) in enumerate(zip(items, widths, strict=True)):
            if item is None:
                layout.result.append("new")
            elif item is ...:
                after = (0 if dims is None else len(dims)) - sum(widths[at:])
                layout.result.extend(["rest"] if dims is None else range(axis, after))
                axis = after
            elif isinstance(item, slice):
                layout.result.append(axis)
                if self.key[at] != _WHOLE:
                    layout.spans[axis] = (item.start, item.stop, item.step)
            else:
                if not layout.picks:
                    layout.result.insert(len(layout.result) if adjacent else 0, "picked")
                layout.picks[axis] = item
            axis += width
        return layout

    def layout_of(self, x: Any, operands: Sequence[Any]) -> _Layout:
        """What the key does to `x`, given an op's operands. All of them are outputs."""
        specs = [operand._spec._replace() for operand in operands]  # Outputs may share a spec.
        outputs = {id(spec): operand for spec, operand in zip(specs, operands, strict=True)}
        spans, picks, result = self._layout(x._spec.dims, specs)
        return _Layout(
            {
                axis: (outputs.get(id(start), start), outputs.get(id(stop), stop), step)
                for axis, (start, stop, step) in spans.items()
            },
            {axis: outputs[id(spec)] for axis, spec in picks.items()},
            result,
        )

    def infer(self, x: Spec, *operands: Spec) -> Spec:
        dtype, layout = ELEMENTS.check(x), self._layout(x.dims, operands)
        for bound in (part for span in layout.spans.values() for part in span):
            if isinstance(bound, Spec):
                INTEGERS.check(bound, hint="A slice's bounds are integers.")
                if bound.dims != ():
                    raise ShapeError("a slice's bounds are scalars.")
        for index in layout.picks.values():
            BITS.check(index, hint="An index holds integers, or is a Boolean mask.")
        if x.dims is None and all(index.dims == () for index in layout.picks.values()):
            return Spec(dtype, None)
        dims = x.known_dims
        shapes = [_picked_dims(dims, axis, index) for axis, index in layout.picks.items()]
        result: list[Dim] = []
        for source in layout.result:
            if isinstance(source, int):
                span = layout.spans.get(source)
                result.append(_sliced_dim(dims[source], *span) if span else dims[source])
            else:
                result.extend([1] if source == "new" else broadcast(*shapes) or ())
        return Spec(dtype, tuple(result))

    def compute(self, x: Array, *operands: Array) -> Any:
        key = self._filled([item.item() if item.ndim == 0 else item for item in operands])
        return x[(*key, *([] if ... in self.key else [...]))]

    def lower(self, x: Value, *operands: Value) -> Value:
        layout, dims = self._layout(x.dims, operands), x.dims
        if x.dtype is String and layout.picks and (dims is None or len(dims) > 1):
            # ONNX Runtime's Gather copies only the first string of each row, so it gets a vector.
            size = x.op("Size", to=Int64)
            places = size.constant(0).op("Range", size, 1).reshape(x.shape()).shaped(dims)
            return x.reshape([-1]).op("Gather", self.lower(places, *operands))
        picks: dict[int, Value] = {}
        for axis, index in layout.picks.items():
            indices = _mask_indices(x, axis, index) if index.dtype is Boolean else [index]
            picks.update(enumerate((index.as_index() for index in indices), axis))
        for axis, span in layout.spans.items():
            x = _slice(x, axis, *span)
        picked_rank = max((len(index.dims or ()) for index in picks.values()), default=0)
        sources = [s for s in layout.result for _ in range(picked_rank if s == "picked" else 1)]
        if picked_rank:
            x = _gather(x, picks, [source for source in sources if source != "new"], picked_rank)
        else:  # From the middle outward, so that no axis moves before it is used.
            for axis in sorted(picks, key=abs, reverse=True):
                x = x.op("Gather", picks[axis], axis=axis)
        from_end = sources.index("rest") if "rest" in sources else len(sources)
        new = [at for at, source in enumerate(sources) if source == "new"]
        new = [at - len(sources) if at > from_end else at for at in new]
        return x.op("Unsqueeze", new) if new else x


def _width(item: Any) -> int:
    if isinstance(item, slice):
        return 1
    if item.dims is None:
        raise ShapeError("an index's rank must be known. State it with set_shape().")
    if item.dtype is Boolean and not item.dims:
        raise ShapeError("a mask has at least one axis. For a scalar, use tw.where or tw.cond.")
    return len(item.dims) if item.dtype is Boolean else 1


def _picked_dims(dims: Dims, axis: int, index: Spec) -> Dims:
    if index.dtype is not Boolean:
        _check_range(index, dims[axis], axis)
        return index.known_dims
    for at, dim in enumerate(index.known_dims, axis):
        agree([dims[at], dim], f"the sizes of axis {at} and of its mask")
    return (None if index.value is None else int(index.value.sum()),)


def _check_range(index: Spec, size: Dim, axis: int) -> None:
    if index.value is not None and index.value.size and isinstance(size, int):
        for position in (int(index.value.min()), int(index.value.max())):
            if not -size <= position < size:
                raise InputError(f"index {position} is out of range for axis {axis} of {size}.")


def _sliced_dim(dim: Dim, start: Any, stop: Any, step: int) -> Dim:
    bounds: list[Dim] = []
    for bound, default in ((start, 0), (stop, dim)):
        if bound is None:
            bounds.append(default)
        else:
            [size] = bound.sizes or [None] if isinstance(bound, Spec) else [bound]
            # Going backward is going forward over the reversed axis.
            bounds.append(_position(size if step > 0 else subtract(-1, size), dim))
    length = larger(subtract(bounds[1], bounds[0]), 0)
    return floor_divide(add(length, abs(step) - 1), abs(step))


def _position(bound: Dim, dim: Dim) -> Dim:
    """Where a forward slice's bound falls in an axis, once it is counted and clamped."""
    if isinstance(bound, int) and abs(bound) >= _FAR - 1:  # One less, in a reversed slice.
        return dim if bound > 0 else 0
    is_computed = not isinstance(bound, int)
    if at_least(0, bound) and not at_least(bound, 0):
        if not assume(multiply(bound, -1), ">=", 1):
            return None
        return larger(add(dim, bound), 0)
    if not assume(bound, ">=", 0):
        return None
    # A slice of a table, such as one of positions, or a first element that is going to broadcast.
    if (is_computed and isinstance(dim, int)) or bound == 1:
        assume(dim, ">=", bound)
    return smaller(bound, dim)


def _slice(x: Value, axis: int, start: Any, stop: Any, step: int) -> Value:
    starts_inside = start is None or (isinstance(start, int) and start >= -1)
    if step < 0 and (not starts_inside or isinstance(stop, Value) or stop == 2**31 - 1):
        # Going backward from before the first element, ONNX gives that element and Python none.
        # ONNX Runtime also takes a stop of 2 ** 31 - 1 to mean the far end.
        start, stop = (None if bound is None else -1 - _bound(x, bound) for bound in (start, stop))
        return _slice(_slice(x, axis, None, None, -1), axis, start, stop, -step)
    start = (0 if step > 0 else -1) if start is None else start
    stop = (_FAR if step > 0 else -_FAR) if stop is None else stop
    steps = [] if step == 1 else [[max(-_FAR, min(step, _FAR))]]
    return x.op("Slice", _bound(x, start), _bound(x, stop), [axis], *steps)


def _bound(x: Value, bound: int | Value) -> Value:
    if isinstance(bound, int):
        return x.constant([max(-_FAR, min(bound, _FAR))], Int64)
    return bound.as_index().reshape([1])


def _mask_indices(x: Value, axis: int, mask: Value) -> list[Value]:
    assert x.dims is not None and mask.dims is not None
    end = axis + len(mask.dims)
    found = mask.op("NonZero", to=Int64)
    if not all(isinstance(dim, int) for dim in (*x.dims[axis:end], *mask.dims)):
        differs = (~x.shape(start=axis, end=end).eq(mask.shape())).any()
        found = found.checked(differs, "a mask must have the shape of the axes that it indexes")
    return [pick(found, row, axis=0).shaped((None,)) for row in range(len(mask.dims))]


def _gather(x: Value, picks: dict[int, Value], sources: list[Any], picked_rank: int) -> Value:
    first = sources.index("picked")
    kept = [source for source in sources if source != "picked"]
    if list(picks) == [first]:
        return x.op("Gather", picks[first], axis=first)
    gathered = x.transpose([*picks, *kept]).op("GatherND", stack_last(_aligned([*picks.values()])))
    others = list(range(picked_rank, len(sources)))
    return gathered.transpose([*others[:first], *range(picked_rank), *others[first:]])


def _aligned(indices: list[Value]) -> list[Value]:
    """Int64 values broadcast to one shape."""
    total = sum(indices[1:], indices[0])
    return [index.expand(total.shape()) for index in indices] if indices[1:] else indices


@dataclass(frozen=True)
class NonZero(Primitive):
    """The positions of the true elements, one row an axis."""

    def infer(self, mask: Spec) -> Spec:
        if not mask.known_dims:
            raise ShapeError("a scalar has no positions.")
        return Spec(Int64, (len(mask.known_dims), None))

    def compute(self, mask: Array) -> Array:
        return np.array(mask.nonzero())

    def lower(self, mask: Value) -> Value:
        return mask.op("NonZero", to=Int64)


@dataclass(frozen=True)
class TakeAlong(Primitive):
    """`np.take_along_axis`, of operands whose other axes already have the same sizes."""

    axis: int

    def infer(self, x: Spec, indices: Spec) -> Spec:
        INTEGERS.check(indices)
        axis = axis_of(self.axis, x.known_dims)
        _check_range(indices, x.known_dims[axis], axis)
        return Spec(ELEMENTS.check(x), indices.dims)

    def compute(self, x: Array, indices: Array) -> Array:
        return np.take_along_axis(x, indices, self.axis)

    def lower(self, x: Value, indices: Value) -> Value:
        return x.op("GatherElements", indices.as_index(), axis=self.axis)


_COMBINERS = {"add": np.add, "min": np.minimum, "max": np.maximum}


@dataclass(frozen=True)
class Scatter(Primitive):
    """A copy of `x` in which `x[indices]` is combined with `updates`, in order."""

    combine: str

    def infer(self, x: Spec, updates: Spec, *indices: Spec) -> Spec:
        accepts = {"replace": ELEMENTS, "add": NUMBERS}.get(self.combine, REALS)
        dtype, dims = accepts.check(x, updates), x.known_dims
        if not 0 < len(indices) <= len(dims):
            raise ShapeError(f"{len(indices)} axes are indexed, but the rank is {len(dims)}.")
        for axis, index in enumerate(indices):
            INTEGERS.check(index, hint="To update under a mask, use tw.where.")
            _check_range(index, dims[axis], axis)
        target = (*(broadcast(*(i.known_dims for i in indices)) or ()), *dims[len(indices) :])
        given = updates.known_dims
        if len(given) > len(target):
            raise ShapeError(f"the updates have rank {len(given)}, and x[indices] {len(target)}.")
        for update, dim in zip(reversed(given), reversed(target), strict=False):
            check_stretches(update, dim, "the sizes of updates and of x[indices]")
        return Spec(dtype, dims)

    def compute(self, x: Array, updates: Array, *indices: Array) -> Array:
        result = x.copy()
        if self.combine == "replace":
            result[indices] = updates[()]
        else:
            _COMBINERS[self.combine].at(result, indices, updates)
        return result

    def lower(self, x: Value, updates: Value, *indices: Value) -> Value:
        """ScatterND would be shorter, but its threads race where an index repeats."""
        assert x.dims is not None
        rows, rest = _row_numbers(x, indices), x.shape(start=len(indices))
        target = rows.shape().op("Concat", rest, axis=0)
        updates = updates.expand(target)
        count = rows.op("Size").reshape([1])
        updates = updates.reshape(count.op("Concat", rest, axis=0))
        rows = rows.reshape([-1, *[1] * (len(x.dims) - len(indices))]).expand(updates.shape())
        table = x
        if indices[1:]:
            total = x.shape(end=len(indices)).op("ReduceProd")
            table = x.reshape(total.op("Concat", rest, axis=0))
        result = self._scatter(table, rows, updates)
        return result.reshape(x.shape()) if indices[1:] else result

    def _scatter(self, table: Value, rows: Value, updates: Value) -> Value:
        if self.combine == "replace":
            return table.op("ScatterElements", rows, updates)
        wide, updates = (value.widened(*HALVES, *NARROW) for value in (table, updates))
        result = wide.op("ScatterElements", rows, updates, reduction=self.combine)
        if self.combine != "add" and wide.dtype.is_floating_point:
            before, arriving = (value.is_nan().cast(UInt8) for value in (wide, updates))
            nan = before.op("ScatterElements", rows, arriving, reduction="max")
            result = (nan > 0).where(np.nan, result)
        return result.cast(table.dtype)


def _row_numbers(x: Value, indices: Sequence[Value]) -> Value:
    """Where each index points once the indexed axes are flattened into one."""
    rows = indices[0].as_index()
    if not indices[1:]:
        return rows
    for axis, index in enumerate(indices):
        size = x.length(axis).reshape([])
        # Gathering from a range checks the index and counts a negative one from the end.
        position = size.constant(0).op("Range", size, 1).op("Gather", index.as_index())
        rows = rows * size + position if axis else position
    return rows
