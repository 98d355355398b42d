"""The compiler's one entry: the regions of a model that it would compile, and what each saves.

A region is a network, a chain of element-wise work or a forest. `cutting` finds the regions, and
`costs` says which of them pay.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import onnx_ir as ir

from tensorwright._base.errors import ModelError
from tensorwright._compiler.graph.nodes import Undecided
from tensorwright._compiler.graph.operation import is_known
from tensorwright._compiler.graph.translation import Translation
from tensorwright._convert.importing import ImportedGraph
from tensorwright._engines.protocol import Executable, Settings
from tensorwright._graph import Op
from tensorwright._graph.op import needed_ops
from tensorwright._model.prepared import PreparedModel
from tensorwright._onnx.nodes import describe, device, find_schema, walk
from tensorwright._planning import costs, cutting
from tensorwright._planning.program import Claim, Notes, operators_of
from tensorwright._primitives.primitive import Weight


class Claims:
    """What the compiler makes of one import of a model.

    Args:
        forests: The claims on the model's trees, whose nodes are spoken for.
        takes_all: Claim everything that compiles, whether or not that pays.
    """

    def __init__(
        self,
        model: PreparedModel,
        graph: ImportedGraph,
        settings: Settings,
        forests: Sequence[Claim],
        *,
        takes_all: bool,
    ) -> None:
        self._model, self._key = model, object()
        # A weight's op was built for the first node that reads it, and yet belongs to none.
        nodes = {op: x for op, x in graph.nodes.items() if not isinstance(op._primitive, Weight)}
        self._graph = graph = replace(graph, nodes=nodes)
        self.found: list[Claim] = []
        self.refusal = ""
        """Why some nodes cannot be compiled."""
        self.is_undecided = False
        """Whether those nodes might compile, given the ranks and sizes of a call."""
        self.why_no_network: str | None = None
        self._whole: Translation | None = None
        """That of the whole model, until a claim on all of it is compiled."""
        if graph.mismatches:
            self.refusal, self.why_no_network = graph.mismatches[0].rstrip("."), "it is invalid"
            return
        # The imported nodes are those of a copy, if the model has functions to inline.
        source = next((x.graph for x in graph.nodes.values() if x.graph), model.original.graph)
        translation = Translation(graph)
        self._ops = translation.ops
        working = {graph.nodes[op] for op in self._ops if op in graph.nodes}
        labels = _label_claims(source, forests)
        trees = {name for other in (*forests, *labels) for name in other.offers}
        spoken_for = {x for x in source if any(value.name in trees for value in x.outputs)}
        left = spoken_for | self._refused(source, translation.refusals, spoken_for)
        self.why_no_network = costs.why_no_network(working - left, left, settings)
        if not (takes_all or self.why_no_network):
            self.why_no_network = _why_slow_processor()
        has_network = not self.why_no_network
        if not (takes_all or has_network):
            left |= costs.native_network(source) & working

        def claim(nodes: Collection[ir.Node], part: ImportedGraph, offers: frozenset[str]) -> Claim:
            is_network = (has_network or takes_all) and any(map(costs.is_product, nodes))
            own = working & {*nodes}
            saving = None if is_network or takes_all else costs.saving_of(graph, own).at
            build = partial(self._compile, part)
            return Claim(operators_of(source, nodes), (*part.inputs,), offers, build, saving)

        if not (left or self.refusal):
            ops = set(needed_ops(graph.outputs.values(), lambda x: False))
            part = replace(graph, inputs=cutting.used_inputs(graph, ops))
            whole = claim(set(source), part, frozenset(graph.outputs))
            self.found = [replace(whole, stored=_constant_outputs(graph))]
            self._whole = translation
            return
        # Masks and sizes are computed wherever they are read. Without a network, only sizes are.
        roots = [x._op for x in graph.inputs.values() if not is_known(x)]
        taken = cutting.fed_by(graph, self._ops, roots + self._ops_of(left)) - left
        if has_network and not takes_all:
            products = set(filter(costs.is_product, taken))
            taken &= cutting.fed_by(graph, self._ops, self._ops_of(products | left))
        for stage in cutting.stages(source, taken, left):
            own = set(stage)
            part = cutting.region(graph, self._ops_of(own), (taken | left) - own)
            self.found.append(claim(own, part, cutting.offered(graph, own)))
        self.found += labels if has_network or takes_all else ()

    @property
    def note(self) -> str:
        """What is left of a model that looked like a network, and why, as a sentence."""
        refusal = f"It cannot compile {self.refusal}." if self.refusal else ""
        if self.why_no_network:
            return f"The compiler does not take the model: {self.why_no_network}. {refusal}".strip()
        return refusal and f"The compiler leaves {self.refusal}."

    def _ops_of(self, nodes: Collection[ir.Node]) -> list[Op]:
        return [op for op in self._ops if self._graph.nodes.get(op) in nodes]

    def _refused(
        self, source: ir.Graph, refusals: Mapping[Op, object], spoken_for: Collection[ir.Node]
    ) -> set[ir.Node]:
        """The nodes that no region can hold. The first one's reason becomes `refusal`."""
        graph, reasons = self._graph, dict[ir.Node, object]()
        for op in self._ops:
            if (node := graph.nodes.get(op)) is None:
                continue
            if op in refusals:
                reasons.setdefault(node, refusals[op])
            elif any(None in (x._spec.dims or ()) or x.rank is None for x in op._inputs):
                reasons.setdefault(node, Undecided("the shape of an operand is not known"))
        sized_by_data = {name for name, _ in graph.inner_symbols.values()}
        needed = {graph.nodes.get(op) for op in needed_ops(graph.outputs.values(), lambda x: False)}
        for node in source:
            if any(map(device, walk([node]))):
                reasons.setdefault(node, "it names a device")
            elif node in needed and _is_malformed(node, source):
                reasons[node] = "its operands or attributes do not follow the standard"
            elif node in needed and any(value.name in sized_by_data for value in node.outputs):
                reasons.setdefault(node, "its shape depends on the values of an input")
        reasons = {node: why for node, why in reasons.items() if node not in spoken_for}
        if reasons:
            first, why = next(iter(reasons.items()))
            others = f" and {len(reasons) - 1} more" if len(reasons) > 1 else ""
            self.refusal = f"{describe(first)}{others}: {why}"
            self.is_undecided = all(isinstance(x, Undecided) for x in reasons.values())
        elif refusals and not spoken_for:
            why = next(iter(refusals.values()))
            self.refusal, self.is_undecided = f"an input: {why}", isinstance(why, Undecided)
        return set(reasons)

    def _compile(
        self, part: ImportedGraph, outputs: Sequence[str], settings: Settings
    ) -> tuple[Executable, Notes]:
        from tensorwright._engines.fused.regions import compile_region

        values = {**self._graph.values, **self._graph.outputs}
        graph = replace(part, outputs={name: values[name] for name in outputs})
        key = self._key, (*graph.inputs,), (*outputs,)
        whole, self._whole = self._whole, None
        if whole and whole.graph.outputs.keys() != graph.outputs.keys():
            whole = None
        executable = compile_region(graph, self._model, settings, key, whole)
        return executable, executable.notes()


