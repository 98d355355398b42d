"""The batches that pipelines hand over, as Arrow columns."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from tensorwright._base.errors import DTypeError, InputError


def column_names(batch: Any) -> list[str]:
    """The names in an Arrow table, a data frame or a mapping."""
    if isinstance(batch, pa.Table | pa.RecordBatch):
        return list(batch.schema.names)
    if not (isinstance(batch, Mapping) or hasattr(batch, "columns")):
        raise InputError(
            "Expected an Arrow table, a pandas data frame or a mapping of arrays; "
            f"got a {type(batch).__name__}."
        )
    return [name for name in batch if isinstance(name, str)]


def read_column(batch: Any, name: str) -> pa.Array:
    """One column. Tensors become nested lists, without a copy where they have one shape."""
    try:
        return _to_arrow(batch[name])
    except (pa.ArrowException, OverflowError, TypeError) as error:
        raise DTypeError(f"Column {name!r} does not hold values of one type: {error}") from None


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
