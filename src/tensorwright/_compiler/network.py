"""`Network`: an imported graph, understood and made ready for lowering.

1. The primitives are translated to the compiler's nodes, and simplified.
2. If rows are provably independent, the graph is cut down to one row.
3. Norms, activations, attention and dense layers are recognised.
4. Work that no output needs is dropped, and parallel dense layers are merged.
5. If a mask provably hides padding from some outputs, calls for those may skip it.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from tensorwright._compiler.graph import building, nodes
from tensorwright._compiler.graph.nodes import Node, Shape, Unsupported, known
from tensorwright._compiler.graph.translation import Translation
from tensorwright._compiler.graph.traversal import Outputs, ordered, rewrite, users_of
from tensorwright._compiler.passes.activations import recognize_activations
from tensorwright._compiler.passes.attention import recognize_attention
from tensorwright._compiler.passes.dense_layers import recognize_dense_layers
from tensorwright._compiler.passes.normalization import recognize_normalization
from tensorwright._compiler.passes.padding import outputs_that_ignore_padding
from tensorwright._compiler.passes.parallel_products import merge_parallel_products
from tensorwright._compiler.passes.rows import one_row, rows_are_independent
from tensorwright._compiler.passes.simplify import simplify
from tensorwright._compiler.passes.unused_work import drop_unused_work
from tensorwright._convert.importing import ImportedGraph
from tensorwright._primitives.sizes import Size, symbols

_PASSES = (
    recognize_normalization,
    recognize_activations,
    recognize_attention,
    recognize_dense_layers,
    drop_unused_work,
    merge_parallel_products,
)


class Padding(NamedTuple):
    """Where a row ends, and the outputs that nothing after that can reach."""

    mask: str
    length: str
    outputs: frozenset[str]


@dataclass(frozen=True, eq=False)
class Network:
    graph: ImportedGraph
    outputs: Outputs
    """For one row, if there is a `batch`."""
    input_shapes: Mapping[str, Shape]
    output_shapes: Mapping[str, Shape]
    requirements: tuple[Size, ...]
    """Sizes that must not be negative."""
    batch: str | None
    """The symbol that counts independent rows."""
    padding: Padding | None
    census: Mapping[type[Node], int]
    """How many nodes there are of each kind. A `MatMul` is a product that was not recognised."""

    @property
    def batched_inputs(self) -> list[str]:
        return [name for name, shape in self.input_shapes.items() if shape[:1] == (self.batch,)]


def understand(translation: Translation) -> Network:
    """Run the passes on a translation that refused nothing."""
    graph = translation.graph
    outputs = simplify({name: translation.node(x) for name, x in graph.outputs.items()})
    inputs, results = (
        {name: tuple(map(known, x._spec.dims or ())) for name, x in values.items()}
        for values in (graph.inputs, graph.outputs)
    )
    if batch := _batch_symbol(outputs, inputs, results):
        outputs = one_row(outputs, batch)
    for rewrite_graph in _PASSES:
        outputs = rewrite_graph(outputs)
    census = Counter(map(type, ordered(outputs.values())))
    if census[nodes.MatMul]:
        outputs = rewrite(outputs, _as_sum_of_products)
    padding = _padding(outputs, inputs, batch) if batch else None
    return Network(
        graph, outputs, inputs, results, (*translation.requirements,), batch, padding, census
    )


def _batch_symbol(
    outputs: Outputs, inputs: Mapping[str, Shape], results: Mapping[str, Shape]
) -> str | None:
    leading = {shape[0] if shape else None for shape in results.values()}
    if len(leading) > 1 or not isinstance(batch := leading.pop(), str):
        return None
    if any(batch in symbols(*shape[shape[:1] == (batch,) :]) for shape in inputs.values()):
        return None
    roots = [(outputs[name], -len(shape)) for name, shape in results.items()]
    return batch if rows_are_independent(roots, batch) else None


def _as_sum_of_products(node: Node) -> Node | None:
    """The slow, general form of a product of two computed tensors."""
    if not isinstance(node, nodes.MatMul):
        return None
    a, b = node.operands
    columns = building.reshaped(a, (*a.shape, 1))
    terms = building.apply(
        "Multiply", columns, building.reshaped(b, (*b.shape[:-2], 1, *b.shape[-2:]))
    )
    if terms.dim(-2) == 1:
        raise Unsupported("a product has no inner axis")
    total = nodes.Reduce((terms,), nodes.resized(terms.shape, -2, 1), node.dtype, "Sum", (-2,))
    return building.reshaped(total, node.shape)


def _padding(outputs: Outputs, inputs: Mapping[str, Shape], batch: str) -> Padding | None:
    everything = ordered(outputs.values())
    users = users_of(everything)
    for mask in (node for node in everything if isinstance(node, nodes.Input)):
        match inputs[mask.name]:
            case [rows, str() as length] if rows == batch:
                is_ids = any(isinstance(user, nodes.Gather) for user in users[mask])
                if not is_ids and (found := outputs_that_ignore_padding(outputs, mask, length)):
                    return Padding(mask.name, length, frozenset(found))
    return None
