"""Keeping exactly rounded arithmetic exact wherever a step could show the difference.

OpenVINO divides by multiplying with a reciprocal, merges constants and fuses multiply-adds, so
that `Floor(41 / 41)` is 0. It does none of this to a value that the model returns.
"""

import onnx_ir as ir

from tensorwright._onnx.nodes import is_constant
from tensorwright._onnx.operators import words
from tensorwright._onnx.types import FLOATS

_ARITHMETIC = words("Add Sub Mul Div Sum Mean Sqrt Reciprocal LeakyRelu PRelu")
_SELECTING = words("""Identity Reshape Flatten Transpose Squeeze Unsqueeze Tile Expand Slice Split
    Concat Where Gather GatherElements GatherND ScatterND ScatterElements Pad Trilu DepthToSpace
    SpaceToDepth Cast Neg Abs Min Max Clip Relu ReduceMax ReduceMin MaxPool GlobalMaxPool
    Dropout Floor Ceil Round Sign ThresholdedRelu""")
_FLOAT_STEPS = words("Floor Ceil Round Sign ThresholdedRelu Resize GridSample")
_SHAPE_READERS = words("Shape Size RandomNormalLike")


def must_be_exact(graph: ir.Graph) -> list[ir.Value]:
    """The arithmetic results that reach a step with no sum or transcendental function before it.

    The graph's outputs count as steps, since another part may take one from them.
    """
    approximate = _approximate(graph)
    watched, exact = set(graph.outputs), []
    for node in reversed(graph):
        name, result = node.op_type, node.outputs[0]
        if name in _SHAPE_READERS or result in approximate:
            continue
        is_step = name in _FLOAT_STEPS or result.dtype not in FLOATS
        feeds_step = not watched.isdisjoint(node.outputs)
        if is_step or (feeds_step and (name in _ARITHMETIC or name in _SELECTING)):
            watched.update(value for value in node.inputs if value is not None)
        if feeds_step and name in _ARITHMETIC and not is_step:
            exact.append(result)
    return exact


def _approximate(graph: ir.Graph) -> set[ir.Value]:
    """The values whose every element has been through a sum or a transcendental function."""
    found: set[ir.Value] = set()
    for node in graph:
        floats = [v for v in node.inputs if v is not None and v.dtype in FLOATS]
        inexact = [value in found for value in floats if not is_constant(value)]
        if node.op_type in _ARITHMETIC:
            spoilt = any(inexact)
        elif node.op_type in _SELECTING:
            spoilt = bool(inexact) and all(inexact) and node.op_type not in _FLOAT_STEPS
        else:
            spoilt = bool(floats)
        if spoilt:
            found.update(value for value in node.outputs if value.dtype in FLOATS)
    return found
