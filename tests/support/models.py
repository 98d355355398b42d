"""Small ONNX models, written in ONNX's text format."""

from pathlib import Path

import onnx
import onnx.parser


def parse(graph, opset=21, imports=""):
    """A ModelProto from text such as `(float[n] x) => (float[n] y) { y = Neg(x) }`."""
    header = f'<ir_version: {max(10, _ir_version(opset))}, opset_import: ["": {opset}{imports}]>'
    return onnx.parser.parse_model(f"{header} main {graph}")


def _ir_version(opset):
    return onnx.helper.find_min_ir_version_for([onnx.helper.make_opsetid("", opset)])


DIGITS = Path(__file__).parents[2] / "examples" / "digits" / "digits.onnx"
NEGATE = "(float[n] x) => (float[n] y) { y = Neg(x) }"
