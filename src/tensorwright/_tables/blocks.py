"""A chunk's columns to the batcher's blocks: arrays of rows that have one shape."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias, TypeGuard

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tensorwright._base.errors import DTypeError, Error, InputError, ShapeError, with_context
from tensorwright._base.shape import Shape
from tensorwright._runtime.runner import Arrays
from tensorwright._tables.arrow_types import is_list, is_text
from tensorwright._tables.cells import CellErrors, empty_cells, to_values
from tensorwright._tables.chunk import Cells, Chunk, Coded, NumberFormat
from tensorwright._tables.lists import conversations, parse_lists
from tensorwright._tensor import Field
from tensorwright._tensor.checking import check_inputs
from tensorwright._tensor.conversations import MESSAGES
from tensorwright._tensor.incoming import Array
from tensorwright.dtypes import String

RowErrors: TypeAlias = dict[int, tuple[str | None, Error]]
"""The column and the error of each bad row, by its position in the chunk."""

_PLAIN_NUMBERS = NumberFormat()


@dataclass(frozen=True)
class _Ragged:
    """One input for every row of a chunk, where the rows' shapes still have to be checked."""

    values: Array
    shapes: Array
    """A row of sizes for each row."""
    starts: Array | None = None
    """Where each row's values start. `None` if all rows have one size and are in order."""

    def take(self, rows: Array, field: Field) -> Array:
        """These rows, which have one shape, in the shape of `field` if they can fill it."""
        shape = tuple(self.shapes[rows[0]].tolist())
        size = math.prod(shape)
        if self.starts is None:
            taken = _rows_of(self.values.reshape(len(self.shapes), size), rows)
        else:
            taken = self.values[self.starts[rows, None] + np.arange(size)]
        return taken.reshape(len(rows), *_fitted(shape, field.shape))


def check_widths(columns: Mapping[str, Sequence[str]], fields: Mapping[str, Field]) -> None:
    """Refuse an input that gathers more or fewer columns than its rows have values."""
    for name, sources in columns.items():
        field = fields[name]
        if len(sources) > 1 and field.shape.size not in (None, len(sources)):
            raise ShapeError(
                f"A row of input {field} has {field.shape.size} values, "
                f"but {len(sources)} columns are gathered for it."
            )


def make_blocks(
    chunk: Chunk, columns: Mapping[str, Sequence[str]], fields: Mapping[str, Field]
) -> tuple[list[tuple[Array, Arrays]], RowErrors]:
    """The checked blocks, each with the positions of its rows, and the rows that are in none.

    A row whose cells for an optional input are empty is in a block without that input.
    """
    faults: RowErrors = {}
    inputs: dict[str, Array | _Ragged] = {}
    omitted: dict[str, Array] = {}
    for name, sources in columns.items():
        cells = chunk.inputs[sources[0]]
        if len(sources) == 1 and _is_ready(cells, fields[name]):
            inputs[name] = np.ascontiguousarray(cells)
            continue
        inputs[name], errors = _gather(chunk, sources, fields[name])
        if fields[name].optional:
            omitted[name] = np.logical_and.reduce([empty_cells(chunk.inputs[x]) for x in sources])
            errors = {row: error for row, error in errors.items() if not omitted[name][row]}
        faults = errors | faults
    good = np.arange(len(chunk.numbers))
    ragged = {name: x for name, x in inputs.items() if isinstance(x, _Ragged)}
    layouts = [*(x.shapes for x in ragged.values()), *(x[:, None] for x in omitted.values())]
    blocks = []
    for rows in _group_alike(np.delete(good, [*faults]) if faults else good, layouts):
        block = {
            name: x.take(rows, fields[name]) if isinstance(x, _Ragged) else _rows_of(x, rows)
            for name, x in inputs.items()
            if not (name in omitted and omitted[name][rows[0]])
        }
        if not block:
            faults |= dict.fromkeys(rows.tolist(), (None, InputError("Every input is empty.")))
        elif ragged and (wrong := _first_shape_error(block, fields)):
            faults |= dict.fromkeys(rows.tolist(), (columns[wrong[0]][0], wrong[1]))
        else:
            blocks.append((rows, block))
    return blocks, faults


def _is_ready(cells: Cells, field: Field) -> TypeGuard[Array]:
    """Whether a column is the input already, as most of a frame's are for a tree model."""
    is_typed = isinstance(cells, np.ndarray) and cells.dtype == field.dtype.numpy
    return is_typed and field.shape.dims == () and not field.optional


def _rows_of(table: Array, rows: Array) -> Array:
    return table if len(rows) == len(table) else table[rows]


