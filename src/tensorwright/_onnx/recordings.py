"""Finding a model's inputs of sound."""

import onnx_ir as ir

from tensorwright._onnx.host_ops import TRANSCRIBE
from tensorwright._onnx.nodes import operator


def audio_inputs(graph: ir.Graph) -> set[str]:
    """The inputs that hold recordings."""
    read = (node.inputs[0] for node in graph if operator(node) == TRANSCRIBE and node.inputs)
    return {value.name or "" for value in read if value}
