"""Taking a model's claims about shapes out of it, since engines fold them into values."""

from collections.abc import Mapping

import onnx_ir as ir

from tensorwright._base.shape import Dim
from tensorwright._onnx import marks
from tensorwright._onnx.inference import has_stale_shapes
from tensorwright._onnx.nodes import attribute, subgraphs, walk


def forget_declared_shapes(model: ir.Model) -> None:
    """Leave only the inputs' shapes, which each call checks, and those that we derived."""
    is_ours = model.producer_name == marks.PRODUCER and not has_stale_shapes(model)
    if not is_ours:
        for value in (value for node in model.graph for value in node.outputs):
            value.shape = None
    for node in model.graph:
        if not is_ours or marks.LOADED in node.metadata_props:
            forget_shapes_inside(node)


def forget_shapes_inside(holder: ir.Node) -> None:
    """Do the same in a node's bodies.

    A loop's state keeps its rank. What it collects keeps its shape, since after no rounds the
    declaration is all that defines that.
    """
    for node in walk([holder]):
        for body in subgraphs(node):
            collected = body.outputs[_first_collected(node, body) :]
            for value in (value for inner in body for value in inner.outputs):
                if value not in collected:
                    value.shape = None
            for value in body.inputs[2 if node.op_type == "Loop" else 0 :]:
                value.shape = value.shape and ir.Shape([None] * len(value.shape))


def _first_collected(node: ir.Node, body: ir.Graph) -> int:
    if node.op_type == "Scan":
        return len(body.inputs) - int(attribute(node, "num_scan_inputs", 0))
    return len(body.inputs) - 1 if node.op_type == "Loop" else len(body.outputs)


def rename_input_dims(model: ir.Model, dims: Mapping[str, tuple[Dim, ...]]) -> None:
    """Give inputs other names for their sizes. Other values forget the names that were replaced."""
    replaced = set()
    for value in model.graph.inputs:
        if (new := dims.get(value.name or "")) and value.shape:
            replaced |= {old for old, dim in zip(value.shape, new, strict=True) if old != dim}
            value.shape = ir.Shape(new)
    for value in (value for node in walk(model.graph) for value in node.outputs):
        if value.shape and not replaced.isdisjoint(value.shape):
            value.shape = ir.Shape([None if dim in replaced else dim for dim in value.shape])
