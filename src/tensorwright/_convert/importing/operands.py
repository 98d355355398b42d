"""Reading a rule's operands, and a few ops that many rules share."""

from collections.abc import Sequence
from typing import Any

from tensorwright._convert.importing.node import Unsupported, Value
from tensorwright._graph.output import apply
from tensorwright._ops.arguments import as_output, dims_of, length
from tensorwright._ops.manipulation import along, permute_dims, reshape
from tensorwright._primitives.reductions import Reduce
from tensorwright._primitives.sizes import Dim
from tensorwright.dtypes import BFloat16, DataType, Float16, Float32, Int64
from tensorwright.dtypes._lookup import BY_ONNX_TYPE


def fixed(x: Value, what: str) -> Any:
    """A constant operand as a Python number or list."""
    if x._spec.value is None:
        raise Unsupported(f"only a run knows its {what}")
    return x._spec.value.tolist()


def fixed_size(x: Value, axis: int, what: str) -> int:
    """The size of an axis, which must be a number."""
    if not isinstance(dim := dims_of(x)[axis], int):
        raise Unsupported(f"only a run knows its {what}")
    return dim


def rank(x: Value) -> int:
    return len(dims_of(x))


def size(x: Value, axis: int) -> Value:
    """The size of an axis: a Python integer where it is one, and otherwise a scalar output."""
    dim = dims_of(x)[axis]
    return dim if isinstance(dim, int) else length(x, axis)


def sizes(x: Value) -> list[Value]:
    """`size` of every axis."""
    return [size(x, axis) for axis in range(rank(x))]


def elements(vector: Value) -> list[Value]:
    """A vector of integers as Python integers where they are known, and otherwise as scalars."""
    vector = reshape(vector, [-1]) if vector.rank == 0 else vector
    if (known := vector._spec.sizes) is None:
        raise Unsupported("the length of one of its vectors is not known")
    vector = vector.cast(Int64)
    return [item if isinstance(item, int) else vector[at] for at, item in enumerate(known)]


def dim_of(number: Value) -> Dim:
    """What is known of a Python integer or an integer scalar."""
    return number if isinstance(number, int) else (number._spec.sizes or [None])[0]


def integer(number: Value) -> Value:
    """A Python integer or a scalar, as an output."""
    return as_output(number, Int64)


def scalar(x: Value) -> Value:
    """The one element of `x`. Exporters often write a scalar as a vector."""
    return x if x.rank == 0 else reshape(x, [])


def onnx_dtype(number: int) -> type[DataType]:
    if number not in BY_ONNX_TYPE:
        raise Unsupported(f"it has the unknown type {number}")
    return BY_ONNX_TYPE[number]


def widened(x: Value) -> Value:
    """16-bit floats as float32, for a rule of many steps."""
    return x.cast(Float32) if x is not None and x.dtype in (Float16, BFloat16) else x


def reduce(kind: str, x: Value, axes: Sequence[int] | None, keepdims: bool = True) -> Value:
    """A reduction that keeps its operand's type, as ONNX's do."""
    return apply(Reduce(kind, None if axes is None else tuple(axes), bool(keepdims)), x)


def cut(x: Value, axis: int, start: Value, stop: Value, step: int = 1) -> Value:
    """`x[start:stop:step]` along one axis."""
    return along(x, axis, slice(start, stop, step))


def on_axis(vector: Value, axis: int, total_rank: int) -> Value:
    """A vector that broadcasts along `axis` of a tensor of this rank."""
    return vector[(..., *[None] * (total_rank - 1 - axis % total_rank))]


def transposed(x: Value, *axes: int) -> Value:
    return permute_dims(x, axes)
