"""Fit a loop to the memory that it touches: which axis is vectorised, and how work is shared."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tensorwright._base.errors import RunError
from tensorwright._compiler.loops.expressions import (
    Apply,
    Buffer,
    Expression,
    Literal,
    Load,
    Loop,
    Reduction,
    in_order,
    reach,
    rewrite,
)
from tensorwright._compiler.loops.kernel_spec import (
    Extent,
    Instruction,
    KernelSpec,
    Location,
    Stream,
    Walk,
)
from tensorwright._compiler.loops.lazy import SHORT_AXIS

_VECTOR_BYTES = 64  # One cache line, on every processor, so that sums round alike on all.
_LINES_IN_DEPTH = 4
_MOST_LANES = 64
_NARROW_LANES = 4
_UNIT_ELEMENTS = 1 << 14  # Microseconds of work: threads finish together, and stop promptly.
_TRANSPOSE_TILE = 64
_MOST_UNROLLED_TERMS = 64


class _Axis(NamedTuple):
    size: int
    position: int | None
    """In the loop's shape; of its last member, if it is several merged."""

    def stride(self, access: Load) -> int:
        return 0 if self.position is None else access.strides[self.position]


_NO_AXIS = _Axis(1, None)


@dataclass(frozen=True, slots=True)
class Layout:
    """A loop in the form that a kernel takes."""

    spec: KernelSpec
    table: list[int]
    buffers: list[Buffer]
    origins: dict[int, str]
    """The node behind each instruction that can fail."""
    work: int
    """Instructions times elements."""


def lay_out(loop: Loop) -> Layout:
    """Arrange `loop`, after checking that it stays inside every buffer."""
    accesses = [*loop.targets, *loop.loads()]
    for access in accesses:
        _check_bounds(access, loop.shape)
    axes = _merged(loop.shape[:-1] if loop.reduces else loop.shape, accesses)
    depth = _NO_AXIS
    if loop.reduces:
        folded = _Axis(loop.shape[-1], len(loop.shape) - 1)
        scattered = any(folded.stride(a) not in (0, a.dtype.itemsize) for a in accesses)
        if axes and scattered and not any(map(folded.stride, loop.targets)):
            depth = folded
        else:
            axes.append(folded)
    elif (short := _interleaved_axis(axes, accesses)) is not None and (
        len(in_order(loop.formulas)) <= _MOST_UNROLLED_TERMS
    ):
        axes.remove(short)
        loop = _unrolled(loop, short)
    columns = axes.pop() if axes else _NO_AXIS
    return _arranged(loop, axes, columns, depth)


def _check_bounds(access: Load, shape: tuple[int, ...]) -> None:
    buffer = access.buffer
    touched = reach(shape, access.strides, access.dtype)
    owned = reach(buffer.shape, buffer.strides, buffer.dtype)
    start, stop = access.offset + touched.start, access.offset + touched.stop
    if 0 in buffer.shape or start < owned.start or stop > owned.stop:
        raise RunError(
            f"A fused loop over {list(shape)} would leave a buffer of shape {list(buffer.shape)}. "
            "This is a bug in Tensorwright; engine='onnxruntime' avoids it."
        )


def _merged(shape: Sequence[int], accesses: Sequence[Load]) -> list[_Axis]:
    """The axes longer than 1, with neighbours made one wherever every access allows it."""
    axes: list[_Axis] = []
    for position, size in enumerate(shape):
        if size > 1:
            continues = bool(axes) and all(
                axes[-1].stride(access) == size * access.strides[position] for access in accesses
            )
            axes.append(_Axis(size * axes.pop().size if continues else size, position))
    return axes


def _interleaved_axis(axes: Sequence[_Axis], accesses: Sequence[Load]) -> _Axis | None:
    """A short axis that is innermost in some buffer, such as the channels of an image."""
    if len(axes) < 2:
        return None
    if axes[-1].size <= SHORT_AXIS:
        return axes[-1]
    for axis in axes[:-1]:
        if axis.size <= SHORT_AXIS and any(
            0 < abs(axis.stride(access)) < axes[-1].stride(access) for access in accesses
        ):
            return axis
    return None


def _unrolled(loop: Loop, axis: _Axis) -> Loop:
    """Write the formulas out once for each position along `axis`."""
    unrolled = Loop(loop.shape, loop.reduces, [], [])
    for index in range(axis.size):

        def shifted(load: Load, index: int = index) -> Load:
            return Load(load.buffer, load.offset + index * axis.stride(load), load.strides)

        done: dict[Expression, Expression] = {}
        unrolled.targets += map(shifted, loop.targets)
        unrolled.formulas += (rewrite(formula, shifted, done) for formula in loop.formulas)
    return unrolled


