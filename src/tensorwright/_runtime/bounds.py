"""After a call has failed, finding whether an input was past one of the model's bounds.

Engines report an id past the vocabulary, or more tokens than there are positions, in terms of
their own nodes. The imported graph can say which input it was, and what the bound is.
"""

import bisect
import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from tensorwright._base.errors import Error, OutOfRangeError, RunError, listing
from tensorwright._convert.importing import ImportedGraph
from tensorwright._graph import Op, Output
from tensorwright._graph.interpreter import interpret
from tensorwright._graph.op import needed_ops
from tensorwright._primitives import sizes
from tensorwright._primitives.constraints import Requirement
from tensorwright._primitives.indexing import Index, TakeAlong
from tensorwright._primitives.kernels import Conv, Einsum, MatMul
from tensorwright._primitives.opaque import Opaque, WhileLoop
from tensorwright._tensor.incoming import Array

_COSTLY = (Conv, Einsum, MatMul, Opaque, WhileLoop)


def blame_input(graph: ImportedGraph, arrays: Mapping[str, Array], error: RunError) -> RunError:
    """An `OutOfRangeError` if that explains `error`, and else `error` itself."""
    bindings = graph.bind((name, array.shape) for name, array in arrays.items()) or {}
    unmet = graph.first_unmet(bindings)
    findings = _too_long(graph, bindings, unmet) if unmet else _bad_indices(graph, arrays, bindings)
    with contextlib.suppress(Error, StopIteration):
        names, finding = next(findings)
        blamed = OutOfRangeError(f"Input {names} {OutOfRangeError.MARK}: {finding}.\n{error}")
        blamed.__cause__ = error.__cause__
        return blamed
    return error


def _too_long(
    graph: ImportedGraph, bindings: Mapping[str, int], unmet: Requirement
) -> Iterator[tuple[str, str]]:
    involved = sizes.symbols(unmet.left, unmet.right) if unmet.relation == ">=" else set()
    for name, dims in graph.input_dims.items():
        for axis, dim in enumerate(dims or ()):
            if dim in involved and (most := _largest_that_holds(unmet, bindings, str(dim))):
                yield repr(name), _length_finding(axis, bindings[str(dim)], most)


def _largest_that_holds(requirement: Requirement, bindings: Mapping[str, int], symbol: str) -> int:
    candidates = range(1, bindings[symbol])
    return bisect.bisect(
        candidates, False, key=lambda size: not requirement.holds({**bindings, symbol: size})
    )


def _length_finding(axis: int, length: int, most: int) -> str:
    return f"its axis {axis} has length {length}, and the most is {most}"


def _bad_indices(
    graph: ImportedGraph, arrays: Mapping[str, Array], bindings: Mapping[str, int]
) -> Iterator[tuple[str, str]]:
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


def _index_finding(
    given: Mapping[str, Array], indices: Array, wrong: int, size: int
) -> tuple[str, str]:
    for name, array in given.items():
        if array.size == indices.size and np.array_equal(array.ravel(), indices.ravel()):
            return repr(name), f"it has {wrong}, and the values go from 0 to {size - 1}"
    for name, array in given.items():
        counts_along = indices.ndim and array.shape[-1:] == indices.shape[-1:]
        steps = np.diff(indices).reshape(-1, max(indices.shape[-1] - 1, 1)) if counts_along else ()
        if array.size > 1 and any((row == 1).all() for row in steps):  # They are positions.
            length = array.shape[-1]
            return repr(name), _length_finding(array.ndim - 1, length, length - wrong + size - 1)
    return listing(given), f"it leads to index {wrong}, and the indices go from 0 to {size - 1}"


def _lookups(op: Op) -> Iterator[tuple[Output[Any], sizes.Dim]]:
    """The integer operands that an op indexes by, each with the size of its axis."""
    primitive, dims = op._primitive, op._inputs[0]._spec.dims if op._inputs else None
    if dims and isinstance(primitive, TakeAlong):
        yield op._inputs[1], dims[primitive.axis]
    elif dims and isinstance(primitive, Index):
        for axis, index in primitive.picked_axes(op._inputs[0], op._inputs[1:]).items():
            if index._spec.dtype.is_integer:
                yield index, dims[axis]


def _is_folded(value: Output[Any]) -> bool:
    return value._spec.value is not None
