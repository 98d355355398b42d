"""The rules for convolutions and pools, whose nodes have their channels on the last axis."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tensorwright._compiler.graph import building, nodes
from tensorwright._compiler.graph.building import apply, broadcast, converted, moved, number
from tensorwright._compiler.graph.nodes import Node, NotCompilable, plus, resized
from tensorwright._compiler.graph.operation import Operation
from tensorwright._compiler.llvm.types import FLOAT32
from tensorwright._onnx.windows import Window

_MOST_TAPS = 4096


def convolution(call: Operation) -> Node:
    (_, weights, *bias), groups = call.operands, call.primitive.groups
    if not all(isinstance(x, nodes.Constant | nodes.Number) for x in call.operands[1:]):
        raise NotCompilable("a convolution whose weights are computed in each call is not compiled")
    _, inputs, *taps = building.fixed_shape(call.operand_shape(1))
    x, shape, windows = _channels_last(call, taps, call.primitive.dilations)
    if x.dim(-1) != inputs * groups:
        raise NotCompilable("its operands' sizes may not fit together")
    operands = x, weights, bias[0] if bias else number(0)
    result = nodes.Convolution(operands, shape, x.dtype, windows, groups)
    return moved(result, -1, -1 - len(windows))


def pool(call: Operation) -> Node:
    taps, is_mean = call.primitive.window, call.primitive.average
    x, shape, windows = _channels_last(call, taps, [1] * len(taps))
    result: Node = nodes.Pool(
        (converted(x, FLOAT32),), shape, FLOAT32, windows, "Sum" if is_mean else "Max"
    )
    if is_mean:
        counts: Node = number(math.prod(taps))
        if any(call.primitive.pads):
            plane = slice(-1 - len(taps), None)
            ones = broadcast(number(1), resized(x.shape, -1, 1)[plane])
            counts = nodes.Pool((ones,), resized(shape, -1, 1)[plane], FLOAT32, windows, "Sum")
        result = apply("Divide", result, counts)
    return moved(converted(result, call.dtype), -1, -1 - len(windows))


def _channels_last(
    call: Operation, taps: Sequence[int], dilations: Sequence[int]
) -> tuple[Node, nodes.Shape, tuple[Window, ...]]:
    """The operand, the result's shape, and the windows."""
    count, pads = len(taps), call.primitive.pads
    (rows, channels, *positions), x = call.shape, call.operands[0]
    if count > 2 or not 0 < math.prod(taps) <= _MOST_TAPS:
        raise NotCompilable(f"a window of {list(taps)} is not compiled")
    if not isinstance(channels, int) or 0 in x.shape or min(pads) < 0:
        raise NotCompilable("it needs a fixed number of channels, and no negative padding")
    windows = tuple(map(Window, taps, call.primitive.strides, dilations, pads, pads[count:]))
    for axis, window in enumerate(windows, -count):
        call.require(plus(x.dim(axis), window.before + window.after - window.reach))
    return moved(x, -1 - count, -1), (rows, *positions, channels), windows
