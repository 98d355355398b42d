"""A model's outputs as columns, whose types follow from the signature alone."""

import json
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeAlias

import numpy as np
import pyarrow as pa

from tensorwright._base.errors import Error, ShapeError
from tensorwright._base.shape import Dim, Shape
from tensorwright._model import Model
from tensorwright._runtime.batching import Outcome, RowAxis
from tensorwright._tables.blocks import RowErrors
from tensorwright._tables.columns import check_tabular
from tensorwright._tables.facts import classes_of
from tensorwright._tensor import Field, Signature
from tensorwright._tensor.incoming import Array
from tensorwright.dtypes import String

LABELS = b"labels"
"""The key, in a column's metadata, of the names along its last axis, as a JSON list."""
CLASSES = b"classes"
"""Likewise for the axis before that, in the contributions to each class."""

Column: TypeAlias = "pa.Array | Array"
"""One output for many rows. Numbers of one shape stay in NumPy, with an axis for the rows."""


class Results:
    """The chosen outputs of a model, as a table."""

    def __init__(
        self, signature: Signature, axis: RowAxis, outputs: Sequence[str], model: Model | None
    ) -> None:
        """A function has no `model`."""
        self._columns = [ResultColumn(signature, name, axis, model) for name in outputs]
        self.schema = pa.schema([column.field for column in self._columns])
        self.needed = [*dict.fromkeys([*outputs, *(x.count for x in self._columns if x.count)])]
        """The outputs to compute, which include the lengths of lists."""

    def table(self, columns: Sequence[Column]) -> pa.Table:
        """The columns that `columns` gave."""
        return pa.Table.from_arrays([*map(to_arrow, columns)], schema=self.schema)

    def columns(
        self, block_rows: Sequence[Array], outcomes: Iterable[Outcome], faults: RowErrors
    ) -> tuple[Array, list[Column]]:
        """The positions of the rows that were scored, in order, and their outputs.

        `block_rows` has the positions of each block's rows. Those that failed go into `faults`.
        """
        positions: list[Array] = [np.empty(0, np.int64)]
        parts: dict[str, list[Array]] = {name: [] for name in self.needed}
        for block, start, stop, result in outcomes:
            rows = block_rows[block][start:stop]
            if isinstance(result, Error):
                faults[int(rows[0])] = None, result
            else:
                positions.append(rows)
                for own, array in zip(parts.values(), result, strict=True):
                    own.append(array)
        scored = np.concatenate(positions)
        columns = [column.build(parts) for column in self._columns]
        if len(block_rows) < 2:
            return scored, columns
        order = np.argsort(scored)
        return scored[order], [
            x[order] if isinstance(x, np.ndarray) else x.take(order) for x in columns
        ]


