"""ResNet-50 (v1.5) with seeded weights, laid out as PyTorch exports it."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper


def resnet(blocks=(3, 4, 6, 3), width=64, size=224, seed=0):
    """A ModelProto from `pixels` [batch, 3, size, size] to `logits` [batch, 1000].

    The defaults are ResNet-50, with batch normalisation folded into the convolutions.
    `resnet((1, 1), width=8, size=32)` is quick enough for any test.
    """
    random = np.random.default_rng(seed)
    nodes, weights = [], []

    def op(kind, *inputs, **attributes):
        name = f"{kind.lower()}_{len(nodes)}"
        nodes.append(helper.make_node(kind, inputs, [name], name, **attributes))
        return name

    def weight(shape, deviation):
        values = random.standard_normal(shape, np.float32) * np.float32(deviation)
        weights.append(numpy_helper.from_array(values, f"weight_{len(weights)}"))
        return weights[-1].name

    def conv(x, before, after, kernel, stride=1, gain=2.0):
        filters = weight((after, before, kernel, kernel), (gain / (before * kernel**2)) ** 0.5)
        layout = {"kernel_shape": [kernel] * 2, "strides": [stride] * 2, "pads": [kernel // 2] * 4}
        return op("Conv", x, filters, weight((after,), 0.05), **layout)

    x = op("Relu", conv("pixels", 3, width, 7, 2))
    x = op("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    channels = width
    for stage, count in enumerate(blocks):
        inner = width << stage
        for block in range(count):
            stride = 2 if stage and not block else 1
            y = op("Relu", conv(x, channels, inner, 1))
            y = op("Relu", conv(y, inner, inner, 3, stride))
            y = conv(y, inner, 4 * inner, 1, gain=0.1)  # Keeps the sums from growing with depth.
            shortcut = x if block else conv(x, channels, 4 * inner, 1, stride, gain=1.0)
            x, channels = op("Relu", op("Add", y, shortcut)), 4 * inner
    x = op("Flatten", op("GlobalAveragePool", x))
    op("Gemm", x, weight((1000, channels), channels**-0.5), weight((1000,), 0.05), transB=1)
    nodes[-1].output[0] = "logits"

    pixels = helper.make_tensor_value_info("pixels", TensorProto.FLOAT, ["batch", 3, size, size])
    logits = helper.make_tensor_value_info("logits", TensorProto.FLOAT, ["batch", 1000])
    graph = helper.make_graph(nodes, "resnet", [pixels], [logits], weights)
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 17)])