def _fitted(shape: tuple[int, ...], wanted: Shape) -> tuple[int, ...]:
    """The `wanted` shape, if a value or a flat list of `shape` fills it in only one way."""
    if wanted.dims is None or len(shape) > 1:
        return shape
    size, known = math.prod(shape), math.prod(d for d in wanted.dims if isinstance(d, int))
    rest = size // known if known else 0
    open_dims = sum(not isinstance(dim, int) for dim in wanted.dims)
    fitted = tuple(dim if isinstance(dim, int) else rest for dim in wanted.dims)
    return fitted if math.prod(fitted) == size and (open_dims < 2 or size == 1) else shape


def _group_alike(rows: Array, layouts: list[Array]) -> list[Array]:
    """The rows in groups that are equal in each of `layouts`, such as in their shapes."""
    varying = [x for x in layouts if x.strides[0] and (x != x[:1]).any()]
    if not (varying and len(rows)):
        return [rows] if len(rows) else []
    keys = np.hstack(varying)[rows]
    order = np.lexsort(keys.T)
    changes = np.flatnonzero(np.diff(keys[order], axis=0).any(axis=1))
    return np.split(rows[order], changes + 1)


def _first_shape_error(block: Arrays, fields: Mapping[str, Field]) -> tuple[str, Error] | None:
    """The first input whose shape is wrong, by itself or given the inputs before it."""

    def error_in(names: list[str]) -> Error | None:
        try:
            check_inputs({n: fields[n] for n in names}, {n: block[n][0, ...] for n in names})
        except ShapeError as error:
            return error.with_traceback(None)
        return None

    for name, array in block.items():
        if not fields[name].shape.is_compatible_with(array.shape[1:]):
            got = f"shape {Shape(array.shape[1:])}" if array.ndim > 1 else "a single value"
            return name, ShapeError(f"A row of {name!r} has shape {fields[name].shape}; got {got}.")
    names = list(block)
    if error_in(names):
        for count, name in enumerate(names, 1):
            if error := error_in(names[:count]):
                return name, error
    return None


def _gather(chunk: Chunk, names: Sequence[str], field: Field) -> tuple[Array | _Ragged, RowErrors]:
    """One input for all rows. It is an array if its shape is sure to be right."""
    rows, faults = len(chunk.numbers), RowErrors()
    cell = field if len(names) == 1 else Field(field.name, field.dtype, ())
    parts = []
    for name in names:
        try:
            number_format = chunk.number_formats.get(name, _PLAIN_NUMBERS)
            part, errors = _read(chunk.inputs[name], cell, number_format)
        except DTypeError as error:
            raise with_context(f"Column {name!r} cannot feed input {field.name!r}", error) from None
        if isinstance(part, _Ragged) and len(names) > 1:
            several = ShapeError("Expected one value, since the input gathers columns; got a list.")
            lists = np.flatnonzero(part.shapes.prod(axis=1) != 1).tolist()
            errors = dict.fromkeys(lists, several) | errors
            part = np.append(part.values, np.zeros(1, part.values.dtype))[_starts(part)]
        for row, fault in errors.items():
            faults.setdefault(row, (name, fault))
        if isinstance(part, _Ragged):
            return part, faults
        parts.append(part)
    values = parts[0] if len(parts) == 1 else _interleave(parts)
    if field.shape.dims == values.shape[1:]:
        return values, faults
    if field.shape.size == len(names):
        return values.reshape(rows, *field.shape), faults
    return _Ragged(values.ravel(), _same_shape(rows, *values.shape[1:])), faults


