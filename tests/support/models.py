"""Small ONNX models, written in ONNX's text format."""

from pathlib import Path

import numpy as np
import onnx
import onnx.parser

import tensorwright as tw


def parse(graph, opset=21, imports=""):
    """A ModelProto from text such as `(float[n] x) => (float[n] y) { y = Neg(x) }`."""
    header = f'<ir_version: {max(10, _ir_version(opset))}, opset_import: ["": {opset}{imports}]>'
    return onnx.parser.parse_model(f"{header} main {graph}")


def _ir_version(opset):
    return onnx.helper.find_min_ir_version_for([onnx.helper.make_opsetid("", opset)])


DIGITS = Path(__file__).parents[2] / "examples" / "digits" / "digits.onnx"
NEGATE = "(float[n] x) => (float[n] y) { y = Neg(x) }"


def with_weights(model, **weights):
    """`model`, a ModelProto, with these initializers added."""
    for name, value in weights.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), name))
    return model


def loaded(model):
    return model if isinstance(model, tw.Model) else tw.load(model)


def wrapped(model):
    """A model called inside another graph, saved and loaded again."""
    model = loaded(model)
    fields = [field for field in model.signature.inputs.values() if not field.optional]
    inputs = {field.name: tw.placeholder(field.dtype, field.shape, field.name) for field in fields}
    return tw.load(tw.Model.from_outputs(model(inputs)).to_bytes())


def run(model, feeds, engine="auto"):
    """Each output by name, as an array or, for a sequence, a list."""
    with tw.Session(model, engine, threads=1) as session:
        results = session.run(feeds).items()
    return {name: x.item() if x.dtype is tw.Variant else x.numpy() for name, x in results}
