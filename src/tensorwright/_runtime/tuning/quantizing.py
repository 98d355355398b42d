"""ONNX Runtime's int8 quantiser, for the models that the compiler does not take.

It runs as a program of its own, `quantizing SOURCE TARGET CALLS`, because it changes the root
logger and cannot be stopped when the time is up.
"""

import pickle
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import onnx

from tensorwright._base.errors import ModelError
from tensorwright._base.extras import import_engine
from tensorwright._model import Model
from tensorwright._runtime.runner import Arrays
from tensorwright._sources import load
from tensorwright._tensor import Signature


def quantized(model: Model, calibration: Sequence[Arrays], seconds: float) -> Model:
    """The model in int8, or a `ModelError` that says why there is none."""
    with tempfile.TemporaryDirectory(prefix="tensorwright-") as folder:
        source, target, calls = (Path(folder, name) for name in ("a.onnx", "b.onnx", "calls"))
        source.write_bytes(model.to_bytes())
        calls.write_bytes(pickle.dumps(calibration))
        command = [sys.executable, "-P", "-m", __name__, str(source), str(target), str(calls)]
        try:
            finished = subprocess.run(command, capture_output=True, text=True, timeout=seconds)
        except subprocess.TimeoutExpired:
            raise ModelError("out of time while quantising") from None
        if finished.returncode:
            raise ModelError(finished.stderr.strip().rpartition("\n")[2] or "quantising failed")
        result = load(target.read_bytes())
    if _types(result.signature) != _types(model.signature):
        raise ModelError("quantising changes the signature")
    return result


def _types(signature: Signature) -> list[dict[str, object]]:
    sides = (signature.inputs, signature.outputs)
    return [{name: field.dtype for name, field in side.items()} for side in sides]


def _quantize(source: str, target: str, calibration: str) -> None:
    """Quantise convolutional models on the calls' ranges, and others on each call's own."""
    tools = import_engine("onnxruntime.quantization")
    operators = [node.op_type for node in onnx.load(source).graph.node]
    defaults = {"DefaultTensorType": onnx.TensorProto.FLOAT}
    if operators.count("Conv") <= operators.count("MatMul"):
        products = ["MatMul", "Attention"]
        tools.quantize_dynamic(source, target, products, per_channel=True, extra_options=defaults)
        return
    # The parent process wrote this file a moment ago, in a folder of its own.
    calls = iter(pickle.loads(Path(calibration).read_bytes()))

    class Calibration:
        def get_next(self) -> Any:
            return next(calls, None)

    tools.quantize_static(
        source, target, Calibration(), per_channel=True, activation_type=tools.QuantType.QUInt8
    )


if __name__ == "__main__":
    _quantize(*sys.argv[1:])
