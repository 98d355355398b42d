"""Whether a model's running time follows from the shapes of its inputs alone.

Only then does one quick call show that the next of the same shapes will be quick too.
"""

import onnx_ir as ir

from tensorwright._tensor import Signature

_EVERY, _AFTER_FIRST = slice(None), slice(1, None)
# The operands whose values set the size of a result, and so the work that follows.
_SIZING_OPERANDS = {
    **dict.fromkeys(
        (
            *("BlackmanWindow", "ConstantOfShape", "HammingWindow", "HannWindow", "ImageDecoder"),
            *("MelWeightMatrix", "NonMaxSuppression", "NonZero", "Range", "RoiAlign", "Unique"),
        ),
        _EVERY,
    ),
    **dict.fromkeys(
        (
            *("AffineGrid", "CenterCropPad", "Col2Im", "Compress", "DFT", "Expand", "MaxUnpool"),
            *("Pad", "Reduce", "Reshape", "Resize", "STFT", "Slice", "Split", "Squeeze", "Tile"),
            *("TopK", "Unsqueeze", "Upsample"),
        ),
        _AFTER_FIRST,
    ),
    "OneHot": slice(1, 2),
}


def has_steady_cost(model: ir.Model, signature: Signature) -> bool:
    """Whether no input's values can change how much work the model does."""
    if not all(field.dtype._bits for field in signature.inputs.values()):
        return False
    graph = model.graph
    varying = set(graph.inputs)
    for node in graph:
        has_body = any(attribute.type.name == "GRAPH" for attribute in node.attributes.values())
        if has_body or node.domain not in ("", "ai.onnx.ml") or "Sequence" in node.op_type:
            return False
        kind = "Reduce" if node.op_type.startswith("Reduce") else node.op_type
        if not varying.isdisjoint(node.inputs[_SIZING_OPERANDS.get(kind, slice(0))]):
            return False
        is_random = kind.startswith("Random")
        if is_random or (kind not in ("Shape", "Size") and not varying.isdisjoint(node.inputs)):
            varying.update(node.outputs)
    return True