def _label_claims(graph: ir.Graph, forests: Sequence[Claim]) -> list[Claim]:
    if forests or not any(x.dtype == ir.DataType.STRING for x in graph.outputs):
        return []
    from tensorwright._planning.forests import label_claims

    return label_claims(graph)


def _is_malformed(node: ir.Node, graph: ir.Graph) -> bool:
    """An import rule may give a meaning to a node that every engine refuses."""
    schema = find_schema(node.domain, node.op_type, graph.opset_imports.get(node.domain, 1))
    return schema is not None and (
        len(node.inputs) > schema.max_input
        or any(x.required and name not in node.attributes for name, x in schema.attributes.items())
    )


def _constant_outputs(graph: ImportedGraph) -> dict[str, Any]:
    """The outputs that need no computing. They have no rows, so a region is better without them."""
    found = {
        name: value
        for name, output in graph.outputs.items()
        if (value := output._spec.value) is not None and not value.dtype.hasobject
    }
    return found if len(found) < len(graph.outputs) else {}


def _why_slow_processor() -> str | None:
    from tensorwright._compiler.llvm import jit

    try:
        processor = jit.host()
    except ModelError:  # Compiling will fail too, and say why.
        return None
    has_vectors = processor.has("avx2") or processor.is_arm
    return None if has_vectors else "this CPU has neither AVX2 nor NEON"
