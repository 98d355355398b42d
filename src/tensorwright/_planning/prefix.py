"""Cutting a model where its text has become token ids, and its pictures pixels.

The *prefix* is the host's nodes and whatever prepares their strings. It runs before batches form,
so that they form on real sizes. The *network* is the rest, and is planned like any other model.

A pretrained model that reads text in windows also has a *suffix*, from the node that combines them
on. Its network then takes windows as its rows.
"""

from __future__ import annotations

import onnx_ir as ir

from tensorwright._graph.graph import NamePool
from tensorwright._model import Model
from tensorwright._onnx.extraction import extract, fed_to, used_outside
from tensorwright._onnx.host_ops import (
    ancestors,
    declare_results,
    is_combiner,
    is_host_op,
    is_tokenizer,
)
from tensorwright._onnx.inlining import inlined_copy
from tensorwright._onnx.nodes import reads, walk


def split_prefix(model: Model) -> tuple[Model, Model, Model | None] | None:
    """The prefix, the network and any suffix, or `None` if the model has no prefix."""
    if not any(map(is_host_op, model._ir.graph)):
        return None
    copy = inlined_copy(model._ir)
    graph = copy.graph
    needed = ancestors(graph, (node for x in graph.outputs if (node := x.producer()) is not None))
    first = [node for node in needed if is_host_op(node) and _reads_inputs(graph, node)]
    if not first:
        return None
    handed_on = used_outside(first)
    _declare_results(graph, first)
    before = ancestors(graph, first)
    prefix = Model(extract(copy, before, handed_on, sorted(fed_to(before), key=graph.inputs.index)))
    for value in handed_on:
        rows = (prefix._analysis.imported.outputs[value.name or ""]._spec.dims or [None])[0]
        is_declared = any(rows in (f.shape.dims or ()) for f in model.signature.inputs.values())
        value.shape = ir.Shape(
            [
                str(rows) if is_declared and not isinstance(rows, int) else "rows",
                *(value.shape or ())[1:],
            ]
        )
    suffix, ends = _split_suffix(copy) if model._task else (None, list(graph.outputs))
    for node in first:
        graph.remove(node)
    after = ancestors(graph, (node for x in ends if (node := x.producer()) is not None))
    read = {*ends, *(value for node in after for value in reads(node))}
    inputs = [x for x in (*handed_on, *graph.inputs) if x in read]
    network = extract(copy, after, ends, inputs)
    network.metadata_props.update(copy.metadata_props)
    return prefix, model._edited(_with_token_axes(network)), suffix


def _split_suffix(model: ir.Model) -> tuple[Model | None, list[ir.Value]]:
    """The suffix, if there is one, and the network's outputs."""
    graph = model.graph
    combiners = list(filter(is_combiner, graph))
    if not combiners:
        return None, list(graph.outputs)
    ends = [node.inputs[-1] for node in combiners if node.inputs[-1]]
    for value in ends:
        value.type = ir.TensorType(ir.DataType.FLOAT)
    earlier = {*ancestors(graph, combiners)} - {*combiners}
    later = [node for node in graph if node not in earlier]
    return Model(extract(model, later, graph.outputs)), ends


def _reads_inputs(graph: ir.Graph, node: ir.Node) -> bool:
    """Whether a host node depends on an input that every call gives, and on no other host node."""
    before = ancestors(graph, [node])
    is_first = sum(map(is_host_op, walk(before))) == 1 and not is_combiner(node)
    return is_first and any(x.const_value is None for x in fed_to(before))


def _declare_results(graph: ir.Graph, nodes: list[ir.Node]) -> None:
    """Give each result its type, and each tokenizer's results one name for their length."""
    names = NamePool(str(dim) for value in graph.inputs for dim in value.shape or ())
    for node in nodes:
        declare_results(node)
        if is_tokenizer(node):
            tokens = names.claim("tokens")
            for value in node.outputs:
                if value.shape and len(value.shape) > 1:
                    value.shape = ir.Shape([None, tokens, *value.shape[2:]])


def _with_token_axes(network: ir.Model) -> ir.Model:
    """Name the outputs' open axes as the graph derives them, since padding is trimmed by name."""
    outputs = [
        value
        for value in network.graph.outputs
        if value.producer() is not None
        and not (value.shape and ir.Shape(value.shape[1:]).is_static())
    ]
    imported = Model(network)._analysis.imported if outputs else None
    for value in outputs:
        assert imported is not None
        if dims := imported.outputs[value.name or ""]._spec.dims:
            value.shape = ir.Shape([dim if isinstance(dim, int | str) else None for dim in dims])
    return network
