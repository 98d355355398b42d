"""Sorting, searching in sorted data, and sets."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Generic, Literal, NamedTuple, overload

from tensorwright._graph.kinds import FloatData, FloatT, Has, IntData, SortableT, T
from tensorwright._graph.output import Output, apply, as_operands
from tensorwright._ops.arguments import Size, arguments_of, dims_of, length, of_rank, size_of
from tensorwright._ops.control import while_loop
from tensorwright._ops.creation import shape, zeros_like
from tensorwright._ops.manipulation import concat, flat, pad, reshape
from tensorwright._ops.selection import scatter, take, where
from tensorwright._ops.statistics import any as some
from tensorwright._ops.statistics import cumulative_sum, diff
from tensorwright._ops.statistics import sum as total
from tensorwright._ops.unary import isnan
from tensorwright._primitives.indexing import NonZero, TakeAlong
from tensorwright._primitives.layers import Lookup
from tensorwright._primitives.reductions import ArgSort
from tensorwright._primitives.spec import REALS, SORTABLE, axis_of, one_of
from tensorwright.dtypes import Boolean, Int64, IntOrUInt, String

if TYPE_CHECKING:
    from tensorwright._graph.output import Same

_MOST_COMPARED = 32
"""Up to this many entries, each value is compared with all of them, which needs no lookup."""


class TopK(NamedTuple, Generic[T]):
    """The result of `top_k`."""

    values: Output[T]
    indices: Output[Int64]


class UniqueAll(NamedTuple, Generic[T]):
    """The result of `unique_all`."""

    values: Output[T]
    indices: Output[Int64]
    inverse_indices: Output[Int64]
    counts: Output[Int64]


class UniqueCounts(NamedTuple, Generic[T]):
    """The result of `unique_counts`."""

    values: Output[T]
    counts: Output[Int64]


class UniqueInverse(NamedTuple, Generic[T]):
    """The result of `unique_inverse`."""

    values: Output[T]
    inverse_indices: Output[Int64]


def top_k(
    x: Output[SortableT], /, k: Size, *, axis: int = -1, largest: bool = True
) -> TopK[SortableT]:
    """The `k` largest or smallest elements along an axis, best first, and their positions.

    Ties keep their order, and NaN counts as the largest.
    """
    with arguments_of("top_k", x, accepts=SORTABLE):
        axis = axis_of(axis, dims_of(x))
        indices = apply(ArgSort(axis, bool(largest)), x, size_of(k, "k")[None])
        return TopK(apply(TakeAlong(axis), x, indices), indices)


def argsort(
    x: Output[SortableT], /, *, axis: int = -1, descending: bool = False, stable: bool = True
) -> Output[Int64]:
    """The positions that would sort `x` along an axis. It is always stable."""
    with arguments_of("argsort", x, accepts=SORTABLE):
        axis = axis_of(axis, dims_of(x))
        return apply(ArgSort(axis, bool(descending)), x, length(x, axis)[None])


def sort(
    x: Output[SortableT], /, *, axis: int = -1, descending: bool = False, stable: bool = True
) -> Output[SortableT]:
    """`x` sorted along an axis. NaN counts as the largest, and strings go by their bytes."""
    order = argsort(x, axis=axis, descending=descending)
    return apply(TakeAlong(axis), x, order)


@overload
def searchsorted(
    x1: Output[FloatT],
    x2: FloatData,
    /,
    *,
    side: Literal["left", "right"] = "left",
    sorter: Has[IntOrUInt] | None = None,
) -> Output[Int64]: ...
@overload
def searchsorted(
    x1: Output[SortableT],
    x2: Same[SortableT] | IntData,
    /,
    *,
    side: Literal["left", "right"] = "left",
    sorter: Has[IntOrUInt] | None = None,
) -> Output[Int64]: ...
def searchsorted(
    x1: Output[Any],
    x2: object,
    /,
    *,
    side: Literal["left", "right"] = "left",
    sorter: Has[IntOrUInt] | None = None,
) -> Output[Int64]:
    """Where each element of `x2` would go in the sorted vector `x1`, before or after its equals."""
    table, wanted = as_operands("searchsorted", [x1, x2])
    with arguments_of("searchsorted", table, wanted, accepts=SORTABLE):
        one_of(side, "side", "left", "right")
        of_rank(table, 1, "x1")
        table = table if sorter is None else take(table, sorter)
        if table.dtype in REALS.members:
            is_short = isinstance(size := dims_of(table)[0], int) and size <= _MOST_COMPARED
            return (_counted if is_short else _bisected)(table, wanted, side)
        queries = flat(wanted)
        # ONNX sorts strings, but cannot compare two. In a stable sort of the table with the
        # queries, a query's answer is the number of table entries before it.
        order = argsort(concat([queries, table] if side == "left" else [table, queries]))
        split = length(queries if side == "left" else table, 0)
        passed = cumulative_sum(order >= split if side == "left" else order < split, dtype=Int64)
        answers = scatter(zeros_like(order), order, passed)
        return reshape(answers[:split] if side == "left" else answers[split:], shape(wanted))


def _counted(table: Output[Any], wanted: Output[Any], side: str) -> Output[Int64]:
    """`searchsorted` by comparing with every entry."""
    entries = table[(..., *[None] * (wanted.rank or 0))] if wanted.rank is not None else table
    value, axis = (wanted, 0) if wanted.rank is not None else (wanted[..., None], -1)
    return total(_is_before(entries, value, side).to_float32(), axis=axis).cast(Int64)


def _bisected(table: Output[Any], wanted: Output[Any], side: str) -> Output[Int64]:
    """`searchsorted` by binary search. Each answer lies between `first` and `first + span`."""

    def halved(state: tuple[Any, Output[Int64]]) -> tuple[Any, Output[Int64]]:
        span, first = state
        step = span - span // 2
        is_passed = _is_before(take(table, first + (step - 1)), wanted, side)
        return span // 2, where(is_passed, first + step, first)

    size, first = dims_of(table)[0], zeros_like(wanted, dtype=Int64)
    if not isinstance(size, int):
        return while_loop(lambda state: state[0] > 0, halved, (length(table, 0), first))[1]
    while size:
        size, first = halved((size, first))
    return first


def _is_before(entry: Output[Any], value: Output[Any], side: str) -> Output[Boolean]:
    """Whether a table's entry goes before a value. NaN counts as the largest."""
    is_before = entry < value if side == "left" else entry <= value
    if entry.dtype.is_floating_point:
        is_before |= isnan(value) & ~isnan(entry) if side == "left" else isnan(value)
    return is_before


