"""Data frames and pipelines' batches as Arrow columns, and results as the same kind of frame."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from tensorwright._base.errors import DTypeError, InputError
from tensorwright._base.extras import require


class Frame:
    """An Arrow table, a data frame, a mapping of arrays, or anything with Arrow's interface."""

    def __init__(self, given: Any) -> None:
        self._given = self._columns = given
        # pandas has that interface too, but would convert every column, and fail on Ray's tensors.
        if not (isinstance(given, Mapping) or hasattr(given, "iloc")):
            if not hasattr(given, "__arrow_c_stream__"):
                fix = " Call its collect() first." if hasattr(given, "collect") else ""
                raise InputError(
                    "Expected an Arrow table, a data frame or a mapping of arrays; "
                    f"got a {type(given).__name__}.{fix}"
                )
            self._columns = given if isinstance(given, pa.Table) else pa.table(given)
        is_arrow = isinstance(self._columns, pa.Table)
        self._keys = self._columns.schema.names if is_arrow else list(given)
        self.names = list(map(str, self._keys))

    def column(self, position: int) -> pa.Array:
        """One column. Tensors become nested lists, without a copy where they have one shape."""
        try:
            return _to_arrow(self._columns[self._keys[position]])
        except (pa.ArrowException, OverflowError, TypeError) as error:
            name = self.names[position]
            raise DTypeError(f"Column {name!r} does not hold values of one type: {error}") from None

    def like(self, kept: Mapping[str, int], results: pa.Table) -> Any:
        """The kept columns, by new name and position, and then `results`, as this kind of frame."""
        given, keys = self._given, {name: self._keys[at] for name, at in kept.items()}
        if isinstance(given, Mapping):
            arrays = map(_to_numpy, results.columns)
            own = {name: given[key] for name, key in keys.items()}
            return own | dict(zip(results.column_names, arrays, strict=True))
        narwhals = require("narwhals", "batch")
        frame = narwhals.from_native(given, eager_only=True, pass_through=True)
        if frame is given or isinstance(given, pa.Table):
            for position, (name, key) in enumerate(keys.items()):
                results = results.add_column(position, name, self._columns[key])
            return (
                pa.record_batch([x.combine_chunks() for x in results.columns], results.schema)
                if isinstance(given, pa.RecordBatch)
                else results
            )
        scores = narwhals.from_arrow(results, backend=frame.implementation)
        series = [frame.get_column(key).alias(name) for name, key in keys.items()]
        native = frame.select(*series, *scores.iter_columns()).to_native()
        if (index := narwhals.maybe_get_index(frame)) is not None:
            native.index = index
        return native


def _to_numpy(column: pa.ChunkedArray) -> Any:
    cells, shape = column.combine_chunks(), [len(column)]
    while pa.types.is_fixed_size_list(cells.type):
        shape.append(cells.type.list_size)
        cells = cells.flatten()
    return cells.to_numpy(zero_copy_only=False).reshape(shape)


def _to_arrow(column: Any) -> pa.Array:
    if isinstance(column, pa.ChunkedArray):
        column = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    if isinstance(column, pa.Array):
        # Ray's tensor columns keep their shapes in their type, and give them only to NumPy.
        is_ray_tensor = getattr(column.type, "extension_name", "").startswith("ray.data.arrow_")
        return _to_arrow(column.to_numpy(zero_copy_only=False)) if is_ray_tensor else column
    if type(getattr(column, "dtype", None)).__name__ == "TensorDtype":
        column = column.to_numpy()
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
    return _to_arrow(pa.array(column))
