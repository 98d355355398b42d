"""After a call has failed, finding whether an input was past one of the model's bounds.

Engines report an id past the vocabulary, or more tokens than there are positions, in terms of
their own nodes. The imported graph can say which input it was, and what the bound is.
"""

import bisect
import contextlib
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from tensorwright._base.errors import Error, OutOfRangeError, RunError, listing
from tensorwright._convert.importing import ImportedGraph
from tensorwright._graph import Op, Output
from tensorwright._graph.interpreter import interpret
from tensorwright._graph.op import needed_ops
from tensorwright._primitives import sizes
from tensorwright._primitives.constraints import Requirement
from tensorwright._primitives.indexing import Index, TakeAlong
from tensorwright._primitives.layers import Conv, Einsum, MatMul
from tensorwright._primitives.opaque import Opaque, WhileLoop
from tensorwright._tensor.incoming import Array

_COSTLY = (Conv, Einsum, MatMul, Opaque, WhileLoop)


class _Finding(NamedTuple):
    names: str
    words: str = ""
    axis: int = 0
    length: int = 0
    most: int = 0

    def __str__(self) -> str:
        length = f"its axis {self.axis} has length {self.length}, and the most is {self.most}"
        return f"Input {self.names} {OutOfRangeError.MARK}: {self.words or length}."


def blame_input(graph: ImportedGraph, arrays: Mapping[str, Array], error: RunError) -> RunError:
    """An `OutOfRangeError` if that explains `error`, and else `error` itself."""
    with contextlib.suppress(Error, StopIteration):
        blamed = OutOfRangeError(f"{next(_findings(graph, arrays))}\n{error}")
        blamed.__cause__ = error.__cause__
        return blamed
    return error


def _findings(graph: ImportedGraph, arrays: Mapping[str, Array]) -> Iterator[_Finding]:
    bindings = graph.bind((name, array.shape) for name, array in arrays.items()) or {}
    if (unmet := graph.first_unmet(bindings)) is None:
        yield from _bad_indices(graph, arrays, bindings)
        return
    involved = sizes.symbols(unmet.left, unmet.right) if unmet.relation == ">=" else set()
    for name in arrays:
        for axis, dim in enumerate(graph.input_dims[name] or ()):
            if dim in involved and (most := _largest_that_holds(unmet, bindings, str(dim))):
                # A later table may be shorter still, as RoBERTa's positions are.
                later = _findings(graph, _shortened(graph, arrays, dim, most))
                most = next((finding.most for finding in later), 0) or most
                yield _Finding(repr(name), "", axis, bindings[str(dim)], most)


def _shortened(
    graph: ImportedGraph, arrays: Mapping[str, Array], symbol: sizes.Dim, length: int
) -> dict[str, Array]:
    def key(name: str) -> Iterator[slice]:
        for dim in graph.input_dims[name] or ():
            is_cut = graph.solver.simplify(dim) == graph.solver.simplify(symbol)
            yield slice(length if is_cut else None)

    return {name: np.asarray(array[tuple(key(name))]) for name, array in arrays.items()}


def _largest_that_holds(requirement: Requirement, bindings: Mapping[str, int], symbol: str) -> int:
    candidates = range(1, bindings[symbol])
    return bisect.bisect(
        candidates, False, key=lambda size: not requirement.holds({**bindings, symbol: size})
    )


def _bad_indices(
    graph: ImportedGraph, arrays: Mapping[str, Array], bindings: Mapping[str, int]
) -> Iterator[_Finding]:
    feeds = {graph.inputs[name]: array for name, array in arrays.items()}
    costly: set[Op] = set()
    for op in needed_ops(graph.outputs.values(), _is_folded):
        if isinstance(op._primitive, _COSTLY) or any(x._op in costly for x in op._inputs):
            costly.add(op)
        for index, dim in _lookups(op):
            if _is_folded(index) or index._op in costly or dim is None:
                continue
            if sizes.symbols(dim) <= bindings.keys():
                [values], size = interpret([index], feeds), sizes.evaluate(dim, bindings)
                if (wrong := values[(values < -size) | (values >= size)]).size:
                    sources = set(needed_ops([index], _is_folded))
                    given = {n: x for n, x in arrays.items() if graph.inputs[n]._op in sources}
                    if given:
                        yield _index_finding(given, values, int(wrong.max()), size)


def _index_finding(given: Mapping[str, Array], indices: Array, wrong: int, size: int) -> _Finding:
    for name, array in given.items():
        if np.array_equal(array.ravel(), indices.ravel()):
            return _Finding(repr(name), f"it has {wrong}, and the values go from 0 to {size - 1}")
    are_positions = indices.ndim and (np.diff(indices) == 1).all(axis=-1).any()
    for name, array in given.items():
        length = array.shape[-1] if array.ndim else 0
        if are_positions and length == indices.shape[-1] > (excess := wrong - size + 1):
            return _Finding(repr(name), "", array.ndim - 1, length, length - excess)
    words = f"it leads to index {wrong}, and the indices go from 0 to {size - 1}"
    return _Finding(listing(given), words)


def _lookups(op: Op) -> Iterator[tuple[Output[Any], sizes.Dim]]:
    """The integer operands that an op indexes by, each with the size of its axis."""
    primitive, dims = op._primitive, op._inputs[0]._spec.dims if op._inputs else None
    if dims and isinstance(primitive, TakeAlong):
        yield op._inputs[1], dims[primitive.axis]
    elif dims and isinstance(primitive, Index):
        for axis, index in primitive.layout_of(op._inputs[0], op._inputs[1:]).picks.items():
            if index._spec.dtype.is_integer:
                yield index, dims[axis]


def _is_folded(value: Output[Any]) -> bool:
    return value._spec.value is not None
