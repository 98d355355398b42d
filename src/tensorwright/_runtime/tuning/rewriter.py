"""ONNX Runtime's own graph tools, as a program: `rewriter STEP SOURCE TARGET EXAMPLES`.

They run in a process of their own because they change `sys.path` and the root logger, import
modules by names as common as `optimizer`, and cannot be stopped when the time is up.
"""

import pickle
import sys
from pathlib import Path
from typing import Any

import onnx

from tensorwright._base.extras import import_engine


def fuse_attention(source: str, target: str, examples: str) -> None:
    """Replace attention and the normalisation around it with ONNX Runtime's fused operators."""
    optimizer = import_engine("onnxruntime.transformers.optimizer")
    options = optimizer.FusionOptions("bert")
    options.use_raw_attention_mask(True)  # Otherwise it assumes that padding is on the right.
    options.enable_embed_layer_norm = False  # It would assume the same, and how positions count.
    fused = optimizer.optimize_by_fusion(onnx.load(source), "bert", 0, 0, options)
    if not any(node.op_type.endswith("Attention") for node in fused.model.graph.node):
        sys.exit("no attention pattern matched")
    fused.topological_sort()
    onnx.save(fused.model, target)


def quantize(source: str, target: str, examples: str) -> None:
    """Quantise convolutional models on the examples' ranges, and others on each call's own."""
    tools = import_engine("onnxruntime.quantization")
    operators = [node.op_type for node in onnx.load(source).graph.node]
    defaults = {"DefaultTensorType": onnx.TensorProto.FLOAT}
    if operators.count("Conv") <= operators.count("MatMul"):
        products = ["MatMul", "Attention"]
        tools.quantize_dynamic(source, target, products, per_channel=True, extra_options=defaults)
        return
    # The parent process wrote this file a moment ago, in a folder of its own.
    calls = iter(pickle.loads(Path(examples).read_bytes()))

    class Calibration:
        def get_next(self) -> Any:
            return next(calls, None)

    tools.quantize_static(
        source, target, Calibration(), per_channel=True, activation_type=tools.QuantType.QUInt8
    )


if __name__ == "__main__":
    {"attention": fuse_attention, "int8": quantize}[sys.argv[1]](*sys.argv[2:])
