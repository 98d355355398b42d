"""Tables in memory as columns, and results as the same kind of table."""

import functools
import os
import sys
from collections.abc import Callable, Collection, Mapping, Sequence, Sized
from typing import Any

import numpy as np
import pyarrow as pa

from tensorwright._base.errors import DTypeError, InputError
from tensorwright._base.extras import require
from tensorwright._tables.arrow_types import is_text
from tensorwright._tables.chunk import Cells, Coded, as_arrow
from tensorwright._tables.pandas_metadata import range_indexes
from tensorwright._tables.results import Column, to_arrow
from tensorwright._tensor.incoming import Array, advice_for

_PLAIN = frozenset(map(np.dtype, "?bhilqBHILQefd"))


class Frame:
    """A mapping of arrays. Its subclasses hold the other kinds of table."""

    def __init__(self, given: Any, keys: Sequence[Any]) -> None:
        self._given, self.keys = given, keys

    def column(self, position: int) -> Cells:
        """One column. Tensors become nested lists, without a copy where they have one shape."""
        try:
            return _cells(self._stored(position))
        except (pa.ArrowException, OverflowError, TypeError) as error:
            name, first = str(self.keys[position]), next(iter(self._stored(position)), "")
            fix = "" if first is None else advice_for(type(first))
            if fix:
                raise DTypeError(f"Column {name!r} holds {type(first).__name__}s.{fix}") from None
            raise DTypeError(f"Column {name!r} does not hold values of one type: {error}") from None

    def length_of(self, position: int) -> int:
        """The rows in one column."""
        return len(self._stored(position))

    def arrow_column(self, position: int) -> pa.Array:
        """One column, to keep."""
        return as_arrow(self.column(position))

    def _stored(self, position: int) -> Any:
        column = self._given[key := self.keys[position]]
        is_sized = isinstance(column, Sized) and getattr(column, "ndim", 1) > 0
        if isinstance(column, str | bytes) or not is_sized:
            raise InputError(
                f"Expected a column for {key!r}, got the single value {column!r:.60}. "
                "For one row, pass a list of one dict."
            )
        return column

    def like(self, kept: Mapping[str, int], results: Mapping[str, Column]) -> Any:
        """The kept columns, by new name and position, and then `results`, as this kind of table."""
        own = {name: self._stored(position) for name, position in kept.items()}
        return own | {name: _to_numpy(cells) for name, cells in results.items()}


class _PandasFrame(Frame):
    """It uses private methods, since a `Series` a column would cost more than scoring a row."""

    def __init__(self, given: Any, wanted: Collection[str]) -> None:
        for name in wanted:
            if name in given.index.names and name not in given.columns:
                given = given.assign(**{name: given.index.get_level_values(name)})
        super().__init__(given, given.columns.tolist())

    def _stored(self, position: int) -> Any:
        return self._given._get_column_array(position)

    def like(self, kept: Mapping[str, int], results: Mapping[str, Column]) -> Any:
        pandas, (names, text) = sys.modules["pandas"], _pandas_layout(*kept, *results)
        arrays = [self._stored(position).copy() for position in kept.values()]
        for column in results.values():
            if not (isinstance(column, np.ndarray) and column.ndim == 1):
                cells = to_arrow(column)
                if is_text(cells.type) and hasattr(text, "__from_arrow__"):
                    arrays.append(text.__from_arrow__(cells))
                else:
                    arrays.append(cells.to_numpy(zero_copy_only=False, writable=True))
            else:
                arrays.append(column)
        index = self._given.index.view()
        return pandas.DataFrame._from_arrays(arrays, names.view(), index, verify_integrity=False)


@functools.lru_cache(64)
def _pandas_layout(*names: str) -> tuple[Any, Any]:
    """An index of these names, and the type that this release of pandas gives to text."""
    index = sys.modules["pandas"].Index(names)
    return index, index.dtype


class RecordFrame(Frame):
    """A list of dicts. It has only the columns to keep, since records are bound one by one."""

    def like(self, kept: Mapping[str, int], results: Mapping[str, Column]) -> Any:
        columns = {name: self._stored(position) for name, position in kept.items()}
        for name, cells in results.items():
            columns[name] = cells.tolist()
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


