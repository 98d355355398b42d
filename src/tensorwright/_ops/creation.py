"""Functions that make outputs: inputs, constants, filled tensors and ranges."""

# An int is also a float to mypy, which finds overlaps; the first overload that fits is right.
# mypy: disable-error-code="overload-overlap"

from __future__ import annotations

import re
from typing import Any, Literal, overload

from tensorwright._base.errors import DTypeError, InputError
from tensorwright._base.shape import Shape, ShapeLike
from tensorwright._graph.graph import graph_for
from tensorwright._graph.kinds import (
    CastableT,
    ComplexData,
    ElementT,
    FloatData,
    FloatT,
    IntData,
    IntegerT,
    RealT,
    T,
    TextData,
    TruthT,
)
from tensorwright._graph.output import (
    Output,
    apply,
    as_operands,
    build,
    constant_of,
    note_dim_names,
)
from tensorwright._graph.scopes import checked_name
from tensorwright._ops.arguments import (
    Size,
    Sizes,
    arguments_of,
    as_output,
    dims_of,
    length,
    not_negative,
    of_rank,
    size_of,
    sizes_of,
)
from tensorwright._ops.unary import ceil
from tensorwright._primitives.elementwise import Where
from tensorwright._primitives.movement import Expand, Range, ShapeOf
from tensorwright._primitives.primitive import Placeholder
from tensorwright._primitives.spec import FLOATS, INTEGERS, REALS, TRUTHS, Spec, axis_of, one_of
from tensorwright._tensor import Field, Tensor
from tensorwright.dtypes import (
    Boolean,
    Complex64,
    DataType,
    Float32,
    Float64,
    Int64,
    Map,
    Resource,
    String,
    Variant,
)
from tensorwright.dtypes._lookup import dtype as find_dtype


def placeholder(dtype: type[T], shape: ShapeLike = None, name: str | None = None) -> Output[T]:
    """An input of the graph. Dimensions are sizes, names or `None`; no shape allows any rank.

    >>> placeholder(Float32, ["batch", 3], "x")
    <Output x:0 float32[batch, 3]>
    """
    return placeholder_for(Field(name or "", dtype, shape))


def placeholder_for(field: Field) -> Output[Any]:
    """An input as `field` describes it. Its name may be any text, which an op's may not."""
    if field.dtype is Map:
        raise DTypeError("ONNX has no nested tensors, so a graph cannot take a Map.")
    if graph_for([])._role == "body":
        raise InputError("A cond or a while_loop takes no inputs; make the placeholder outside it.")
    is_scalar = field.dtype in (Resource, Variant)
    dims = (Shape([]).merge(field.shape) if is_scalar else field.shape).dims
    spec = Spec(field.dtype, dims, container=field._container)
    op_name = re.sub(r"[^A-Za-z0-9_.\-/]", "_", field.name).lstrip("_-/")
    [output] = build(Placeholder(spec, field.name or None), name=op_name)
    note_dim_names(output.graph, spec)
    return output


@overload
def constant(
    data: object, dtype: type[CastableT], name: str | None = None
) -> Output[CastableT]: ...
@overload
def constant(data: Tensor[T], dtype: None = None, name: str | None = None) -> Output[T]: ...
@overload
def constant(data: object, dtype: None = None, name: str | None = None) -> Output[Any]: ...
def constant(
    data: object, dtype: type[DataType] | None = None, name: str | None = None
) -> Output[Any]:
    """A copy of host data, converted as `tw.tensor` does. Any graph can use it."""
    return build(constant_of(data, dtype), name=None if name is None else checked_name(name))[0]


def shape(x: Output[T], /) -> Output[Int64]:
    """The run-time shape, as a vector. Its elements keep their dimensions' names as sizes."""
    return apply(ShapeOf(), *as_operands("shape", [x]))


@overload
def full(
    shape: Sizes, fill_value: Output[ElementT] | Tensor[ElementT], *, dtype: None = None
) -> Output[ElementT]: ...
@overload
def full(
    shape: Sizes, fill_value: ComplexData | TextData, *, dtype: type[ElementT]
) -> Output[ElementT]: ...
@overload
def full(shape: Sizes, fill_value: bool, *, dtype: None = None) -> Output[Boolean]: ...
@overload
def full(shape: Sizes, fill_value: int, *, dtype: None = None) -> Output[Int64]: ...
@overload
def full(shape: Sizes, fill_value: float, *, dtype: None = None) -> Output[Float32]: ...
@overload
def full(shape: Sizes, fill_value: complex, *, dtype: None = None) -> Output[Complex64]: ...
@overload
def full(shape: Sizes, fill_value: str | bytes, *, dtype: None = None) -> Output[String]: ...
def full(shape: Sizes, fill_value: object, *, dtype: type[DataType] | None = None) -> Output[Any]:
    """A tensor of `shape` whose every element is the scalar `fill_value`."""
    fill = as_output(fill_value, dtype)
    with arguments_of("full", fill):
        of_rank(fill.expect(dtype or fill.dtype), 0, "fill_value")
        return apply(Expand(), fill, sizes_of(shape))