class ResultColumn:
    """One output: a value for each row, or lists that are nested as its axes are."""

    def __init__(self, signature: Signature, name: str, axis: RowAxis, model: Model | None) -> None:
        self._field = field = signature.outputs[name]
        check_tabular(field, " Choose other outputs.")
        dims = field.shape.dims
        self._shape = Shape(dims[1:] if dims and name in axis.outputs else dims)
        self.count = field.count if axis.outputs.issuperset([name, field.count]) else None
        # A column has one depth, so an output of unknown rank is flattened.
        self._dims = [None] if dims is None else [*self._shape]
        if self.count:
            self._dims[0] = None
        if self._dims == [1] and not field.labels:
            self._dims = []
        self._numpy = _arrow_holds(field)
        sizes = [dim for dim in self._dims if isinstance(dim, int) and dim]
        self._dense = sizes if sizes == self._dims and field.dtype is not String else None
        kind = pa.string() if field.dtype is String else pa.from_numpy_dtype(self._numpy)
        for dim in reversed(self._dims):
            kind = pa.list_(kind, dim if isinstance(dim, int) and dim else -1)
        names = {LABELS: classes_of(model, field), CLASSES: _classes_explained(signature, field)}
        metadata = {key: json.dumps([*labels]) for key, labels in names.items() if labels}
        self.field = pa.field(name, kind, metadata=metadata or None)

    def build(self, outputs: Mapping[str, Sequence[Array]]) -> Column:
        """The column for some runs of rows. Each output has an array for each run."""
        parts = outputs[self._field.name]
        for shape in {part.shape[1:] for part in parts}:
            self._check(shape)
        if self._dense is not None:
            flat = np.concatenate([part.ravel() for part in parts] or [np.empty(0)])
            return flat.astype(self._numpy, copy=False).reshape(-1, *self._dense)
        if not parts:
            return pa.array([], self.field.type)
        if self._shape.dims is None:
            parts = [part.reshape(len(part), math.prod(part.shape[1:])) for part in parts]
        if not self.count:
            return self._nested(parts, self._dims)
        counts = [count.ravel() for count in outputs[self.count]]
        items = [self._items(part, count) for part, count in zip(parts, counts, strict=True)]
        return _lists(np.concatenate(counts), self._nested(items, self._dims[1:]))

    def _items(self, part: Array, counts: Array) -> Array:
        """The items of all the rows' lists, without their padding."""
        if len(counts) != len(part) or ((counts < 0) | (counts > part.shape[1])).any():
            raise ShapeError(
                f"Output {self.count!r} should give each row's length in {self._field.name!r}, "
                f"from 0 to {part.shape[1]}; got {counts[:8].tolist()}."
            )
        items: Array = part[np.arange(part.shape[1]) < counts[:, None]]
        return items

    def _nested(self, parts: Sequence[Array], dims: Sequence[Dim]) -> pa.Array:
        flat = np.concatenate([part.ravel() for part in parts]).astype(self._numpy, copy=False)
        column = pa.array(flat, pa.string() if self._field.dtype is String else None)
        for axis, dim in reversed([*enumerate(dims, 1)]):
            if isinstance(dim, int) and dim:
                column = pa.FixedSizeListArray.from_arrays(column, dim)
            else:
                lists = [math.prod(part.shape[:axis]) for part in parts]
                column = _lists(np.repeat([part.shape[axis] for part in parts], lists), column)
        return column

    def _check(self, shape: tuple[int, ...]) -> None:
        single = not self._dims and math.prod(shape) == 1
        if not (single or shape == self._shape.dims or self._shape.is_compatible_with(shape)):
            raise ShapeError(
                f"The model declares the output {self._field}, but gave a row of shape "
                f"{Shape(shape)}. Correct the declaration, or choose other outputs."
            )


def to_arrow(column: Column) -> pa.Array:
    """The axes after the first become lists."""
    if not isinstance(column, np.ndarray):
        return column
    cells = pa.array(column.ravel())
    for size in reversed(column.shape[1:]):
        cells = pa.FixedSizeListArray.from_arrays(cells, size)
    return cells


def _lists(lengths: Array, items: pa.Array) -> pa.Array:
    return pa.ListArray.from_arrays(pa.array(np.append(0, np.cumsum(lengths)), pa.int32()), items)


def _classes_explained(signature: Signature, field: Field) -> Sequence[object] | None:
    """The classifier's classes, if `field` has contributions to each of them."""
    scores = signature.outputs.get("probabilities")
    classes = scores.labels if scores and field.labels and field.shape.rank == 3 else None
    return classes if classes and field.shape[1] == len(classes) else None


def _arrow_holds(field: Field) -> np.dtype[np.generic]:
    """The output's type, or one that holds all its values where Arrow lacks it."""
    dtype = field.dtype
    if dtype._kind == "float" and dtype.numpy.itemsize < 4:
        return np.dtype(np.float32)
    return np.dtype(np.int8) if dtype._kind == "int" and dtype.numpy.kind == "V" else dtype.numpy
