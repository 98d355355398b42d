"""Which of ONNX Runtime's graph optimisers may run."""

import onnx_ir as ir

from tensorwright._onnx.nodes import dims, is_constant, walk


def unsound_optimizers(model: ir.Model) -> list[str]:
    """The graph optimisers that could change this model's results."""
    unsound = [
        "DivMulFusion",  # It rewrites (1 / x) * y as y / x, which is wrong for integers.
        "WeightBiasQuantization",  # It rounds float weights between quantised values to int8.
    ]
    values = (value for node in walk(model.graph) for value in (*node.inputs, *node.outputs))
    if any(value and not is_constant(value) and 0 in (dims(value) or ()) for value in values):
        # One drops allowzero as it merges reshapes, and the other an Expand from 1 to 0.
        unsound += ["ReshapeFusion", "ExpandElimination"]
    return unsound
