"""Gradients of gathering, which scatter, and of scattering, which gather."""

from collections.abc import Callable
from typing import Any

from tensorwright._autodiff.cotangents import summed_to
from tensorwright._graph import OutputIndexedSlices
from tensorwright._graph.output import apply
from tensorwright._ops.arguments import as_output, dims_of, length
from tensorwright._ops.binary import maximum, minimum
from tensorwright._ops.creation import arange, shape, zeros, zeros_like
from tensorwright._ops.manipulation import (
    broadcast_arrays,
    flat,
    moveaxis,
    numbered,
    pad,
    reshape,
    squeeze,
)
from tensorwright._ops.selection import scatter, where
from tensorwright._primitives.indexing import Index, Scatter, TakeAlong
from tensorwright._primitives.spec import axis_of
from tensorwright.dtypes import Boolean, Int64


def _index(primitive: Index, at: int, g: Any, y: Any, x: Any, *operands: Any) -> Any:
    spans, picks, sources = primitive.layout_of(x, operands)
    if all(index.rank == 0 for index in picks.values()):
        return _sliced(g, x, spans, picks, [s for s in sources if s != "picked"])
    [(axis, index), *more] = picks.items()
    if not (more or spans or "new" in sources or index.dtype is Boolean):
        sizes, rows = list(shape(x)), flat(index).cast(Int64)
        g = reshape(g, [*sizes[:axis], length(rows, 0), *sizes[axis + 1 :]])
        return _put_back(g, axis, rows, sizes[axis]) if axis else _rows(rows, g, x)
    places = numbered(x)
    chosen = flat(apply(primitive, places, *operands))
    total = scatter(zeros_like(flat(places), dtype=g.dtype), chosen, flat(g), combine="add")
    return reshape(total, shape(x))


def _rows(rows: Any, g: Any, x: Any) -> Any:
    return OutputIndexedSlices(where(rows < 0, rows + length(x, 0), rows), g, shape(x))


def _sliced(
    g: Any, x: Any, spans: dict[int, Any], picks: dict[int, Any], sources: list[Any]
) -> Any:
    """For a key of slices and scalars, most of which need only a border of zeros."""
    if new := [at for at, source in enumerate(sources) if source == "new"]:
        g = squeeze(g, new)
    axes = range(len(dims_of(x)))
    g = g[tuple(None if axis in picks else slice(None) for axis in axes)] if picks else g
    if list(picks) == [0] and not spans:
        return _rows(picks[0].cast(Int64)[None], g, x)
    widths: list[tuple[Any, Any]] = [(0, 0)] * len(axes)
    for axis in {*spans, *picks}:
        size = length(x, axis)
        start, stop, step = spans.get(axis) or (picks[axis], None, 1)
        if step == 1:
            start = as_output(0 if start is None else start).cast(Int64)
            before = minimum(maximum(where(start < 0, start + size, start), 0), size)
            widths[axis] = before, size - before - length(g, axis)
        else:
            g = _put_back(g, axis, arange(size)[start:stop:step], size)
    return pad(g, widths)


def _put_back(g: Any, axis: int, positions: Any, size: Any) -> Any:
    rows = moveaxis(g, axis, 0)
    empty = zeros([size, *list(shape(rows))[1:]], dtype=g.dtype)
    return moveaxis(scatter(empty, positions, rows, combine="add"), 0, axis)


def _take_along(primitive: TakeAlong, at: int, g: Any, y: Any, x: Any, indices: Any) -> Any:
    rank = len(dims_of(x))
    grid = [arange(length(indices, a))[(..., *[None] * (rank - 1 - a))] for a in range(rank)]
    grid[axis_of(primitive.axis, dims_of(x))] = indices
    return scatter(zeros_like(x), tuple(grid), g, combine="add")


def _scatter(
    primitive: Scatter, at: int, g: Any, y: Any, x: Any, updates: Any, *indices: Any
) -> Any:
    if primitive.combine in ("min", "max"):  # Ties share evenly.
        kept, taken = (x == y).cast(g.dtype), (updates == y[indices]).cast(g.dtype)
        share = g / scatter(kept, indices, taken, combine="add")
        own = share[indices] * taken if at else share * kept
    elif primitive.combine == "add":
        own = g[indices] if at else g
    else:
        own = where(_is_last(x, indices), g[indices], 0) if at else scatter(g, indices, 0)
    return summed_to(own, updates, own) if at else own


def _is_last(x: Any, indices: tuple[Any, ...]) -> Any:
    """Which updates no later one overwrites."""
    turn = numbered(broadcast_arrays(*(i.cast(Int64) for i in indices))[0])
    last = scatter(zeros(shape(x)[: len(indices)], dtype=Int64), indices, turn)[indices]
    return (last == turn)[(..., *[None] * (len(dims_of(x)) - len(indices)))]


RULES: dict[object, Callable[..., Any]] = {Index: _index, TakeAlong: _take_along, Scatter: _scatter}
