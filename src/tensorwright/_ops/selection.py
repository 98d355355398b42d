"""Functions that choose elements, and that put them back."""

# An int is also a float to mypy, which finds overlaps; the first overload that fits is right.
# mypy: disable-error-code="overload-overlap"

from __future__ import annotations

from collections.abc import Mapping, Sequence, Set
from typing import Any, Literal, TypeAlias, overload

from tensorwright._base.errors import DTypeError, InputError
from tensorwright._graph.kinds import (
    ComplexData,
    ComplexT,
    ElementT,
    FloatData,
    FloatT,
    Has,
    IntData,
    IntegerT,
    NumberT,
    TextData,
    TruthT,
)
from tensorwright._graph.output import Output, Same, apply, as_operand, as_operands
from tensorwright._ops.arguments import (
    Size,
    arguments_of,
    as_output,
    checked,
    dims_of,
    size_of,
)
from tensorwright._ops.creation import shape, zeros
from tensorwright._ops.manipulation import along, concat, flat
from tensorwright._primitives.elementwise import Where
from tensorwright._primitives.indexing import NonZero, Scatter, TakeAlong
from tensorwright._primitives.layers import Lookup
from tensorwright._primitives.movement import Expand
from tensorwright._primitives.spec import (
    INTEGERS,
    NUMBERS,
    TRUTHS,
    Accepts,
    agree,
    axis_of,
    one_of,
    replaced,
    whole,
)
from tensorwright._tensor import Tensor, tensor
from tensorwright.dtypes import Boolean, Float32, Int64, IntOrUInt, String

Indices: TypeAlias = Has[IntOrUInt] | IntData
Combine = Literal["replace", "add", "min", "max"]


@overload
def where(
    condition: Output[Boolean], x1: Output[ElementT], x2: Same[ElementT] | IntData, /
) -> Output[ElementT]: ...
@overload
def where(
    condition: Output[Boolean], x1: Tensor[ElementT] | IntData, x2: Output[ElementT], /
) -> Output[ElementT]: ...
@overload
def where(condition: Output[Boolean], x1: Output[FloatT], x2: FloatData, /) -> Output[FloatT]: ...
@overload
def where(condition: Output[Boolean], x1: FloatData, x2: Output[FloatT], /) -> Output[FloatT]: ...
@overload
def where(
    condition: Output[Boolean], x1: Output[ComplexT], x2: ComplexData, /
) -> Output[ComplexT]: ...
@overload
def where(
    condition: Output[Boolean], x1: ComplexData, x2: Output[ComplexT], /
) -> Output[ComplexT]: ...
@overload
def where(
    condition: Output[Boolean], x1: Output[String] | str, x2: Output[String] | str, /
) -> Output[String]: ...
@overload
def where(condition: Output[Boolean], x1: int, x2: int, /) -> Output[Int64]: ...
@overload
def where(condition: Output[Boolean], x1: float, x2: float, /) -> Output[Float32]: ...
def where(condition: Output[Boolean], x1: object, x2: object, /) -> Output[Any]:
    """`x1` where the condition is true, and `x2` elsewhere. Both are always computed."""
    [test] = as_operands("where", [condition])
    if not isinstance(x1, Output) and not isinstance(x2, Output):
        are_scalars = all(isinstance(x, int | float | complex) for x in (x1, x2))
        x1 = as_operand(test, x1, tensor([x1, x2]).dtype if are_scalars else None)
    return apply(Where(), test, *as_operands("where", [x1, x2]))


def nonzero(x: Output[TruthT], /) -> tuple[Output[Int64], ...]:
    """The positions of the elements that are not zero: one vector for each axis."""
    with arguments_of("nonzero", x, accepts=TRUTHS):
        return tuple(apply(NonZero(), x.cast(Boolean)))


def _indices(indices: object) -> Output[Any]:
    found = as_output(indices, Int64)
    INTEGERS.check(found._spec, hint="Indices are integers.")
    return found


def take(x: Output[ElementT], indices: Indices, /, *, axis: int | None = None) -> Output[ElementT]:
    """The elements at `indices` along an axis, or of the flattened `x` if `axis` is `None`."""
    with arguments_of("take", x):
        source = flat(x) if axis is None else x
        return along(source, axis_of(axis or 0, dims_of(source)), _indices(indices))