@overload
def zeros(shape: Sizes, *, dtype: None = None) -> Output[Float32]: ...
@overload
def zeros(shape: Sizes, *, dtype: type[ElementT]) -> Output[ElementT]: ...
def zeros(shape: Sizes, *, dtype: type[Any] | None = None) -> Output[Any]:
    """A tensor of zeros, `False` or empty strings. The default type is `Float32`."""
    dtype = find_dtype(dtype or Float32)
    return full(shape, as_output(dtype.zero, dtype))


@overload
def ones(shape: Sizes, *, dtype: None = None) -> Output[Float32]: ...
@overload
def ones(shape: Sizes, *, dtype: type[TruthT]) -> Output[TruthT]: ...
def ones(shape: Sizes, *, dtype: type[Any] | None = None) -> Output[Any]:
    """A tensor of ones. The default type is `Float32`."""
    dtype = find_dtype(dtype or Float32)
    return full(shape, as_output(dtype.one, dtype))


@overload
def full_like(
    x: Output[ElementT], /, fill_value: Output[ElementT] | IntData, *, dtype: None = None
) -> Output[ElementT]: ...
@overload
def full_like(
    x: Output[FloatT], /, fill_value: FloatData, *, dtype: None = None
) -> Output[FloatT]: ...
@overload
def full_like(
    x: Output[String], /, fill_value: TextData, *, dtype: None = None
) -> Output[String]: ...
@overload
def full_like(
    x: Output[T], /, fill_value: ComplexData | TextData, *, dtype: type[ElementT]
) -> Output[ElementT]: ...
def full_like(x: Output[Any], /, fill_value: Any, *, dtype: type[Any] | None = None) -> Output[Any]:
    """`full` with the shape of `x`, and by default its type."""
    return full(shape(x), fill_value, dtype=dtype or x.dtype)


@overload
def zeros_like(x: Output[ElementT], /, *, dtype: None = None) -> Output[ElementT]: ...
@overload
def zeros_like(x: Output[T], /, *, dtype: type[ElementT]) -> Output[ElementT]: ...
def zeros_like(x: Output[Any], /, *, dtype: type[Any] | None = None) -> Output[Any]:
    """`zeros` with the shape of `x`, and by default its type."""
    return zeros(shape(x), dtype=dtype or x.dtype)


@overload
def ones_like(x: Output[TruthT], /, *, dtype: None = None) -> Output[TruthT]: ...
@overload
def ones_like(x: Output[T], /, *, dtype: type[TruthT]) -> Output[TruthT]: ...
def ones_like(x: Output[Any], /, *, dtype: type[Any] | None = None) -> Output[Any]:
    """`ones` with the shape of `x`, and by default its type."""
    return ones(shape(x), dtype=dtype or x.dtype)


