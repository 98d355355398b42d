"""Convolutions whose filters a file stores as bytes, which stay as they are.

As in `quantized`, the sums are exact integers if the pixels are bytes too. Otherwise they are
floats. Either way the scales are applied afterwards, in the epilogue.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from tensorwright._base.mapping import release
from tensorwright._compiler.graph import building
from tensorwright._compiler.graph.building import apply, array_of, converted, moved, number
from tensorwright._compiler.graph.nodes import Constant, Convolution, Node, NotCompilable, Number
from tensorwright._compiler.graph.operation import Operation
from tensorwright._compiler.graph.quantized import (
    DEEPEST_EXACT_SUM,
    UNREADABLE,
    as_dequantized,
    as_unsigned,
    folded,
)
from tensorwright._compiler.llvm.types import FLOAT32, INT8, INT32, UINT8
from tensorwright._onnx.nodes import attribute, operand
from tensorwright._onnx.operators import INTEGER_CONVOLUTIONS
from tensorwright._onnx.quantization import dequantizer_of

_WEIGHTS_AND_ZEROS = {"ConvInteger": (1, 3), "QLinearConv": (3, 5)}


def byte_convolution(
    call: Operation, source: ir.Node, plain: Node, node_of: Callable[[ir.Value], Node]
) -> Node:
    """What takes the place of `plain`, the translation of a convolution that widens its filters."""
    layer = plain if isinstance(plain, Convolution) else plain.operands[0]
    dequantizer = dequantizer_of(source, 1)
    if not (isinstance(layer, Convolution) and (dequantizer or layer.dtype == INT32)):
        return plain

    def given(node: ir.Node, position: int) -> Node:
        return node_of(value) if (value := operand(node, position)) else number(0, INT32)

    x, bias, axis = call.operands[0], layer.operands[2], -1 - len(layer.windows)
    if source.op_type in INTEGER_CONVOLUTIONS:
        values, zeros = (given(source, at) for at in _WEIGHTS_AND_ZEROS[source.op_type])
        return moved(_exact(layer, x, *_signed(values, zeros), bias), -1, axis)
    assert dequantizer is not None
    values, scales, zeros = (given(dequantizer, at) for at in range(3))
    is_by_filter = not scales.shape or attribute(dequantizer, "axis", 1) in (0, axis - 1)
    is_plain = (source.op_type, layer.dtype) == ("Conv", FLOAT32)
    if not (is_plain and is_by_filter) or attribute(dequantizer, "block_size"):
        raise NotCompilable(UNREADABLE)
    (weights, zeros), scales = _signed(values, zeros), converted(scales, FLOAT32)
    steps, scale = as_dequantized(x) or (None, None)
    is_exact = layer.taps * layer.inputs <= DEEPEST_EXACT_SUM
    if steps and scale and not scale.shape and is_exact and as_unsigned(steps):
        sums = converted(_exact(layer, steps, weights, zeros, number(0, INT32)), FLOAT32)
        scales = folded("Multiply", scale, scales)
    else:
        sums = replace(layer, operands=(layer.operands[0], weights, number(0), zeros, number(0)))
    return moved(apply("Add", apply("Multiply", sums, scales), bias), -1, axis)


def _signed(values: Node, zeros: Node) -> tuple[Node, Node]:
    """The filters as int8, and their zero points as int32."""
    is_stored = all(isinstance(x, Constant | Number) for x in (values, zeros))
    if not is_stored or values.dtype not in (INT8, UINT8) or zeros.shape[1:]:
        raise NotCompilable(UNREADABLE)
    is_unsigned = values.dtype == UINT8

    def read() -> NDArray[Any]:
        signed: NDArray[Any] = ((stored := array_of(values)) ^ np.uint8(128)).view(INT8)
        release(stored)
        return signed

    key = building.content_key("signed bytes", values)
    weights = building.constant(values.shape, INT8, read, key) if is_unsigned else values
    points = array_of(zeros).astype(INT32) - 128 * is_unsigned
    return weights, building.array_constant(points) if points.any() else number(0, INT32)


def _exact(layer: Convolution, steps: Node, weights: Node, zeros: Node, bias: Node) -> Node:
    """The pixels' zero point is what pads them, so the same amount is taken out of every sum."""
    pixels, zero = as_unsigned(steps) or (None, None)
    if not (pixels and zero) or zero.shape:
        raise NotCompilable("its pixels are not bytes with one zero point")
    channels, depth = layer.channels, layer.taps * layer.inputs

    def read() -> NDArray[Any]:
        totals = (array := array_of(weights)).reshape(channels, -1).sum(axis=1, dtype=INT32)
        release(array)
        return np.asarray(depth * array_of(zeros) - totals)

    key = building.content_key("lost to a zero point", weights, zeros, channels)
    shift = folded("Multiply", zero, building.constant((channels,), INT32, read, key))
    is_static = isinstance(zero, Number)
    is_padded = any(window.before or window.after for window in layer.windows)
    operands = (
        moved(pixels, -1 - len(layer.windows), -1),
        weights,
        folded("Add", bias, shift) if is_static else bias,
        zeros,
        folded("Cast", zero, dtype=UINT8) if is_padded else number(0, UINT8),
    )
    sums = replace(layer, operands=operands, dtype=INT32)
    return sums if is_static else apply("Add", sums, shift)
