"""The normalisations, the softmax family and the reductions."""

import math

import numpy as np

from tests.engines.sweeps.cases import Case, Redraw, wide

_EPSILONS = [1e-3, 0.5]


def _standardized(x, axes, epsilon):
    axes = tuple(axes)
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + epsilon)


def _by_channel(vector, x):
    return wide(vector).reshape(-1, *[1] * (x.ndim - 2))


def batch_norm(draw):
    opset, schema = draw.version("BatchNormalization", 7)
    dtype = draw.float_type(schema)
    x = draw.floats(draw.ints(draw.one(2, 3, 4, 5), 2, 3), dtype)
    attributes = draw.attributes(
        schema, epsilon=_EPSILONS, momentum=[0.5], training_mode=[1], spatial=[0, 1]
    )
    shape = x.shape[1:] if attributes.get("spatial") == 0 else x.shape[1:2]
    stored = [draw.floats(shape, dtype, low, 2) for low in (-2, -2, -2, 0.1)]
    scale, bias, mean, variance = (wide(v) if v.ndim > 1 else _by_channel(v, x) for v in stored)
    epsilon, momentum = attributes.get("epsilon", 1e-5), attributes.get("momentum", 0.9)
    results = [(wide(x) - mean) / np.sqrt(variance + epsilon) * scale + bias]
    if attributes.get("training_mode"):
        others = (0, *range(2, x.ndim))
        results = [
            _standardized(wide(x), others, epsilon) * scale + bias,
            mean.ravel() * momentum + wide(x).mean(others) * (1 - momentum),
            variance.ravel() * momentum + wide(x).var(others) * (1 - momentum),
        ]
    inputs = [x, *stored]
    return Case(schema.name, opset, inputs, attributes, lambda: results, outputs=len(results))


def _instance(draw, x, attributes):
    scale, bias = (draw.floats(x.shape[1:2], x.dtype) for _ in range(2))
    y = _standardized(wide(x), range(2, x.ndim), attributes.get("epsilon", 1e-5))
    return [scale, bias], [y * _by_channel(scale, x) + _by_channel(bias, x)]


def _group(draw, x, attributes):
    groups = attributes["num_groups"] = draw.one(*(n for n in range(1, 5) if x.shape[1] % n == 0))
    scale, bias = (draw.floats(x.shape[1:2], x.dtype) for _ in range(2))
    y = _standardized(wide(x).reshape(len(x), groups, -1), [2], attributes.get("epsilon", 1e-5))
    return [scale, bias], [y.reshape(x.shape) * _by_channel(scale, x) + _by_channel(bias, x)]


def _trailing(draw, x, attributes):
    """The axes from `axis` on, and a scale that has them or is broadcast over them."""
    axes = tuple(range(attributes.get("axis", -1) % x.ndim, x.ndim))
    shape = x.shape[axes[0] :] if draw.chance(0.7) else x.shape[-1:]
    return axes, draw.floats(shape, x.dtype), attributes.get("epsilon", 1e-5)


def _layer(draw, x, attributes):
    axes, scale, epsilon = _trailing(draw, x, attributes)
    bias = draw.floats(scale.shape, x.dtype) if draw.chance() else None
    y = _standardized(wide(x), axes, epsilon) * wide(scale) + (0 if bias is None else wide(bias))
    mean, variance = wide(x).mean(axes, keepdims=True), wide(x).var(axes, keepdims=True)
    statistics = [np.float32(mean), np.float32(1 / np.sqrt(variance + epsilon))]
    return [scale, bias], [y, *statistics] if x.itemsize > 2 and draw.chance() else [y]


def _root_mean_square(draw, x, attributes):
    axes, scale, epsilon = _trailing(draw, x, attributes)
    mean_square = (wide(x) ** 2).mean(axes, keepdims=True)
    return [scale], [wide(x) / np.sqrt(mean_square + epsilon) * wide(scale)]


def _local_response(draw, x, attributes):
    size, y = attributes.setdefault("size", draw.one(1, 2, 3, 4, 5)), wide(x).copy()
    for c in range(x.shape[1]):
        near = slice(max(0, c - math.floor((size - 1) / 2)), c + math.ceil((size - 1) / 2) + 1)
        squares = (wide(x)[:, near] ** 2).sum(1)
        base = attributes.get("bias", 1) + attributes.get("alpha", 1e-4) / size * squares
        y[:, c] /= base ** attributes.get("beta", 0.75)
    return [], [y]


