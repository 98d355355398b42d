"""Other ways to write one node. Each is a small model with the node's input and output names."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import onnx
import onnx.inliner
import onnx_ir as ir

from tensorwright._onnx import marks
from tensorwright._onnx.editing import Editor
from tensorwright._onnx.extraction import extract
from tensorwright._onnx.inference import infer_types, outline
from tensorwright._onnx.nodes import (
    find_schema,
    is_constant,
    newest_known_opset,
    operand,
    operator,
    opsets,
    schema,
    subgraphs,
    walk,
)
from tensorwright._onnx.operators import words
from tensorwright._onnx.opsets import convert
from tensorwright._onnx.preparation import label
from tensorwright._onnx.types import INTEGERS, T, is_legal, tensor_type

_OLDEST_TARGET = 11
# Their results are the same bits at any width, and uint64 may pass as int64.
_MODULAR = words("Where Pad Trilu CumSum CumProd MatMul ReduceSum ReduceSumSquare Einsum")
_ORDERED = words("Min Max Clip Relu ReduceMin ReduceMax ArgMin ArgMax TopK")
_TYPE_SENSITIVE = words("Cast CastLike BitCast Constant ConstantOfShape Range")
_UNSOUND_DEFINITIONS = words("Softplus")  # Its Exp overflows long before the result does.


class Rewrite(NamedTuple):
    """Nodes that mean the same as one node."""

    how: str
    """What was done, for `explain()`."""
    fragment: ir.Model


def conversions(
    model: ir.Model, node: ir.Node, worth_trying: Callable[[int], bool]
) -> Iterator[Rewrite]:
    """The node in each other opset that is worth trying."""
    if not is_legal(node):
        return
    for opset in filter(worth_trying, _other_versions(node)):
        if fragment := converted(model, node, opset):
            yield Rewrite(f"converted to opset {opset}", fragment)


def rewrites(model: ir.Model, node: ir.Node) -> Iterator[Rewrite]:
    """Each way to write the node with other types or operators."""
    if not is_legal(node):
        return
    if fragment := _widened(model, node):
        yield Rewrite("computed in a wider type", fragment)
    if fragment := expanded(model, node):
        yield Rewrite("expanded to its definition", fragment)


def converted(model: ir.Model, node: ir.Node, opset: int) -> ir.Model | None:
    """The node in another opset, if ONNX's converter can keep its meaning."""
    if node.domain or subgraphs(node):
        return None
    is_even_split = node.op_type == "Split" and not (operand(node, 1) or "split" in node.attributes)
    if is_even_split and (node.version or 1) < 18 <= opset:  # Uneven parts would become legal.
        return None
    return _through(model, node, lambda proto: convert(proto, opset))


def expanded(model: ir.Model, node: ir.Node) -> ir.Model | None:
    """The body that the standard defines the node's operator by, if it has one."""
    definition: Any = None if operator(node) in _UNSOUND_DEFINITIONS else schema(node)
    if not definition or not (definition.has_function or definition.has_context_dependent_function):
        return None

    def inline(proto: onnx.ModelProto) -> onnx.ModelProto:
        for name, declared in definition.attributes.items():
            if name not in node.attributes and declared.default_value.name:
                proto.graph.node[-1].attribute.append(declared.default_value)
        for stored in proto.graph.initializer:  # The inliner looks for types only here.
            info = onnx.helper.make_tensor_value_info(stored.name, stored.data_type, stored.dims)
            proto.graph.value_info.append(info)
        selected = [(node.domain, node.op_type)]
        return onnx.inliner.inline_selected_functions(proto, selected, inline_schema_functions=True)

    fragment = _through(model, node, inline)
    unchanged = fragment and any(operator(inner) == operator(node) for inner in fragment.graph)
    return None if unchanged else fragment


def _other_versions(node: ir.Node) -> list[int]:
    """One opset for each other version of the operator: older ones first, then newer."""
    own = opsets([node])
    found = {}
    for opset in range(_OLDEST_TARGET, newest_known_opset() + 1):
        definition = find_schema(node.domain, node.op_type, opset)
        if definition and not definition.deprecated and opset not in own:
            found[definition.since_version] = opset
    older = sorted((opset for opset in found.values() if opset < own.start), reverse=True)
    newer = [max(since, _OLDEST_TARGET) for since in found if since >= own.stop]
    # The same version in a later opset lets an engine write its repairs around the node.
    same = [_OLDEST_TARGET] if (node.version or 1) < _OLDEST_TARGET in own else []
    return [*same, *older[:2], *newer[:2]]


def _alone(model: ir.Model, node: ir.Node) -> ir.Model:
    return extract(model, [node], [value for value in node.outputs if value.name])


def _through(
    model: ir.Model, node: ir.Node, tool: Callable[[onnx.ModelProto], onnx.ModelProto]
) -> ir.Model | None:
    alone = _alone(model, node)
    try:
        fragment = ir.serde.deserialize_model(tool(outline(alone)))
    except Exception:  # ONNX's tools raise many kinds of error on a node that they do not cover.
        return None
    for value in list(fragment.graph.inputs):
        weight = alone.graph.initializers.get(value.name or "")
        if weight is not None and is_constant(weight):
            fragment.graph.inputs.remove(value)
            value.const_value = weight.const_value
            fragment.graph.initializers.add(value)
    label(fragment)
    infer_types(fragment)
    return fragment if all(map(is_legal, walk(fragment.graph))) else None


def _widened(model: ir.Model, node: ir.Node) -> ir.Model | None:
    """The node between casts, where a wider type gives the same result."""
    name = operator(node)
    narrow = tensor_type(operand(node, 1 if name == "Where" else 0))
    if subgraphs(node) or name in _TYPE_SENSITIVE or narrow is None:
        return None
    # MaxPool takes no integers but bytes, which floats hold exactly.
    if narrow in (T.FLOAT16, T.BFLOAT16) or (name == "MaxPool" and narrow in INTEGERS):
        wide = T.FLOAT
    elif narrow == T.BOOL and name == "Where":
        wide = T.UINT8
    elif narrow in INTEGERS and (name in _MODULAR or (name in _ORDERED and narrow != T.UINT64)):
        wide = T.INT32 if narrow.bitwidth < 32 else T.INT64
    else:
        return None
    return None if wide == narrow else _between_casts(model, node, narrow, wide)


def in_float64(model: ir.Model, node: ir.Node) -> ir.Model | None:
    """A node on floats between casts, and free of the limit on its sizes."""
    fragment = _between_casts(model, node, node.outputs[0].dtype, T.DOUBLE)
    for inner in fragment.graph if fragment else ():
        inner.metadata_props.pop(marks.EXTREME, None)
    return fragment


def _between_casts(
    model: ir.Model, node: ir.Node, narrow: ir.DataType | None, wide: ir.DataType
) -> ir.Model | None:
    fragment, name = _alone(model, node), operator(node)
    op = Editor(fragment.graph[-1])
    inputs = [
        op.cast(value, wide)
        if value is not None and value.dtype == narrow and (name, position) != ("Where", 0)
        else value
        for position, value in enumerate(op.node.inputs)
    ]
    results = []
    for old, new in zip(op.node.outputs, op.again(*inputs), strict=True):
        new.type, new.shape = ir.TensorType(wide) if old.dtype == narrow else old.type, old.shape
        results.append(op.cast(new, narrow) if old.dtype == narrow and old.name else new)
    op.replace(*results)
    return fragment if all(map(is_legal, fragment.graph)) else None
