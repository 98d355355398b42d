"""Convolutional networks with seeded weights, built a layer at a time."""

import math

import numpy as np
from onnx import TensorProto, helper, numpy_helper


class Net:
    """Its values are names. `self.channels` has each one's size along the second axis."""

    def __init__(self, seed, channels, sizes):
        self.random, self.nodes, self.weights = np.random.default_rng(seed), [], []
        self.shape, self.rank, self.channels = (
            ["rows", channels, *sizes],
            len(sizes),
            {"x": channels},
        )

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def each_axis(self, *choices, times=1):
        return [self.pick(*choices) for _ in range(self.rank * times)]

    def constant(self, array):
        self.weights.append(numpy_helper.from_array(np.asarray(array), f"w{len(self.weights)}"))
        return self.weights[-1].name

    def normal(self, *shape, scale=1.0, mean=0.0):
        return self.constant(self.random.normal(mean, scale, shape).astype(np.float32))

    def op(self, kind, *inputs, channels=None, **attributes):
        name = f"v{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, inputs, [name], **attributes))
        self.channels[name] = channels or self.channels.get(inputs[0])
        return name

    def conv(self, x, outputs, window=1, group=1, kind="Conv", bias=True, **attributes):
        """Unless `pads` are given, it keeps the size at a stride of 1."""
        taps, inputs = np.broadcast_to(window, self.rank).tolist(), self.channels[x]
        if "auto_pad" not in attributes:
            attributes.setdefault("pads", [n // 2 for n in taps] * 2)
        shape = (outputs, inputs // group) if kind == "Conv" else (inputs, outputs // group)
        weights = self.normal(*shape, *taps, scale=(inputs // group * math.prod(taps)) ** -0.5)
        operands = x, weights, *([self.normal(outputs, scale=0.3)] if bias else [])
        return self.op(kind, *operands, channels=outputs, group=group, **attributes)

    def batch_norm(self, x):
        means = (1, 0, 0, 1)
        parameters = [self.normal(self.channels[x], scale=0.2, mean=mean) for mean in means]
        return self.op("BatchNormalization", x, *parameters)

    def join(self, *parts):
        return self.op("Concat", *parts, axis=1, channels=sum(map(self.channels.get, parts)))

    def model(self, *outputs):
        graph = helper.make_graph(
            self.nodes,
            "net",
            [helper.make_tensor_value_info("x", TensorProto.FLOAT, self.shape)],
            [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs],
            self.weights,
        )
        return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 21)])

    def feeds(self, rows, *sizes):
        shape = (rows, self.shape[1], *(sizes or self.shape[2:]))
        return {"x": self.random.standard_normal(shape).astype(np.float32)}


def _widths(net):
    return net.pick(1, 3, 5, 16, 17, 24, 33, 48, 64, 70)


def _fitting_pads(net, reaches):
    """Padding with which a window fits even one pixel."""
    before = [int(net.random.integers(reach)) for reach in reaches]
    return before + [
        reach - 1 - n + net.pick(0, 0, 1) * (n > 0)
        for reach, n in zip(reaches, before, strict=True)
    ]


def _any_window(net, x, outputs, group):
    taps, dilations = net.each_axis(1, 2, 3, 3, 5), net.each_axis(1, 1, 1, 2)
    pads = _fitting_pads(net, [(n - 1) * d + 1 for n, d in zip(taps, dilations, strict=True)])
    how = {"strides": net.each_axis(1, 1, 2, 3), "dilations": dilations, "pads": pads}
    return net.conv(x, outputs, taps, group, bias=net.pick(True, False), **how)


def _grouped(net, x):
    groups, inputs = net.pick(2, 3, 7), net.pick(1, 2, 4, 8, 9, 24)
    outputs = net.pick(inputs, inputs, 2, 20)
    return _any_window(net, net.conv(x, groups * inputs), groups * outputs, groups)


def _transposed(net, x):
    groups, strides = net.pick(1, 1, 1, net.channels[x]), net.each_axis(1, 2, 2, 3)
    how = {"strides": strides, "dilations": net.each_axis(1, 1, 1, 2), "kind": "ConvTranspose"}
    how["output_padding"] = [int(net.random.integers(stride)) for stride in strides]
    taps = net.each_axis(1, 2, 3, 4)
    how["pads"] = [(n - 1) // 2 for n in taps] + [0] * net.rank
    return net.conv(x, groups if groups > 1 else _widths(net), taps, groups, **how)


def _pool(net, x):
    taps = net.each_axis(1, 2, 3, 5)
    how = {"kernel_shape": taps, "strides": net.each_axis(1, 2), "pads": _fitting_pads(net, taps)}
    if net.pick(True, False):
        return net.op("MaxPool", x, **how)
    return net.op("AveragePool", x, count_include_pad=net.pick(0, 0, 1), **how)


def _resize(net, x):
    scales = net.constant(np.float32([1, 1, *net.each_axis(1, 1.5, 2)]))
    return net.op("Resize", x, "", scales, mode=net.pick("nearest", "linear"))


def _gate(net, x):
    narrow = net.op("Relu", net.conv(net.op("GlobalAveragePool", x), 6))
    return net.op("Mul", x, net.op("HardSigmoid", net.conv(narrow, net.channels[x])))


def _residual(net, x):
    inner = net.op("Relu", net.batch_norm(net.conv(x, net.pick(32, 37, 64), 3, bias=False)))
    return net.op("Relu", net.op("Add", x, net.batch_norm(net.conv(inner, net.channels[x], 3))))


def _branches(net, x):
    first = net.op("Tanh", net.conv(x, _widths(net), 3))
    return net.join(x, first, net.conv(first, _widths(net)))


def _instance_norm(net, x):
    parameters = (net.normal(net.channels[x]) for _ in range(2))
    return net.op("InstanceNormalization", x, *parameters, epsilon=0.1)


BLOCKS = (
    lambda net, x: _any_window(net, x, _widths(net), 1),
    lambda net, x: _any_window(net, x, net.channels[x], net.channels[x]),
    lambda net, x: net.conv(x, _widths(net), 3, auto_pad="SAME_LOWER", strides=net.each_axis(1, 2)),
    lambda net, x: net.op(net.pick("Relu", "HardSwish", "LeakyRelu", "Gelu"), net.batch_norm(x)),
    lambda net, x: net.op("Softmax", x, axis=net.pick(1, -1)),
    *(_grouped, _transposed, _pool, _resize, _gate, _residual, _branches, _instance_norm),
)


def random_network(seed):
    """A model, and feeds for it. Half of the models take pictures of any size."""
    random = np.random.default_rng(seed)
    rank, is_open = 1 + (seed % 4 > 0), random.random() < 0.5
    sizes = [random.choice([1, 2, 3, 7, 12, 19], rank).tolist() for _ in range(1 + is_open)]
    net = Net(
        seed,
        int(random.choice([1, 3, 16, 35])),
        ["height", "width"][:rank] if is_open else sizes[0],
    )
    values = [BLOCKS[0](net, "x")]
    for block in (BLOCKS[seed % len(BLOCKS)], net.pick(*BLOCKS), net.pick(*BLOCKS)):
        values.append(block(net, values[-1]))
    model = net.model(*{values[-1]: None, net.pick(*values): None})
    return model, [net.feeds(rows, *size) for rows, size in zip((2, 1), sizes, strict=False)]