def _interleave(columns: list[Array]) -> Array:
    """The columns side by side, copied a strip at a time so that the strip stays in the cache."""
    table = np.empty((len(columns[0]), len(columns)), columns[0].dtype)
    step = max(2048, (1 << 16) // len(columns))
    for start in range(0, len(table), step):
        strip = slice(start, start + step)
        table[strip] = np.stack([column[strip] for column in columns]).T
    return table


def _same_shape(rows: int, *shape: int) -> Array:
    return np.broadcast_to(np.array(shape, np.int64), (rows, len(shape)))


def _starts(ragged: _Ragged) -> Array:
    if ragged.starts is not None:
        return ragged.starts
    return np.arange(len(ragged.shapes)) * math.prod(ragged.shapes[0].tolist())


def _read(
    cells: Cells, field: Field, number_format: NumberFormat
) -> tuple[Array | _Ragged, CellErrors]:
    """One column as tensors of the field's type, or as a vector if it holds single values."""
    if isinstance(cells, (np.ndarray, Coded)):
        return to_values(cells, field.dtype, number_format)
    faults: CellErrors = {}
    if isinstance(cells, pa.FixedShapeTensorArray):
        cells = _nested_tensors(cells)
    elif isinstance(cells, pa.ExtensionArray):
        cells = cells.storage
    if pa.types.is_struct(cells.type) and field.dtype is String and "bytes" in cells.type.names:
        cells = pc.struct_field(cells, "bytes")  # How Hugging Face's data sets store a picture.
    if field.name == MESSAGES and field.dtype is String and _holds_objects(cells.type):
        cells, faults = conversations(cells.to_pylist())
    if is_text(cells.type) and _holds_lists(cells, field):
        cells, faults = parse_lists(cells)
    if pa.types.is_null(cells.type) and field.shape.size != 1:
        cells = pa.nulls(len(cells), pa.list_(pa.null()))
    if not is_list(cells.type):
        values, errors = to_values(cells, field.dtype, number_format)
        return values, errors | faults
    leaves, shapes, starts, uneven = _flatten(cells)
    values, errors = to_values(leaves, field.dtype, NumberFormat())
    ragged = _Ragged(values, shapes, starts)
    if errors:
        owners = np.searchsorted(_starts(ragged), list(errors), "right") - 1
        errors = dict(reversed([*zip(owners.tolist(), errors.values(), strict=True)]))
    if cells.null_count:
        ragged, absent = _fill_absent(ragged, cells, field)
        errors |= absent
    return ragged, errors | uneven | faults


def _holds_objects(kind: pa.DataType) -> bool:
    return is_list(kind) and bool(pa.types.is_struct(kind.value_type))


def _holds_lists(text: pa.Array, field: Field) -> bool:
    if field.shape.size is not None:
        return field.shape.size > 1
    bracketed = pc.any(pc.match_substring_regex(text, r"^\s*\[")).as_py()
    return field.dtype is not String and bool(bracketed)


def _nested_tensors(cells: pa.Array) -> pa.Array:
    order = cells.type.permutation
    if order and order != sorted(order):
        raise DTypeError("Its tensors are stored with permuted axes. Save them in row-major order.")
    width = cells.storage.type.list_size
    leaves = cells.storage.values.slice(cells.offset * width, len(cells) * width)
    outermost, *inner = cells.type.shape or [1]
    for size in reversed(inner):
        leaves = pa.FixedSizeListArray.from_arrays(leaves, size)
    return pa.FixedSizeListArray.from_arrays(leaves, outermost, mask=cells.is_null())


def _flatten(cells: pa.Array) -> tuple[pa.Array, Array, Array | None, CellErrors]:
    """The values of nested lists, each row's shape and start, and the rows that have no shape."""
    rows = len(cells)
    counts, sizes, uneven = np.ones(rows, np.int64), list[Array](), set[int]()
    while is_list(cells.type):
        lengths = cells.value_lengths().fill_null(0).to_numpy().astype(np.int64)
        if sizes:
            owners = np.repeat(np.arange(rows), counts)
            size = np.zeros(rows, np.int64)
            size[owners] = lengths
            uneven.update(owners[size[owners] != lengths].tolist())
            counts = np.bincount(owners, lengths, rows).astype(np.int64)
        else:
            size = counts = lengths
        sizes.append(size)
        cells = cells.flatten()
    regular = not uneven and (counts == counts[0]).all()
    starts = None if regular else np.cumsum(counts) - counts
    error = ShapeError("The nested lists have different lengths; pad them to one length.")
    return cells, np.stack(sizes, axis=1), starts, dict.fromkeys(uneven, error)


def _fill_absent(ragged: _Ragged, cells: pa.Array, field: Field) -> tuple[_Ragged, CellErrors]:
    """Give each null in place of a list the values of as many nulls, if their number is fixed."""
    absent = np.flatnonzero(cells.is_null().to_numpy(zero_copy_only=False))
    size, depth = field.shape.size, ragged.shapes.shape[1]
    filler, errors = to_values(pa.nulls(size or 1), field.dtype, NumberFormat())
    if errors or size is None or depth not in (1, field.shape.rank):
        error = InputError(f"Expected a list of shape {field.shape}, got an empty cell.")
        return ragged, dict.fromkeys(absent.tolist(), error)
    starts, shapes = _starts(ragged).copy(), ragged.shapes.copy()
    starts[absent] = len(ragged.values)
    shapes[absent] = field.shape.dims if field.shape.rank == depth else size
    return _Ragged(np.append(ragged.values, filler), shapes, starts), {}
