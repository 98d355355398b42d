"""`Network`: a translated graph, optimised and made ready for lowering.

1. The nodes are simplified, and a network of 16-bit floats is widened.
2. If its rows are provably independent, it is cut down to one row.
3. Pictures get their channels last. Norms, activations, attention and dense layers are recognised.
4. If a mask provably hides padding from some outputs, calls for those may skip it.
5. Work that no output needs is dropped, and parallel dense layers are merged. Attention is given
   the range of keys that its mask leaves, and a product the range of columns that are looked up.

A graph with no matrix product or convolution is only arranged into few kernels, so that each of its
operations rounds just as NumPy's does.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, fields

from tensorwright._compiler.graph import nodes
from tensorwright._compiler.graph.nodes import Node, Shape
from tensorwright._compiler.graph.operation import shape_of
from tensorwright._compiler.graph.translation import Translation, check_type
from tensorwright._compiler.graph.traversal import Outputs, ordered, rewrite, users_of
from tensorwright._compiler.image import Failure, Interface, Padding
from tensorwright._compiler.llvm.types import HALVES
from tensorwright._compiler.passes.activations import as_activation
from tensorwright._compiler.passes.attention import as_attention
from tensorwright._compiler.passes.channels_last import keep_channels_last
from tensorwright._compiler.passes.convolutions import fold_into_convolutions, prepared_convolution
from tensorwright._compiler.passes.dense_layers import recognize_dense_layers
from tensorwright._compiler.passes.looked_up_columns import bound_looked_up_columns
from tensorwright._compiler.passes.normalization import as_norm, expand_softmax
from tensorwright._compiler.passes.padding import roots_that_ignore_padding
from tensorwright._compiler.passes.parallel_products import merge_parallel_products
from tensorwright._compiler.passes.quantization import arrange_quantization
from tensorwright._compiler.passes.rows import independent_rows, one_row
from tensorwright._compiler.passes.simplify import simplify
from tensorwright._compiler.passes.unused_work import drop_unused_work
from tensorwright._compiler.passes.views import move_views_to_operands, select_short_fields
from tensorwright._compiler.passes.visible_keys import bound_visible_keys
from tensorwright._compiler.passes.widening import widen
from tensorwright.dtypes import Variant

_PRODUCTS = (nodes.MatMul, nodes.Convolution)
_NETWORK_PASSES = (
    drop_unused_work,
    merge_parallel_products,
    expand_softmax,
    bound_visible_keys,
    bound_looked_up_columns,
    arrange_quantization,
)
_ARITHMETIC_PASSES = (expand_softmax, move_views_to_operands, select_short_fields)


@dataclass(frozen=True, eq=False)
class Network(Interface):
    roots: Outputs
    """For one row, if there is a `batch`."""

    @property
    def interface(self) -> Interface:
        """All but the nodes, which hold on to the model's weights."""
        return Interface(*(getattr(self, field.name) for field in fields(Interface)))

    @property
    def census(self) -> Mapping[type[Node], int]:
        """How many nodes there are of each kind."""
        return Counter(map(type, ordered(self.roots.values())))


def optimize(translation: Translation) -> Network:
    """Run the passes on a translation that refused nothing."""
    graph = translation.graph
    inputs = {
        name: shape_of(x)
        for name, x in graph.inputs.items()
        if x.dtype is not Variant and x._spec.dims is not None
    }
    results = {name: shape_of(x) for name, x in graph.outputs.items()}
    roots, failures = _roots(translation)
    products = [x for x in ordered(roots.values()) if isinstance(x, _PRODUCTS)]
    is_half = any(x.dtype in HALVES for x in products)
    roots = simplify(widen(roots) if is_half else roots)
    if batch := independent_rows(roots, results) if products else None:
        roots = one_row(roots, batch)
    if products:
        roots = fold_into_convolutions(keep_channels_last(roots))
        roots = recognize_dense_layers(rewrite(roots, _as_layer))
    padding = _padding(roots, inputs, failures, batch, is_half) if batch else None
    for rewrite_graph in _NETWORK_PASSES if products else _ARITHMETIC_PASSES:
        roots = rewrite_graph(roots)
    return Network(
        graph.input_sizes,
        {name: graph.inputs[name].dtype.numpy for name in inputs},
        inputs,
        {name: roots[name].dtype for name in results},
        results,
        failures,
        tuple(translation.requirements),
        bool(products),
        batch,
        padding,
        roots,
    )


def _as_layer(node: Node) -> Node | None:
    return prepared_convolution(node) or as_norm(node) or as_activation(node) or as_attention(node)


def _roots(translation: Translation) -> tuple[Outputs, dict[int, Failure]]:
    """The checks come first, so that a bad call stops early. They are numbered from 1."""
    outputs, checks = translation.graph.outputs, translation.checks
    behind = {name: {*translation.ancestors([x])} for name, x in outputs.items() if checks}
    roots: dict[str | int, Node] = {}
    failures: dict[int, Failure] = {}
    for op, found in checks.items():
        for failed, message in found:
            number = len(failures) + 1
            roots[number] = nodes.Check((failed,), failed.shape, failed.dtype)
            failures[number] = Failure(message, frozenset(x for x in outputs if op in behind[x]))
    for name, output in outputs.items():
        check_type(output)
        roots[name] = translation.node(output)
    return roots, failures


def _padding(
    roots: Outputs,
    inputs: Mapping[str, Shape],
    failures: Mapping[int, Failure],
    batch: str,
    is_half: bool,
) -> Padding | None:
    everything = ordered(roots.values())
    users = users_of(everything)
    for mask in (node for node in everything if isinstance(node, nodes.Input)):
        is_ids = any(isinstance(user, nodes.Gather) for user in users[mask])
        match inputs[mask.name]:
            case [rows, str() as length] if rows == batch and not is_ids:
                stable = roots_that_ignore_padding(roots, mask, length, is_half=is_half)
                unsafe = (x.outputs for number, x in failures.items() if number not in stable)
                if found := frozenset(x for x in stable if isinstance(x, str)).difference(*unsafe):
                    return Padding(mask.name, length, found)
    return None
