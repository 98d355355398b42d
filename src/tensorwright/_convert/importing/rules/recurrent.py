"""RNN, GRU and LSTM, each as a loop over time."""

import functools
from collections.abc import Callable, Iterator, Sequence

from tensorwright._convert.importing.node import Node, Unsupported, Value, rule
from tensorwright._convert.importing.operands import integer, sizes, transposed, widened
from tensorwright._convert.importing.rules import activations as functions
from tensorwright._ops import nn
from tensorwright._ops.control import while_loop
from tensorwright._ops.creation import zeros
from tensorwright._ops.manipulation import concat, reshape, stack
from tensorwright._ops.selection import where
from tensorwright._ops.unary import clip, tanh
from tensorwright.dtypes import Int64

Activation = Callable[[Value], Value]

_ACTIVATIONS: dict[str, tuple[Callable[..., Value], tuple[float, ...]]] = {
    "relu": (nn.relu, ()),
    "tanh": (tanh, ()),
    "sigmoid": (nn.sigmoid, ()),
    "affine": (lambda x, alpha, beta: alpha * x + beta, (1.0, 0.0)),
    "leakyrelu": (functions.leaky_relu, (0.01,)),
    "thresholdedrelu": (functions.thresholded_relu, (1.0,)),
    "scaledtanh": (lambda x, alpha, beta: alpha * tanh(beta * x), (1.0, 1.0)),
    "hardsigmoid": (functions.hard_sigmoid, (0.2, 0.5)),
    "elu": (functions.elu, (1.0,)),
    "softsign": (functions.softsign, ()),
    "softplus": (functions.softplus, ()),
}
"""Each function, with the defaults of its alpha and beta."""
_USUAL = {"RNN": ["tanh"], "GRU": ["sigmoid", "tanh"], "LSTM": ["sigmoid", "tanh", "tanh"]}


def _activations(node: Node, directions: int) -> Iterator[Activation]:
    """Each takes the next alpha and beta, if it has any."""
    supplies = [iter(node[name] or ()) for name in ("activation_alpha", "activation_beta")]
    for name in node["activations"] or _USUAL[node.op_type] * directions:
        function, defaults = _ACTIVATIONS[
            (name.decode() if isinstance(name, bytes) else name).lower()
        ]
        settings = [next(*pair) for pair in zip(supplies, defaults, strict=False)]
        yield functools.partial(lambda f, settings, x: f(x, *settings), function, settings)


class _Cell:
    """One direction's step. `state` is the hidden state and, for an LSTM, the cell's."""

    def __init__(self, node: Node, activations: Sequence[Activation], *weights: Value) -> None:
        self._node, self._activations, self._limit = node, activations, node["clip"]
        self._recurrence, self._bias, self._peepholes = weights
        self._width = sizes(self._recurrence)[1]

    def _gates(self, x: Value, count: int) -> list[Value]:
        return [x[..., at * self._width : (at + 1) * self._width] for at in range(count)]

    def _activate(self, which: int, x: Value) -> Value:
        limited = x if self._limit is None else clip(x, -self._limit, self._limit)
        return self._activations[which](limited)

    def step(self, x: Value, hidden: Value, *cell: Value) -> list[Value]:
        """The next state, from the input's projection."""
        recurrent = hidden @ self._recurrence.mT + self._bias
        if self._node.op_type == "RNN":
            return [self._activate(0, x + recurrent)]
        return self._lstm(x + recurrent, *cell) if cell else [self._gru(x, recurrent, hidden)]

    def _gru(self, x: Value, recurrent: Value, hidden: Value) -> Value:
        update, reset = (self._activate(0, gate) for gate in self._gates(x + recurrent, 2))
        if self._node["linear_before_reset"]:
            carried = reset * self._gates(recurrent, 3)[2]
        else:
            weights, bias = (self._gates(one, 3)[2] for one in (self._recurrence.mT, self._bias))
            carried = (reset * hidden) @ weights + bias
        return (1 - update) * self._activate(1, self._gates(x, 3)[2] + carried) + update * hidden

    def _lstm(self, x: Value, cell: Value) -> list[Value]:
        into, out, forget, candidate = self._gates(x, 4)
        peep_into, peep_out, peep_forget = self._gates(self._peepholes, 3)
        into = self._activate(0, into + peep_into * cell)
        kept = self._activate(0, forget + peep_forget * cell)
        kept = 1 - into if self._node["input_forget"] else kept
        cell = kept * cell + into * self._activate(1, candidate)
        return [self._activate(0, out + peep_out * cell) * self._activations[2](cell), cell]


def _scan(cell: _Cell, x: Value, lengths: Value, start: list[Value], backward: bool) -> list[Value]:
    """Every step's hidden state, and then the last state. A row ends at its length."""
    steps, batch, _ = sizes(x)
    width = sizes(start[0])[1]

    def advance(state: list[Value]) -> list[Value]:
        count, history, *old = state
        time = steps - 1 - count if backward else count
        is_live = (time < lengths)[:, None]
        new = cell.step(x[time], *old)
        latest = where(is_live, new[0], 0)[None]
        history = concat([latest, history] if backward else [history, latest])
        return [count + 1, history, *map(functools.partial(where, is_live), new, old)]

    initial = [integer(0), zeros([0, batch, width], dtype=x.dtype), *start]
    _, history, *last = while_loop(lambda state: state[0] < steps, advance, initial)
    last = [where(lengths[:, None] > 0, reshape(one, [batch, width]), 0) for one in last]
    return [reshape(history, [steps, batch, width]), *last]


@rule("RNN", "GRU", "LSTM")
def recurrent(node: Node, x: Value, weights: Value, recurrence: Value, *rest: Value) -> Value:
    node.ignore("hidden_size", "linear_before_reset", "input_forget")
    dtype, is_batch_first, kind = x.dtype, node["layout"], node.op_type
    x, weights, recurrence = map(widened, (x, weights, recurrence))
    bias, lengths, *starts, peepholes = map(widened, (*rest, *[None] * 5)[:5])
    ways = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}[
        node["direction"]
    ]
    if is_batch_first:
        x, *starts = (None if one is None else transposed(one, 1, 0, 2) for one in (x, *starts))
    (steps, batch, _), (_, gates, width) = sizes(x), sizes(recurrence)

    def or_zeros(given: Value, *shape: Value) -> Value:
        return zeros([len(ways), *shape], dtype=x.dtype) if given is None else given

    bias, peepholes = or_zeros(bias, 2 * gates), or_zeros(peepholes, 3 * width)
    starts = [or_zeros(one, batch, width) for one in starts[: 2 if kind == "LSTM" else 1]]
    lengths = zeros([batch], dtype=Int64) + steps if lengths is None else lengths.cast(Int64)
    activations, count = list(_activations(node, len(ways))), len(_USUAL[kind])
    if len(activations) < count * len(ways):
        raise Unsupported("it names too few activations")
    results = []
    for at, backward in enumerate(ways):
        own = activations[at * count :]
        cell = _Cell(node, own, recurrence[at], bias[at, gates:], peepholes[at])
        projected = x @ weights[at].mT + bias[at, :gates]
        results.append(_scan(cell, projected, lengths, [one[at] for one in starts], backward))
    history, *last = (stack(parts, axis=-3).cast(dtype) for parts in zip(*results, strict=True))
    if is_batch_first:
        return [transposed(history, 2, 0, 1, 3), *(transposed(one, 1, 0, 2) for one in last)]
    return [history, *last]
