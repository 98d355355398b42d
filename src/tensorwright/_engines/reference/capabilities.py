"""What the reference evaluator computes correctly: every standard node but these."""

from importlib.util import find_spec

import onnx_ir as ir

from tensorwright._engines.graphs.nodes import operator, schema
from tensorwright._engines.graphs.types import is_legal, type_names

FAULTS = {
    "If": "it wraps an optional result in a list",
    "Loop": "it adds an axis to scan outputs",
    "Scan": "it scans only forwards along the first axis",
    "Scatter": "it has no such operator",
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
    return FAULTS.get(operator(node))