def take_along_axis(
    x: Output[ElementT], indices: Indices, /, *, axis: int = -1
) -> Output[ElementT]:
    """For each position of the other axes, which broadcast, the elements at its own indices."""
    with arguments_of("take_along_axis", x):
        chosen = _indices(indices)
        agree([len(dims_of(x)), len(dims_of(chosen))], "the ranks of x and the indices")
        axis = axis_of(axis, dims_of(x))
        others = replaced(dims_of(x), axis)
        if None in others or others != replaced(dims_of(chosen), axis):
            x, chosen = _stretched(x, chosen, axis), _stretched(chosen, x, axis)
        return apply(TakeAlong(axis), x, chosen)


def _stretched(x: Output[Any], other: Output[Any], axis: int) -> Output[Any]:
    sizes = shape(other)
    return apply(Expand(), x, concat([sizes[:axis], as_output([1]), sizes[axis + 1 :]]))


@overload
def scatter(
    x: Output[ElementT],
    indices: Indices | tuple[Indices, ...],
    updates: Same[ElementT] | IntData,
    /,
    *,
    combine: Combine = "replace",
) -> Output[ElementT]: ...
@overload
def scatter(
    x: Output[FloatT],
    indices: Indices | tuple[Indices, ...],
    updates: FloatData,
    /,
    *,
    combine: Combine = "replace",
) -> Output[FloatT]: ...
@overload
def scatter(
    x: Output[String],
    indices: Indices | tuple[Indices, ...],
    updates: TextData,
    /,
    *,
    combine: Literal["replace"] = "replace",
) -> Output[String]: ...
def scatter(
    x: Output[Any], indices: object, updates: object, /, *, combine: Combine = "replace"
) -> Output[Any]:
    """A copy of `x` after `x[indices] = updates`. A tuple indexes that many leading axes.

    Where an index repeats, the last update wins; with another `combine`, every one counts.
    """
    with arguments_of("scatter", x):
        one_of(combine, "combine", "replace", "add", "min", "max")
        positions = map(_indices, indices if isinstance(indices, tuple) else [indices])
        return apply(Scatter(combine), *as_operands("scatter", [x, updates]), *positions)


def segment_sum(x: Output[NumberT], segment_ids: Indices, /, num_segments: Size) -> Output[NumberT]:
    """The sum of the rows of `x` that have each id from 0 up to `num_segments`. Integers wrap."""
    with arguments_of("segment_sum", x, accepts=NUMBERS):
        ids = _indices(segment_ids)
        for rows, count in zip(dims_of(x), dims_of(ids), strict=False):
            agree([rows, count], "the numbers of rows and of ids")
        rest = shape(x)[len(dims_of(ids)) :]
        sizes = concat([size_of(num_segments, "num_segments")[None], rest])
        ids = checked(ids.cast(Int64), ids.cast(Int64) < 0, "a segment id must not be negative")
        return apply(Scatter("add"), zeros(sizes, dtype=x.dtype), x, ids)


_KEYS = Accepts("strings or integer ids", String, IntOrUInt)


@overload
def lookup(
    x: Output[String], /, vocabulary: Sequence[str], *, default: int | None = None
) -> Output[Int64]: ...
@overload
def lookup(
    x: Output[IntegerT], /, vocabulary: Sequence[str], *, default: str | None = None
) -> Output[String]: ...
def lookup(
    x: Output[Any], /, vocabulary: Sequence[str], *, default: int | str | None = None
) -> Output[Any]:
    """Each string's position in `vocabulary`, or the string at each position.

    What the vocabulary lacks becomes `default` or, without one, stops the run.

    >>> import tensorwright as tw
    >>> tw.evaluate(lookup(tw.constant(["b", "?"]), ["a", "b"], default=-1)).tolist()
    [1, -1]
    """
    with arguments_of("lookup", x, accepts=_KEYS):
        if isinstance(vocabulary, str | bytes | Mapping | Set) or not len(vocabulary):
            raise DTypeError(
                "the vocabulary is a list of one string or more, in the order of their ids."
            )
        words = as_output(list(vocabulary), String)
        if x.dtype is not String:
            return _words_at(x.cast(Int64), words, len(vocabulary), default)
        spellings = tuple(tensor(list(vocabulary), String).data)
        if len(set(spellings)) < len(spellings):
            raise InputError("the vocabulary holds a string twice, so its position is ambiguous.")
        if default is not None:
            return apply(Lookup(spellings, int(tensor(whole(default, "default"), Int64))), x)
        ids = apply(Lookup(spellings, -1), x)
        return checked(ids, ids < 0, "a string is not in the vocabulary")


def _words_at(ids: Output[Int64], words: Output[Any], count: int, default: object) -> Output[Any]:
    unknown = (ids < 0) | (ids >= count)
    if default is None:
        return words[checked(ids, unknown, "an id is not in the vocabulary")]
    return concat([words, as_output([default], String)])[where(unknown, count, ids)]
