"""Cutting a model around its network, where the compiler refuses nodes only before or after it."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import NamedTuple

import onnx_ir as ir

from tensorwright._base.errors import Error
from tensorwright._convert.importing import ImportedGraph
from tensorwright._model import Model
from tensorwright._model.cutting import cut
from tensorwright._model.prepared import PreparedModel
from tensorwright._onnx.nodes import is_constant, reads, walk
from tensorwright._planning.suitability import is_product


class Stages(NamedTuple):
    before: PreparedModel | None
    network: PreparedModel
    after: PreparedModel | None


def cut_into_stages(
    model: PreparedModel, imported: ImportedGraph, refused: Collection[ir.Node]
) -> Stages | None:
    """The stages, or `None` if a refused node lies among the products."""
    source = next(iter(refused)).graph
    assert source is not None
    products = {node for node in source if any(map(is_product, walk([node])))}
    following = _downstream(source, products)
    late = _downstream(source, [node for node in refused if node in following])
    if not products or late & products:
        return None
    early = {value for node in refused if node not in following for value in node.outputs}

    def holds_data(value: ir.Value) -> bool:
        """A size is computed again where it is needed, so that every output has rows."""
        spec = imported.values[value.name or ""]._spec
        return spec.value is None and spec.symbols is None

    inner = {value for node in following - late for value in node.outputs if value.name}
    middle = set(filter(holds_data, inner))
    last = [value for value in source.outputs if value not in middle]
    handed_on = _first_reached(last, middle | early)
    results = [x for x in dict.fromkeys([*source.outputs, *handed_on]) if x in middle]
    fed = _first_reached(results, early)
    if any(value.producer() is None or value in early for value in last):
        return None

    def stage(outputs: Iterable[ir.Value], inputs: Iterable[ir.Value]) -> PreparedModel:
        names = ([value.name or "" for value in side] for side in (outputs, inputs))
        return PreparedModel(Model(cut(model.original, imported, *names)))

    first = [x for x in dict.fromkeys([*fed, *handed_on]) if x in early]
    try:
        return Stages(
            stage(first, ()) if first else None,
            stage(results, fed),
            stage(last, handed_on) if last else None,
        )
    except Error:  # Some value at a cut has no known type.
        return None


def _downstream(graph: ir.Graph, sources: Iterable[ir.Node]) -> set[ir.Node]:
    found = set(sources)
    for node in graph:
        if any(value.producer() in found for value in reads(node)):
            found.add(node)
    return found


def _first_reached(outputs: Iterable[ir.Value], stops: Collection[ir.Value]) -> list[ir.Value]:
    """Those of `stops` that a walk back from `outputs` meets, without passing any."""
    seen = dict.fromkeys(outputs)
    pending = list(seen)
    while pending:
        value = pending.pop()
        if value not in stops and not is_constant(value) and (node := value.producer()):
            fresh = [operand for operand in reads(node) if operand not in seen]
            seen.update(dict.fromkeys(fresh))
            pending += fresh
    return [value for value in seen if value in stops]
