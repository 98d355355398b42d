"""RNN, GRU and LSTM."""

from functools import partial

import numpy as np

from tests.engines.sweeps.cases import Case, Redraw, wide

# Each function, and the defaults of the parameters that it takes. `None` has to be given.
_ACTIVATIONS = {
    "Relu": (lambda x: np.maximum(x, 0), ()),
    "Tanh": (np.tanh, ()),
    "Sigmoid": (lambda x: 1 / (1 + np.exp(-x)), ()),
    "Affine": (lambda a, b, x: a * x + b, (None, None)),
    "LeakyRelu": (lambda a, x: np.where(x >= 0, x, a * x), (0.01,)),
    "ThresholdedRelu": (lambda a, x: np.where(x >= a, x, 0), (1.0,)),
    "ScaledTanh": (lambda a, b, x: a * np.tanh(b * x), (None, None)),
    "HardSigmoid": (lambda a, b, x: np.clip(a * x + b, 0, 1), (0.2, 0.5)),
    "Elu": (lambda a, x: np.where(x >= 0, x, a * np.expm1(x)), (1.0,)),
    "Softsign": (lambda x: x / (1 + abs(x)), ()),
    "Softplus": (lambda x: np.log1p(np.exp(x)), ()),
}
_DEFAULTS = {"RNN": ["Tanh"], "GRU": ["Sigmoid", "Tanh"], "LSTM": ["Sigmoid", "Tanh", "Tanh"]}
_GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def _functions(names, attributes):
    given = [iter(attributes.get(f"activation_{name}", ())) for name in ("alpha", "beta")]
    return [
        partial(function, *map(next, given, defaults))
        for function, defaults in map(_ACTIVATIONS.get, names)
    ]


def _step(operator, attributes, functions, x, h, c, w, r, bias, peepholes):
    def clipped(value):
        limit = attributes.get("clip", np.inf)
        return np.clip(value, -limit, limit)

    gates = _GATES[operator]
    w_bias, r_bias = np.split(bias, 2)
    a, u = np.split(w @ x + w_bias, gates), np.split(r @ h + r_bias, gates)
    if operator == "RNN":
        return functions[0](clipped(a[0] + u[0])), c
    if operator == "GRU":
        f, g = functions
        update, reset = f(clipped(a[0] + u[0])), f(clipped(a[1] + u[1]))
        carried = np.split(r, 3)[2] @ (reset * h) + np.split(r_bias, 3)[2]
        if attributes.get("linear_before_reset"):
            carried = reset * u[2]
        return (1 - update) * g(clipped(a[2] + carried)) + update * h, c
    (f, g, last), (p_in, p_out, p_forget) = functions, np.split(peepholes, 3)
    taken = f(clipped(a[0] + u[0] + p_in * c))
    kept = 1 - taken if attributes.get("input_forget") else f(clipped(a[2] + u[2] + p_forget * c))
    c = kept * c + taken * g(clipped(a[3] + u[3]))
    return f(clipped(a[1] + u[1] + p_out * c)) * last(c), c


def recurrent(draw):
    operator = draw.one(*_GATES)
    opset, schema = draw.version(operator, 7)
    dtype, (steps, batch, width, hidden) = draw.float_type(schema), draw.ints(4, 1, 3)
    attributes = {"hidden_size": hidden}
    attributes |= draw.attributes(
        schema,
        direction=["forward", "reverse", "bidirectional", "bidirectional"],
        layout=[1],
        linear_before_reset=[1],
    )
    if draw.chance():
        attributes |= draw.attributes(schema, clip=[0.5], input_forget=[1])
    backwards = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}[
        attributes.get("direction", "forward")
    ]
    ways, rows = len(backwards), _GATES[operator] * hidden
    names = _DEFAULTS[operator] * ways
    if draw.chance(0.4):
        names = attributes["activations"] = [draw.one(*_ACTIVATIONS) for _ in names]
        if "ThresholdedRelu" in names and dtype.itemsize < 4:
            raise Redraw
        for position, name in enumerate(("activation_alpha", "activation_beta")):
            defaults = [d for each in names for d in _ACTIVATIONS[each][1][position : position + 1]]
            if defaults and (None in defaults or draw.chance()):
                attributes[name] = [draw.one(0.25, 0.5, 0.75) for _ in defaults]

    def optional(*shape):
        return draw.floats(shape, dtype, -1, 1) if draw.chance() else None

    x = draw.floats([steps, batch, width], dtype)
    w, r = (draw.floats([ways, rows, size], dtype, -1, 1) for size in (width, hidden))
    bias, first_h = optional(ways, 2 * rows), optional(ways, batch, hidden)
    lengths = np.int32(draw.ints(batch, draw.one(0, 1, 1), steps)) if draw.chance() else None
    first_c = peepholes = None
    if operator == "LSTM":
        first_c, peepholes = optional(ways, batch, hidden), optional(ways, 3 * hidden)

    def filled(value, *shape):
        return np.zeros((ways, *shape)) if value is None else wide(value)

    def laid_out(value):
        return value.swapaxes(0, 1) if attributes.get("layout") and value is not None else value

    def oracle():
        y, functions = np.zeros((steps, ways, batch, hidden)), _functions(names, attributes)
        last = np.zeros((2, ways, batch, hidden))
        weights = wide(w), wide(r), filled(bias, 2 * rows), filled(peepholes, 3 * hidden)
        for way, row in np.ndindex(ways, batch):
            own = functions[way * len(names) // ways :][: len(names) // ways]
            state = [filled(first, batch, hidden)[way, row] for first in (first_h, first_c)]
            times = range(steps if lengths is None else lengths[row])
            for time in reversed(times) if backwards[way] else times:
                parts = (each[way] for each in weights)
                state = _step(operator, attributes, own, wide(x[time, row]), *state, *parts)
                y[time, way, row], last[:, way, row] = state[0], state
        y = y.transpose(2, 0, 1, 3) if attributes.get("layout") else y
        return [y, *map(laid_out, last)][:outputs]

    outputs = draw.one(1, len(schema.outputs), len(schema.outputs))
    inputs = [laid_out(x), w, r, bias, lengths, laid_out(first_h), laid_out(first_c), peepholes]
    return Case(operator, opset, inputs, attributes, oracle, outputs=outputs)
