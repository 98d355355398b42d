"""A model's outputs as columns, whose types follow from the signature alone."""

import json
import math
from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa

from tensorwright._base.errors import Error, ShapeError
from tensorwright._base.shape import Shape
from tensorwright._runtime.batching import Outcome, RowAxis
from tensorwright._tables.blocks import RowErrors
from tensorwright._tables.columns import check_tabular
from tensorwright._tensor import Field, Signature
from tensorwright._tensor.incoming import Array
from tensorwright.dtypes import String

LABELS = b"labels"
"""The key, in a column's metadata, of a classifier's labels as a JSON list."""


class Results:
    """The chosen outputs of a model, as a table."""

    def __init__(self, signature: Signature, axis: RowAxis, outputs: Sequence[str]) -> None:
        self._columns = [ResultColumn(signature.outputs[n], n in axis.outputs) for n in outputs]
        self.schema = pa.schema([column.field for column in self._columns])

    def collect(
        self, block_rows: Sequence[Array], outcomes: Iterable[Outcome], faults: RowErrors
    ) -> tuple[Array, pa.Table]:
        """The positions of the rows that were scored, in order, and their outputs.

        `block_rows` has the positions of each block's rows. Those that failed go into `faults`.
        """
        positions: list[Array] = [np.empty(0, np.int64)]
        parts: list[list[Array]] = []
        for block, start, stop, result in outcomes:
            rows = block_rows[block][start:stop]
            if isinstance(result, Error):
                faults[int(rows[0])] = None, result
            else:
                positions.append(rows)
                parts.append(result)
        scored = np.concatenate(positions)
        columns = [column.build([p[at] for p in parts]) for at, column in enumerate(self._columns)]
        table = pa.Table.from_arrays(columns, schema=self.schema)
        if len(block_rows) < 2:
            return scored, table
        order = np.argsort(scored)
        return scored[order], table.take(order)


class ResultColumn:
    """One output: a value for each row, or lists that are nested as its axes are."""

    def __init__(self, field: Field, has_row_axis: bool) -> None:
        check_tabular(field, " Choose other outputs.")
        self._field = field
        dims = field.shape.dims
        self._shape = Shape(dims[1:] if dims and has_row_axis else dims)
        # A column has one depth, so an output of unknown rank is flattened.
        self._dims = [None] if dims is None else [*self._shape]
        if self._dims == [1] and not field.labels:
            self._dims = []
        self._numpy = _arrow_holds(field)
        kind = pa.string() if field.dtype is String else pa.from_numpy_dtype(self._numpy)
        for dim in reversed(self._dims):
            kind = pa.list_(kind, dim if isinstance(dim, int) and dim else -1)
        labels = {LABELS: json.dumps(field.labels)} if field.labels else None
        self.field = pa.field(field.name, kind, metadata=labels)

    def build(self, parts: Sequence[Array]) -> pa.Array:
        """The column for these runs of rows, each an array with a leading axis of rows."""
        if not parts:
            return pa.array([], self.field.type)
        for shape in {part.shape[1:] for part in parts}:
            self._check(shape)
        flat = np.concatenate([part.ravel() for part in parts]).astype(self._numpy, copy=False)
        strings = self._field.dtype is String
        column = pa.array(flat, pa.binary()).cast(pa.string()) if strings else pa.array(flat)
        if self._shape.dims is None:
            parts = [part.reshape(len(part), math.prod(part.shape[1:])) for part in parts]
        for axis, dim in reversed([*enumerate(self._dims, 1)]):
            if isinstance(dim, int) and dim:
                column = pa.FixedSizeListArray.from_arrays(column, dim)
            else:
                lists = [math.prod(part.shape[:axis]) for part in parts]
                lengths = np.repeat([part.shape[axis] for part in parts], lists)
                offsets = pa.array(np.append(0, np.cumsum(lengths)), pa.int32())
                column = pa.ListArray.from_arrays(offsets, column)
        return column

    def _check(self, shape: tuple[int, ...]) -> None:
        single = not self._dims and math.prod(shape) == 1
        if not (single or self._shape.is_compatible_with(shape)):
            raise ShapeError(
                f"The model declares the output {self._field}, but gave a row of shape "
                f"{Shape(shape)}. Correct the declaration, or choose other outputs."
            )


def _arrow_holds(field: Field) -> np.dtype[np.generic]:
    """The output's type, or one that holds all its values where Arrow lacks it."""
    dtype = field.dtype
    if dtype._kind == "float" and dtype.numpy.itemsize < 4:
        return np.dtype(np.float32)
    return np.dtype(np.int8) if dtype._kind == "int" and dtype.numpy.kind == "V" else dtype.numpy