def isin(
    x1: Output[SortableT], x2: Same[SortableT] | IntData, /, *, invert: bool = False
) -> Output[Boolean]:
    """Which elements of `x1` equal some element of `x2`, or with `invert` none."""
    wanted, members = as_operands("isin", [x1, x2])
    with arguments_of("isin", wanted, members, accepts=SORTABLE):
        if members.size is not None and members.size <= _MOST_COMPARED:
            is_member = some(wanted[..., None] == flat(members), axis=-1)
            return ~is_member if invert else is_member
        if members.dtype is String and (words := members._spec.value) is not None:
            is_member = apply(Lookup(tuple(dict.fromkeys(words.flat)), -1), wanted) >= 0
            return ~is_member if invert else is_member
        table = sort(flat(members))
        at = searchsorted(table, wanted)
        found = (at < length(table, 0)) & (take(pad(table, [(0, 1)]), at) == wanted)
        return ~found if invert else found


def unique_all(x: Output[SortableT], /) -> UniqueAll[SortableT]:
    """The distinct elements in order, where each first occurs, the way back to `x`, and counts.

    Every NaN is distinct.
    """
    with arguments_of("unique_all", x, accepts=SORTABLE):
        elements: Output[Any] = flat(x)
        order, count = argsort(elements), length(elements, 0)
        ordered = elements[order]
        is_first = pad(ordered[1:] != ordered[:-1], [(1, 0)], value=True)[:count]
        [starts] = apply(NonZero(), is_first)
        inverse = scatter(zeros_like(order), order, cumulative_sum(is_first, dtype=Int64) - 1)
        counts = diff(starts, append=count[None])
        return UniqueAll(ordered[starts], order[starts], reshape(inverse, shape(x)), counts)


def unique_values(x: Output[SortableT], /) -> Output[SortableT]:
    """The distinct elements in order."""
    return unique_all(x).values


def unique_counts(x: Output[SortableT], /) -> UniqueCounts[SortableT]:
    """The distinct elements in order, and how often each occurs."""
    unique = unique_all(x)
    return UniqueCounts(unique.values, unique.counts)


def unique_inverse(x: Output[SortableT], /) -> UniqueInverse[SortableT]:
    """The distinct elements in order, and the position among them of each element of `x`."""
    unique = unique_all(x)
    return UniqueInverse(unique.values, unique.inverse_indices)
