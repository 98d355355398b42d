"""Cutting an imported graph into the regions that lie between the nodes that are not compiled.

Take `softmax(atan(x @ A) @ B + mask * -1e9)`, where `atan` is left. The first region computes
`x @ A`, an engine computes `atan`, and the second region the rest. `mask * -1e9` belongs to no
region: it is cheap, so each one that reads it computes it again. A region thus sees its masks and
sizes whole, and hands on only tensors with rows, which the proofs about rows and padding need.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import onnx_ir as ir

from tensorwright._compiler.graph.operation import is_known
from tensorwright._convert.importing import ImportedGraph
from tensorwright._graph import Op, Output
from tensorwright._graph.op import needed_ops
from tensorwright._onnx.nodes import reads
from tensorwright._primitives import sizes


def fed_by(graph: ImportedGraph, ops: Sequence[Op], sources: Collection[Op]) -> set[ir.Node]:
    """The nodes of those `ops` that are among `sources`, or read the elements that one gives."""
    reached = set(sources)
    for op in ops:
        if any(x._op in reached and not is_known(x) for x in op._inputs):
            reached.add(op)
    return {graph.nodes[op] for op in reached if op in graph.nodes}


def stages(
    source: ir.Graph, taken: Collection[ir.Node], left: Collection[ir.Node]
) -> list[list[ir.Node]]:
    """`taken` in as few groups as can run in a row, with the nodes of `left` between them."""
    earliest: dict[ir.Node, int] = {}
    after: dict[ir.Node, int] = {}  # The first stage after an engine has read the node's result.
    producers = {node: [*filter(None, (x.producer() for x in reads(node)))] for node in source}
    for node, sources in producers.items():
        after[node] = max((after[x] for x in sources), default=0)
        earliest[node] = max(((after if node in left else earliest)[x] for x in sources), default=0)
        if node in taken:
            after[node] = earliest[node] + 1
    # What only a later stage reads moves there, so that it is not stored in between.
    wanted = dict.fromkeys(source, math.inf)
    for node, sources in reversed(producers.items()):
        if node in taken:
            if wanted[node] != math.inf:
                earliest[node] = max(earliest[node], int(wanted[node]))
            wanted[node] = earliest[node]
        for x in sources:
            wanted[x] = min(wanted[x], 0 if node in left else wanted[node])
    groups: dict[int, list[ir.Node]] = {}
    for node in filter(taken.__contains__, source):
        groups.setdefault(earliest[node], []).append(node)
    return [groups[stage] for stage in sorted(groups)]


def offered(graph: ImportedGraph, nodes: Collection[ir.Node]) -> frozenset[str]:
    """The names of the values that the nodes compute, and of the copies that others make."""
    own = {value.name for node in nodes for value in node.outputs}
    return frozenset(
        name
        for name, output in graph.values.items()
        if name in own or (graph.nodes.get(output._op) in nodes and not is_known(output))
    )


def region(
    graph: ImportedGraph, ops: Iterable[Op], elsewhere: Collection[ir.Node]
) -> ImportedGraph:
    """The graph of `ops`, in which what the nodes `elsewhere` compute is an input.

    Its outputs are the whole graph's. The caller names those that are wanted.
    """
    results = [output for op in ops for output in op._outputs]
    names = {id(x): name for name, x in reversed(list(graph.values.items()))}

    def is_given(x: Output[Any]) -> bool:
        return is_known(x) or graph.nodes.get(x._op) in elsewhere

    operands = (x for op in needed_ops(results, is_given) for x in op._inputs)
    inputs = {names[id(x)]: x for x in operands if is_given(x) and not is_known(x)}
    input_dims = {name: x._spec.dims for name, x in inputs.items()}
    ancestors = set(needed_ops(results, lambda x: False))
    inner = dict(graph.inner_symbols)
    # A size that depends on data is read from the value in which it first appears.
    for symbol, (name, axis) in graph.inner_symbols.items():
        if (output := graph.values[name])._op in ancestors:
            shape = list(input_dims.get(name) or output._spec.known_dims)
            shape[axis] = symbol
            inputs[name], input_dims[name] = output, tuple(shape)
            del inner[symbol]
    return replace(
        graph,
        inputs={**(fed := used_inputs(graph, ancestors)), **inputs},
        input_dims={**{name: graph.input_dims[name] for name in fed}, **input_dims},
        inner_symbols=inner,
        nodes={op: node for op, node in graph.nodes.items() if node not in elsewhere},
    )


def used_inputs(graph: ImportedGraph, ops: Collection[Op]) -> Mapping[str, Output[Any]]:
    """The model's inputs among `ops`, and any other that alone gives a size which those have."""
    ranked = {name: dims for name, dims in graph.input_dims.items() if dims is not None}
    used = {name for name in ranked if graph.inputs[name]._op in ops}
    bound = {dim for name in used for dim in ranked[name]}
    missing = sizes.symbols(*bound, *(d for x in used for d in graph.inputs[x]._spec.known_dims))
    missing -= {dim for dim in bound if isinstance(dim, str)}
    return {
        name: graph.inputs[name]
        for name, dims in ranked.items()
        if name in used or not missing.isdisjoint(dims)
    }
