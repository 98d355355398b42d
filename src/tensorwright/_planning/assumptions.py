"""What the compiler may take as known about a call: ranks, ties between sizes, and flags."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from tensorwright._model.prepared import PreparedModel
from tensorwright._onnx.nodes import reads, walk
from tensorwright._onnx.operators import SHAPE_READERS, SIZING_OPERANDS
from tensorwright._primitives import sizes
from tensorwright._primitives.spec import Dims

if TYPE_CHECKING:
    import onnx_ir as ir

    from tensorwright._convert.importing import ImportedGraph

Shapes: TypeAlias = Mapping[str, tuple[int, ...]]
Content: TypeAlias = tuple[np.dtype[Any], tuple[int, ...], bytes]
_FIXED_OPERANDS = {**SIZING_OPERANDS, "CumSum": slice(1, None)}


class Assumptions(NamedTuple):
    """What holds of some calls, beyond what the model declares."""

    dims: tuple[tuple[str, Dims], ...] = ()
    contents: tuple[tuple[str, Content], ...] = ()
    is_exact: bool = False
    """Whether `dims` has every size, so that nothing need be guessed."""

    @property
    def arrays(self) -> dict[str, Any]:
        """The inputs whose content is fixed."""
        return {
            name: np.frombuffer(data, dtype).reshape(shape)
            for name, (dtype, shape, data) in self.contents
        }


def sizing_inputs(graph: ir.Graph) -> list[ir.Value]:
    """The inputs whose elements give some result its shape, as the axes of a sum do."""
    from tensorwright._onnx.types import T

    pending = [
        value
        for node in walk(graph)
        for value in node.inputs[_FIXED_OPERANDS.get(node.op_type, slice(0))]
        if value is not None
    ]
    seen = set(pending)
    while pending:
        if (node := pending.pop().producer()) and node.op_type not in SHAPE_READERS:
            fresh = set(reads(node)) - seen
            seen |= fresh
            pending += fresh
    return [x for x in graph.inputs if x in seen and x.dtype in (T.INT32, T.INT64)]


def imported(model: PreparedModel, assumptions: Assumptions | None = None) -> ImportedGraph:
    """The graph for calls in which axes of one name have one size, and `a + b` is that sum.

    Each call is checked against this, so a declared shape still decides no value.
    """
    from tensorwright._convert.importing import import_model

    given = _declared_dims(model.original.graph)
    if assumptions and any(assumptions):
        return import_model(
            model.original,
            given | dict(assumptions.dims),
            may_assume=not assumptions.is_exact,
            contents=assumptions.arrays,
        )
    if all(isinstance(dim, int | str | None) for shape in given.values() for dim in shape):
        # The session has imported the model already, and that does if it ties the same axes.
        graph, found = model.analysis.imported, dict[sizes.Dim, set[sizes.Dim]]()
        for name, shape in given.items():
            for dim, size in zip(shape, graph.inputs[name]._spec.dims or (), strict=False):
                found.setdefault(dim, set()).add(size)
        if all(len(meanings) == 1 for dim, meanings in found.items() if dim is not None):
            return graph
    return model.analysis.import_with(given, may_assume=True)


def _declared_dims(graph: ir.Graph) -> dict[str, Dims]:
    declared = {value.name or "": value.shape for value in graph.inputs if value.shape}
    names = {dim.value for shape in declared.values() for dim in shape if not isinstance(dim, int)}

    def meaning(dim: int | ir.SymbolicDim) -> sizes.Dim:
        if isinstance(dim, int) or dim.value is None:
            return dim if isinstance(dim, int) else None
        terms = re.split(r"\s*\+\s*", dim.value)
        return sizes.add(*terms) if names.issuperset(terms) else dim.value

    return {name: tuple(map(meaning, shape)) for name, shape in declared.items()}