class _ArrowFrame(Frame):
    """Anything with Arrow's interface, such as a frame of Polars."""

    def __init__(self, given: Any, wanted: Collection[str]) -> None:
        table = given if isinstance(given, pa.Table) else pa.table(given)
        for name, index in range_indexes(table.schema).items() if wanted else ():
            if name in wanted and len(index) == len(table):
                table = table.append_column(name, pa.array(index, pa.int64()))
        self._table = table
        super().__init__(given, table.schema.names)

    def _stored(self, position: int) -> Any:
        return self._table.column(position)

    def like(self, kept: Mapping[str, int], results: Mapping[str, Column]) -> Any:
        given, scores = self._given, {name: to_arrow(x) for name, x in results.items()}
        if not isinstance(given, pa.Table | pa.RecordBatch):
            narwhals = require("narwhals", "batch")
            frame = narwhals.from_native(given, eager_only=True, pass_through=True)
            if frame is not given:
                added = narwhals.from_arrow(pa.table(scores), backend=frame.implementation)
                own = [frame.get_column(self.keys[at]).alias(name) for name, at in kept.items()]
                return frame.select(*own, *added.iter_columns()).to_native()
        if isinstance(given, pa.RecordBatch):
            return pa.record_batch({x: self.arrow_column(at) for x, at in kept.items()} | scores)
        return pa.table({name: self._stored(at) for name, at in kept.items()} | scores)


def frame_of(
    given: Any, kept: Collection[str], matrix_names: Callable[[int], Sequence[str]]
) -> Frame:
    """An index counts as a column if its name is among those to be `kept`.

    `matrix_names` names the columns of a matrix of some width, or gives one name for it all.
    """
    if isinstance(given, getattr(sys.modules.get("pandas"), "DataFrame", ())):
        return _PandasFrame(given, kept)
    if isinstance(given, np.ndarray) and given.ndim:
        is_masked = hasattr(given, "mask")  # Its masked cells are empty.
        given = _matrix_columns(given if is_masked else np.asarray(given), matrix_names)
    if isinstance(given, Mapping):
        return Frame(given, list(given))
    if hasattr(given, "__arrow_c_stream__") and not hasattr(given, "to_frame"):
        return _ArrowFrame(given, kept)
    fixes = {
        " Call its collect() first.": hasattr(given, "collect"),
        " Pass column.to_frame(), or [dict(row)].": hasattr(given, "to_frame"),
        " To score a file, use tw.batch.run.": isinstance(given, str | os.PathLike),
        " Name the column that it is, as in {'text': values}.": isinstance(given, list),
    }
    fix = next((text for text, applies in fixes.items() if applies), "")
    raise InputError(
        "Expected a data frame, an Arrow table, a NumPy matrix, a mapping of arrays or a list of "
        f"dicts; got a {type(given).__name__}.{fix}"
    )


def _matrix_columns(matrix: Array, name: Callable[[int], Sequence[str]]) -> dict[str, Array]:
    if matrix.dtype.names:
        return {field: matrix[field] for field in matrix.dtype.names}
    names = name(matrix.shape[1] if matrix.ndim > 1 else 1)
    if len(names) == 1:
        return {names[0]: matrix}
    return {column: matrix[:, position] for position, column in enumerate(names)}


def _to_numpy(column: Column) -> Array:
    if isinstance(column, np.ndarray):
        return column
    shape = [len(column)]
    while pa.types.is_fixed_size_list(column.type):
        shape.append(column.type.list_size)
        column = column.flatten()
    array: Array = column.to_numpy(zero_copy_only=False)
    return array.reshape(shape)


def _cells(column: Any) -> Cells:
    if type(column) is np.ndarray and column.ndim == 1 and column.dtype in _PLAIN:
        return column
    if type(column).__name__ == "Categorical":
        return Coded(column.codes, _cells(column.categories._values))
    return _to_arrow(column)


def _to_arrow(column: Any) -> pa.Array:
    if isinstance(column, pa.ChunkedArray):
        column = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    if isinstance(column, pa.Array):
        # Ray's tensor columns keep their shapes in their type, and give them only to NumPy.
        is_ray_tensor = getattr(column.type, "extension_name", "").startswith("ray.data.arrow_")
        return _to_arrow(column.to_numpy(zero_copy_only=False)) if is_ray_tensor else column
    kind = type(getattr(column, "dtype", None)).__name__
    if kind == "TensorDtype":
        column = column.to_numpy()
    elif kind == "StringDtype":
        return _to_arrow(pa.array(column))
    if isinstance(column, np.ndarray) and column.ndim > 1:
        return pa.FixedSizeListArray.from_arrays(
            _to_arrow(column.reshape(len(column) * column.shape[1], *column.shape[2:])),
            column.shape[1],
        )
    first = next(iter(column), None)
    if isinstance(first, np.ndarray) and first.ndim > 1:
        offsets = np.cumsum([0, *map(len, column)])
        rows = [row for tensor in column for row in tensor]
        return pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), _to_arrow(rows))
    # pandas marks a missing string with NaN.
    return _to_arrow(pa.array(column, from_pandas=True))
