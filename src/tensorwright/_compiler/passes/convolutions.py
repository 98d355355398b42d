"""Folding batch normalisations into convolutions, and preparing the narrow ones."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from tensorwright._base.mapping import release
from tensorwright._compiler.graph import building, nodes
from tensorwright._compiler.graph.building import array_of, broadcast, number
from tensorwright._compiler.graph.nodes import Convolution, Node, resized
from tensorwright._compiler.graph.traversal import Outputs, rebuild, sole_readers, with_operands
from tensorwright._compiler.llvm.types import FLOAT32, FLOAT64

_AFFINE = ("Add", "Subtract", "Multiply", "Divide")


def fold_into_convolutions(outputs: Outputs) -> Outputs:
    """A constant scale or shift for each channel of the result joins the weights and the bias."""
    read_once = sole_readers(outputs)

    def make(original: Node, node: Node) -> Node:
        if not (isinstance(node, nodes.Map) and node.function in _AFFINE):
            return node
        for at in (0, 1) if node.function in ("Add", "Multiply") else (0,):
            layer, other = node.operands[at], node.operands[1 - at]
            is_fixed = isinstance(other, nodes.Constant | nodes.Number) and not other.shape[:-1]
            if not isinstance(layer, Convolution) or layer.has_byte_weights:
                continue
            if original.operands[at] in read_once and is_fixed and layer.shape == node.shape:
                return _folded(layer, node.function, other) or node
        return node

    return rebuild(outputs, make)


def _folded(layer: Convolution, function: str, other: Node) -> Node | None:
    (x, weights, bias), values = layer.operands, array_of(other)
    shifted = building.evaluate(function, FLOAT32, [array_of(bias), values])
    assert shifted is not None
    if function in ("Multiply", "Divide"):
        with np.errstate(all="ignore"):
            factors = values.astype(FLOAT64) ** (1 if function == "Multiply" else -1)
        if not (np.abs(factors) < 2**32).all():  # The weights might overflow where no result does.
            return None
        weights = _scaled(layer, factors.reshape(-1, 1), function, other)
    return with_operands(layer, (x, weights, building.array_constant(shifted)))


def _scaled(layer: Convolution, factors: np.ndarray, *recipe: str | Node) -> Node:
    weights, channels = layer.operands[1], layer.channels

    def read() -> np.ndarray:
        scaled = (stored := array_of(weights)).reshape(channels, -1) * factors
        release(stored)
        return np.asarray(scaled)

    return building.constant(weights.shape, FLOAT32, read, building.content_key(weights, *recipe))


def prepared_convolution(layer: Node) -> Node | None:
    if not isinstance(layer, Convolution):
        return None
    (x, weights, bias, *others), last = layer.operands, layer.windows[-1]
    is_one_pixel = all(node.dim(axis) == 1 for node in (x, layer) for axis in layer.window_axes)
    if (
        is_one_pixel
        and not layer.has_byte_weights
        and layer.taps == layer.groups == 1
        and not any(w.before for w in layer.windows)
    ):
        # As a dense layer, a gate's product takes all the rows of a batch together.
        inputs, outputs = building.fixed_shape([x.dim(-1), layer.channels])
        if min(inputs, outputs) > 1:
            key = building.content_key("transposed", weights, outputs)
            matrix = building.constant(
                (inputs, outputs), FLOAT32, lambda: array_of(weights).reshape(outputs, -1).T, key
            )
            shifts = building.array_constant(np.broadcast_to(array_of(bias), outputs))
            return nodes.Dense((x, matrix, shifts), layer.shape, FLOAT32)
    if not (layer.has_few_inputs and (last.before or last.after)):
        return None
    # With the padding of its lines written out, each line of a window is one run of memory.
    padding = others[-1] if others else number(0)
    before, after = (broadcast(padding, resized(x.shape, -2, n)) for n in last[-2:])
    return replace(
        layer,
        operands=(building.joined([before, x, after], -2), weights, bias, *others),
        windows=(*layer.windows[:-1], last._replace(before=0, after=0)),
    )