@overload
def arange(
    start: Size, /, stop: Size | None = None, step: Size = 1, *, dtype: None = None
) -> Output[Int64]: ...
@overload
def arange(
    start: Size, /, stop: Size | None = None, step: Size = 1, *, dtype: type[RealT]
) -> Output[RealT]: ...
@overload
def arange(
    start: float, /, stop: float | None = None, step: float = 1, *, dtype: None = None
) -> Output[Float32]: ...
@overload
def arange(
    start: float, /, stop: float | None = None, step: float = 1, *, dtype: type[FloatT]
) -> Output[FloatT]: ...
def arange(
    start: Any, /, stop: Any = None, step: Any = 1, *, dtype: type[Any] | None = None
) -> Output[Any]:
    """The values from `start` up to but not including `stop`; from 0 if only one is given."""
    start, stop = (0, start) if stop is None else (start, stop)
    if not isinstance(step, Output) and step == 0:
        raise InputError("arange's step cannot be 0.")
    if not all(isinstance(n, Output) or hasattr(n, "__index__") for n in (start, stop, step)):
        first, end, stride = (as_output(n, Float64) for n in (start, stop, step))
        values = (
            first + apply(Range(), ceil((end - first) / stride).cast(Int64)).to_float64() * stride
        )
        return values.cast(FLOATS.check(Spec(find_dtype(dtype or Float32), None)))
    dtype = REALS.check(Spec(find_dtype(dtype or Int64), None))
    first, end, stride = (size_of(n, "arange's argument") for n in (start, stop, step))
    if first._spec.sizes == (0,) and stride._spec.sizes == (1,):
        values = apply(Range(), end)
    else:
        values = first + apply(Range(), -((first - end) // stride)) * stride
    if dtype.is_integer and not any(isinstance(n, Output) for n in (start, stop, step)):
        steps = range(start, stop, step)
        constant_of([*steps[:1], *steps[-1:]], dtype)  # Refuses ends that the type cannot hold.
    return values.cast(dtype)


@overload
def linspace(
    start: Output[FloatT],
    stop: Output[FloatT] | float,
    /,
    num: Size,
    *,
    dtype: None = None,
    endpoint: bool = True,
) -> Output[FloatT]: ...
@overload
def linspace(
    start: float, stop: Output[FloatT], /, num: Size, *, dtype: None = None, endpoint: bool = True
) -> Output[FloatT]: ...
@overload
def linspace(
    start: float, stop: float, /, num: Size, *, dtype: None = None, endpoint: bool = True
) -> Output[Float32]: ...
@overload
def linspace(
    start: float, stop: float, /, num: Size, *, dtype: type[FloatT], endpoint: bool = True
) -> Output[FloatT]: ...
def linspace(
    start: Any, stop: Any, /, num: Size, *, dtype: type[Any] | None = None, endpoint: bool = True
) -> Output[Any]:
    """`num` evenly spaced floats from `start` to `stop`, which `endpoint` includes."""
    given = [end._spec for end in (start, stop) if isinstance(end, Output)]
    dtype = FLOATS.check(*given or [Spec(find_dtype(dtype or Float32), None)])
    first, last = (as_output(end, Float64).cast(Float64) for end in (start, stop))
    position = apply(Range(), not_negative(size_of(num, "num"), "num")).cast(Float64)
    steps = (size_of(num, "num") - int(endpoint)).cast(Float64)
    values = position * ((last - first) / (steps + (steps == 0).cast(Float64))) + first
    spaced: Output[Any] = apply(Where(), (position == steps) & (steps > 0), last, values).cast(
        dtype
    )
    return spaced


@overload
def eye(
    n_rows: Size, n_cols: Size | None = None, /, *, k: int = 0, dtype: None = None
) -> Output[Float32]: ...
@overload
def eye(
    n_rows: Size, n_cols: Size | None = None, /, *, k: int = 0, dtype: type[TruthT]
) -> Output[TruthT]: ...
def eye(
    n_rows: Size, n_cols: Size | None = None, /, *, k: int = 0, dtype: type[Any] | None = None
) -> Output[Any]:
    """A matrix with ones on diagonal `k`, where 0 is the main one and those above are positive."""
    rows, columns = (
        not_negative(size_of(n, "a size"), "a size")
        for n in (n_rows, n_rows if n_cols is None else n_cols)
    )
    return _indicator(arange(rows)[:, None] + k == arange(columns), dtype)


@overload
def one_hot(
    indices: Output[IntegerT], /, depth: Size, *, dtype: None = None
) -> Output[Float32]: ...
@overload
def one_hot(
    indices: Output[IntegerT], /, depth: Size, *, dtype: type[TruthT]
) -> Output[TruthT]: ...
def one_hot(indices: Output[Any], /, depth: Size, *, dtype: type[Any] | None = None) -> Output[Any]:
    """A new last axis of `depth` that is one at each index. An index outside it gives all zeros."""
    with arguments_of("one_hot", indices, accepts=INTEGERS):
        positions = arange(not_negative(size_of(depth, "depth"), "depth"))
        return _indicator(indices.cast(Int64)[..., None] == positions, dtype)


def _indicator(mask: Output[Boolean], dtype: type[Any] | None) -> Output[Any]:
    dtype = TRUTHS.check(Spec(find_dtype(dtype or Float32), None))
    indicator: Output[Any] = mask.as_untyped().cast(dtype)
    return indicator


def tril(x: Output[ElementT], /, *, k: int = 0) -> Output[ElementT]:
    """Each matrix with the elements above diagonal `k` set to zero."""
    with arguments_of("tril", x):
        return apply(Where(), _diagonals(x) > k, as_output(x.dtype.zero, x.dtype), x)


def triu(x: Output[ElementT], /, *, k: int = 0) -> Output[ElementT]:
    """Each matrix with the elements below diagonal `k` set to zero."""
    with arguments_of("triu", x):
        return apply(Where(), _diagonals(x) < k, as_output(x.dtype.zero, x.dtype), x)


def _diagonals(x: Output[Any]) -> Output[Int64]:
    rows = length(x, axis_of(-2, dims_of(x)))
    return arange(length(x, -1)) - arange(rows)[:, None]


def meshgrid(
    *arrays: Output[ElementT], indexing: Literal["xy", "ij"] = "xy"
) -> tuple[Output[ElementT], ...]:
    """Coordinate grids from vectors. `"xy"` swaps the first two axes, and `"ij"` does not."""
    with arguments_of("meshgrid", *arrays):
        one_of(indexing, "indexing", "xy", "ij")
        axes = list(range(len(arrays)))
        if indexing == "xy":
            axes[:2] = axes[1::-1]
        for vector in arrays:
            of_rank(vector, 1, "each operand")
        grid = sizes_of([length(arrays[axis], 0) for axis in axes])
        columns = (
            x[(..., *[None] * (len(axes) - 1 - at))] for x, at in zip(arrays, axes, strict=True)
        )
        return tuple(apply(Expand(), column, grid) for column in columns)