def _lp(draw, x, attributes):
    axis, p = attributes.get("axis", -1), attributes.get("p", 2)
    if draw.chance():
        x[0] = 0
    norm = (abs(wide(x)) ** p).sum(axis, keepdims=True) ** (1 / p)
    return [], [np.divide(wide(x), norm, out=np.zeros(x.shape), where=norm != 0)]


def _mean_variance(draw, x, attributes):
    if x.ndim != 4 or draw.chance():
        attributes["axes"] = draw.one([0, 2], [1, 2], [0, -1], [0, 1, 2])
    axes = tuple(attributes.get("axes", (0, 2, 3)))
    deviation = wide(x).std(axes, keepdims=True) + attributes.get("epsilon", 1e-9)
    return [], [(wide(x) - wide(x).mean(axes, keepdims=True)) / deviation]


_NORMALIZATIONS = {
    "InstanceNormalization": (7, _instance),
    "GroupNormalization": (21, _group),
    "LayerNormalization": (17, _layer),
    "RMSNormalization": (23, _root_mean_square),
    "LRN": (7, _local_response),
    "LpNormalization": (7, _lp),
    "MeanVarianceNormalization": (9, _mean_variance),
}


def normalization(draw):
    operator = draw.one(*_NORMALIZATIONS)
    first, make = _NORMALIZATIONS[operator]
    opset, schema = draw.version(operator, first)
    x = draw.floats(draw.ints(draw.one(3, 4, 4, 5), 3, 4), draw.float_type(schema))
    attributes = draw.attributes(
        schema,
        epsilon=_EPSILONS,
        axis=range(-x.ndim, x.ndim),
        p=[1, 2],
        alpha=[0.5],
        beta=[0.5, 1.5],
        bias=[2.0],
    )
    others, results = make(draw, x, attributes)
    return Case(operator, opset, [x, *others], attributes, lambda: results, outputs=len(results))


def softmax(draw):
    operator = draw.one("Softmax", "LogSoftmax", "Hardmax")
    opset, schema = draw.version(operator, 7)
    x = draw.floats(draw.ints(draw.one(2, 3, 4), 1, 3), draw.float_type(schema))
    attributes = draw.attributes(schema, axis=range(0 if opset < 11 else -x.ndim, x.ndim))
    axis, rows = attributes.get("axis", -1), wide(x)
    if opset < 13:  # All the axes from `axis` on are taken as one.
        axis, rows = 1, rows.reshape(math.prod(x.shape[: attributes.get("axis", 1)]), -1)
    shares = np.exp(rows) / np.exp(rows).sum(axis, keepdims=True)
    first = np.zeros(rows.shape)
    np.put_along_axis(first, rows.argmax(axis, keepdims=True), 1, axis)
    y = {"Softmax": shares, "LogSoftmax": np.log(shares), "Hardmax": first}[operator]
    return Case(operator, opset, [x], attributes, lambda: [y.reshape(x.shape)])


_REDUCTIONS = {
    "ReduceSum": np.sum,
    "ReduceMean": np.mean,
    "ReduceProd": np.prod,
    "ReduceMax": np.max,
    "ReduceMin": np.min,
    "ReduceL1": lambda x, **over: np.sum(abs(x), **over),
    "ReduceL2": lambda x, **over: np.sqrt(np.sum(x * x, **over)),
    "ReduceSumSquare": lambda x, **over: np.sum(x * x, **over),
    "ReduceLogSum": lambda x, **over: np.log(np.sum(x, **over)),
    "ReduceLogSumExp": lambda x, **over: np.log(np.sum(np.exp(x), **over)),
}


def reduction(draw):
    operator = draw.one(*_REDUCTIONS)
    opset, schema = draw.version(operator, 7)
    low = 0.1 if operator == "ReduceLogSum" else -2
    x = draw.floats(draw.ints(draw.one(0, 1, 2, 3), 1, 3), draw.float_type(schema), low)
    if operator == "ReduceProd" and x.size > 9:
        raise Redraw
    attributes = draw.attributes(schema, keepdims=[0, 1], noop_with_empty_axes=[1])
    axes = [a - draw.one(0, x.ndim if opset > 10 else 0) for a in range(x.ndim) if draw.chance()]
    inputs = [x]
    if "axes" not in schema.attributes and (axes or draw.chance()):
        inputs.append(np.int64(axes))
    elif axes:
        attributes["axes"] = axes
    over = tuple(axes) if axes or attributes.get("noop_with_empty_axes") else None
    y = _REDUCTIONS[operator](wide(x), axis=over, keepdims=bool(attributes.get("keepdims", 1)))
    return Case(operator, opset, inputs, attributes, lambda: [np.asarray(y)])
