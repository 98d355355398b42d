"""What the reference evaluator computes correctly: every standard node but these."""

from importlib.util import find_spec

import onnx_ir as ir

from tensorwright._onnx.nodes import operator, schema
from tensorwright._onnx.types import is_legal, type_names

FAULTS = {
    "If": "it wraps an optional result in a list",
    "Loop": "it adds an axis to scan outputs",
    "Scan": "it scans only forwards along the first axis",
    "Scatter": "it has no such operator",
}
# It gives an earlier version of these the meaning that they have had since this opset.
_FIRST_OPSETS = {
    "BatchNormalization": 14,
    "Hardmax": 13,
    "LogSoftmax": 13,
    "Resize": 11,
    "RoiAlign": 16,
    "Softmax": 13,
}


def refusal(node: ir.Node) -> str | None:
    """Why the evaluator must not be given `node`, if it must not."""
    if schema(node) is None:
        return "the operator is not in the ONNX standard"
    if not is_legal(node):
        attributes = ", ".join(node.attributes) or "none"
        return f"the standard does not define it on {type_names(node)} (attributes: {attributes})"
    if operator(node) == "ImageDecoder" and not find_spec("PIL"):
        return "it decodes images with Pillow; run `pip install pillow`"
    if (node.version or 1) < (first := _FIRST_OPSETS.get(operator(node), 0)):
        return f"it knows the operator only as of opset {first}"
    return FAULTS.get(operator(node))