def _arranged(loop: Loop, outer: list[_Axis], columns: _Axis, depth: _Axis) -> Layout:
    streams, heads, places = _streams(loop, columns)
    instructions, results, origins = _instructions(loop.formulas, places)
    stores = tuple(zip((places[target] for target in loop.targets), results, strict=True))

    tile = max(_UNIT_ELEMENTS // depth.size // _MOST_LANES, 1) * _MOST_LANES
    rows = outer[-1] if outer else _NO_AXIS
    scattered = [head for head, stream in zip(heads, streams, strict=True) if stream.step is None]
    if loop.reduces and depth is _NO_AXIS:
        tile = columns.size
    elif scattered and outer:
        # A transpose: go down a narrow tile, so that each cache line is used up while it is near.
        near = min(outer, key=lambda axis: abs(axis.stride(scattered[0])) or math.inf)
        if 0 < abs(near.stride(scattered[0])) < abs(columns.stride(scattered[0])):
            rows, tile = near, min(tile, _TRANSPOSE_TILE)
    outer = [axis for axis in outer if axis is not rows]
    extent = _extent(outer, rows, columns, depth, min(tile, columns.size))

    buffers = list(dict.fromkeys(head.buffer for head in heads))
    table = list(extent)
    for head in heads:
        strides = (axis.stride(head) for axis in (columns, rows, depth))
        table += Walk(buffers.index(head.buffer), head.offset, *strides)
    for axis in reversed(outer):
        table += [axis.size, *map(axis.stride, heads)]

    elements = math.prod(axis.size for axis in (*outer, rows, columns, depth))
    spec = KernelSpec(1, tuple(streams), instructions, stores, depth is not _NO_AXIS)
    spec = spec._replace(lanes=_lanes(spec, columns.size, elements))
    return Layout(spec, table, buffers, origins, elements * len(instructions))


def _lanes(spec: KernelSpec, columns: int, elements: int) -> int:
    scalars = set(spec.scalars())
    types = [step.dtype for i, step in enumerate(spec.instructions) if i not in scalars]
    widest = max((dtype.itemsize for dtype in types), default=4)
    # Going down many rows, memory is read fastest a few cache lines at a time.
    lines = _LINES_IN_DEPTH if spec.reduces_in_depth else 1
    lanes = min(_VECTOR_BYTES * lines // widest, _MOST_LANES)
    return (
        _NARROW_LANES if _NARROW_LANES <= columns < lanes and elements >= _UNIT_ELEMENTS else lanes
    )


def _extent(outer: Sequence[_Axis], rows: _Axis, columns: _Axis, depth: _Axis, tile: int) -> Extent:
    block = min(max(_UNIT_ELEMENTS // (tile * depth.size), 1), rows.size)
    tiles, blocks = -(-columns.size // tile), -(-rows.size // block)
    return Extent(
        units=tiles * blocks * math.prod(axis.size for axis in outer),
        units_per_claim=max(_UNIT_ELEMENTS // (tile * block * depth.size), 1),
        columns=columns.size,
        tile=tile,
        tiles=tiles,
        rows=rows.size,
        block=block,
        blocks=blocks,
        depth=depth.size,
        outer_axes=len(outer),
    )


def _streams(loop: Loop, columns: _Axis) -> tuple[list[Stream], list[Load], dict[Load, Location]]:
    """Group accesses to the fields of the same records, to move them as whole vectors.

    Returns the streams, the access at the start of each, and where every access belongs.
    """
    families: dict[tuple[Buffer, tuple[int, ...]], list[Load]] = {}
    for access in (*loop.targets, *loop.loads()):
        families.setdefault((access.buffer, access.strides), []).append(access)
    streams: list[Stream] = []
    heads: list[Load] = []
    places: dict[Load, Location] = {}
    for family in families.values():
        dtype, stride = family[0].dtype, columns.stride(family[0])
        step = 1 if columns is _NO_AXIS else stride // dtype.itemsize
        regular = stride % dtype.itemsize == 0 and 0 <= step <= SHORT_AXIS
        for record in _records(family, step if regular else 1):
            # A vector is stored whole, so it must not cover fields that another loop writes.
            if regular and (family[0] not in loop.targets or len(record) >= step):
                groups = [(Stream(dtype, step, max(record) + 1), record)]
            else:
                groups = [(Stream(dtype, None, 1), {0: same}) for same in record.values()]
            for stream, fields in groups:
                for field, same in fields.items():
                    places.update(dict.fromkeys(same, Location(len(streams), field)))
                streams.append(stream)
                heads.append(fields[0][0])
    return streams, heads, places


def _records(family: Sequence[Load], step: int) -> list[dict[int, list[Load]]]:
    """Gather accesses that lie within `step` elements of each other, by their field."""
    records: list[dict[int, list[Load]]] = []
    start = 0
    for access in sorted(family, key=lambda access: access.offset):
        field, misaligned = divmod(access.offset - start, access.dtype.itemsize)
        if not records or misaligned or field >= max(step, 1):
            records.append({})
            start, field = access.offset, 0
        records[-1].setdefault(field, []).append(access)
    return records


def _instructions(
    formulas: Sequence[Expression], places: dict[Load, Location]
) -> tuple[tuple[Instruction, ...], list[int], dict[int, str]]:
    """List the distinct steps, which of them are the results, and whom to blame for each."""
    numbered: dict[Instruction, int] = {}
    positions: dict[Expression, int] = {}
    origins: dict[int, str] = {}
    for part in in_order(formulas):
        if isinstance(part, Literal):
            step = Instruction("literal", part.dtype, bits=part.bits)
        elif isinstance(part, Load):
            step = Instruction("load", part.dtype, place=places[part])
        else:
            assert isinstance(part, Apply)
            operands = tuple(positions[operand] for operand in part.operands)
            step = Instruction("apply", part.dtype, part.op, operands)
            if isinstance(part, Reduction):
                step = step._replace(kind="reduce")
            elif part.origin is not None:
                step = step._replace(kind="checked")
                origins.setdefault(numbered.get(step, len(numbered)), part.origin)
        positions[part] = numbered.setdefault(step, len(numbered))
    return tuple(numbered), [positions[formula] for formula in formulas], origins
