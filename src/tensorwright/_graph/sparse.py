"""Outputs that hold only some rows, or some elements, of a dense tensor."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NoReturn

from tensorwright._base.errors import DTypeError, ShapeError
from tensorwright._graph.kinds import CastableT, T
from tensorwright._graph.op import Input, Op
from tensorwright._graph.output import Output, apply, as_operand
from tensorwright._graph.output_like import OutputLike
from tensorwright._primitives.indexing import Scatter
from tensorwright._primitives.movement import Check, Concat, Expand, Range, Reshape, ShapeOf
from tensorwright._primitives.spec import agree
from tensorwright.dtypes import Int32, Int64


class _Partial(OutputLike[T]):
    """What both kinds take from their values."""

    values: Output[T]

    @property
    def dtype(self) -> type[T]:
        """The type of the values."""
        return self.values.dtype

    @property
    def op(self) -> Op:
        """The op that computes the values."""
        return self.values.op

    @property
    def consumers(self) -> tuple[Input, ...]:
        """The edges that read the values so far."""
        return self.values.consumers

    def _require(self, part: str, dtypes: tuple[Any, ...], rank: int | None) -> None:
        output = getattr(self, part)
        where = f"{type(self).__name__}'s {part}"
        if not isinstance(output, Output) or (dtypes and output.dtype not in dtypes):
            wanted = " or ".join(map(repr, dtypes)) or "any type"
            raise DTypeError(f"{where} must be an Output of {wanted}; got {output!r}.")
        if output.rank == 0 or (rank is not None and output.rank not in (rank, None)):
            raise ShapeError(f"{where} must have rank {rank or '1 or more'}; got {output!r}.")


def _dim(output: Output[Any], axis: int) -> Any:
    return None if output.rank is None else output.shape[axis]


@dataclass(frozen=True, eq=False)
class OutputIndexedSlices(_Partial[T]):
    """Some rows of a dense tensor: `values[i]` is row `indices[i]`.

    >>> import tensorwright as tw
    >>> rows = OutputIndexedSlices(tw.constant([2, 0, 2]), tw.constant([1, 5, 3]), tw.constant([4]))
    >>> tw.evaluate(rows.to_output()).tolist()
    [5, 0, 4, 0]
    """

    indices: Output[Int32] | Output[Int64]
    values: Output[T]
    dense_shape: Output[Int32] | Output[Int64] | None = None

    def __post_init__(self) -> None:
        self._require("indices", (Int32, Int64), 1)
        self._require("values", (), None)
        agree([_dim(self.indices, 0), _dim(self.values, 0)], "The numbers of indices and rows")
        if self.dense_shape is not None:
            self._require("dense_shape", (Int32, Int64), 1)
            agree([_dim(self.dense_shape, 0), self.values.rank], "The dense and the values' ranks")

    @property
    def name(self) -> str:
        """`values[indices]`, and the dense shape if there is one."""
        shape = "" if self.dense_shape is None else f"(shape = {self.dense_shape.name})"
        return f"{self.values.name}[{self.indices.name}]{shape}"

    def cast(
        self, dtype: type[CastableT], truncate: bool = False
    ) -> OutputIndexedSlices[CastableT]:
        """The same rows in another type."""
        values = self.values.as_untyped().cast(dtype, truncate)
        return OutputIndexedSlices(self.indices, values, self.dense_shape)

    def to_output(self) -> Output[T]:
        """The dense tensor. Rows with one index add up, and absent rows are zero."""
        if self.dense_shape is None:
            raise ShapeError(f"{self.name} has no dense_shape, so its number of rows is unknown.")
        rows = self.dense_shape.as_untyped().cast(Int64)[:1]
        shape = apply(Concat(0), rows, apply(ShapeOf(), self.values)[1:])
        zeros = apply(Expand(), as_operand(self.values, self.dtype.zero, self.dtype), shape)
        combine = "add" if self.dtype.is_numeric and not self.dtype.is_quantized else "replace"
        return apply(Scatter(combine), zeros, self.values, self.indices)

    def to_output_indexed_slices(self, optimize: bool = True) -> OutputIndexedSlices[T]:
        """These slices."""
        return self


def every_row(x: Output[T], optimize: bool) -> OutputIndexedSlices[T]:
    """A dense output as slices."""
    if not x.rank:
        raise ShapeError(f"Slices need a known rank of 1 or more; got {x!r}.")
    is_known = optimize and x.shape.is_fully_defined
    shape = as_operand(x, list(x.shape), Int64) if is_known else apply(ShapeOf(), x)
    return OutputIndexedSlices(apply(Range(), shape[0]), x, shape)


@dataclass(frozen=True, eq=False)
class SparseOutput(_Partial[T]):
    """Some elements of a dense tensor: `values[i]` stands at position `indices[i, :]`.

    >>> import tensorwright as tw
    >>> sparse = SparseOutput(tw.constant([[0, 1]]), tw.constant([7]), tw.constant([2, 2]))
    >>> tw.evaluate(sparse.to_output()).tolist()
    [[0, 7], [0, 0]]
    """

    indices: Output[Int64]
    values: Output[T]
    dense_shape: Output[Int64]

    def __post_init__(self) -> None:
        self._require("indices", (Int64,), 2)
        self._require("values", (), 1)
        self._require("dense_shape", (Int64,), 1)
        agree([_dim(self.indices, 0), _dim(self.values, 0)], "The numbers of indices and values")
        self._rank()

    def _rank(self) -> Any:
        ranks = [_dim(self.indices, 1), _dim(self.dense_shape, 0)]
        return agree(ranks, "The lengths of an index and of dense_shape")

    @property
    def name(self) -> str:
        """`values[indices]`, and the dense shape."""
        return f"{self.values.name}[{self.indices.name}](shape = {self.dense_shape.name})"

    def cast(self, dtype: type[CastableT], truncate: bool = False) -> SparseOutput[CastableT]:
        """The same elements in another type."""
        values = self.values.as_untyped().cast(dtype, truncate)
        return SparseOutput(self.indices, values, self.dense_shape)

    def to_output(self, default_value: object = None, validate_indices: bool = True) -> Output[T]:
        """The dense tensor, with `default_value` or zero wherever there is no value.

        With `validate_indices`, the run stops unless the indices are sorted and distinct.
        """
        rank = self._rank()
        if not isinstance(rank, int) or not rank:
            raise ShapeError(f"{self.name} needs a known rank of 1 or more. Use set_shape().")
        shape = apply(Reshape(), self.dense_shape, as_operand(self.values, [rank], Int64))
        fill = self.dtype.zero if default_value is None else default_value
        dense = apply(Expand(), as_operand(self.values, fill, self.dtype), shape)
        indices = apply(Check("a sparse index is negative"), self.indices, self.indices < 0)
        indices._refine_shape([None, rank])
        if validate_indices:
            flat = indices[:, 0]
            for axis in range(1, rank):
                flat = flat * shape[axis] + indices[:, axis]
            disorder = Check("sparse indices must be sorted and distinct")
            indices = apply(disorder, indices, flat[1:] <= flat[:-1])
        columns = [indices[:, axis] for axis in range(rank)]
        return apply(Scatter("replace"), dense, self.values, *columns)

    def to_output_indexed_slices(self, optimize: bool = True) -> NoReturn:
        """Raises `DTypeError`: single elements are not rows."""
        raise DTypeError("A SparseOutput holds elements and not rows. Call to_output() first.")
