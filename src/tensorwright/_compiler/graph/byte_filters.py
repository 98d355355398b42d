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
from tensorwright._compiler.graph.nodes import (
    Concat,
    Constant,
    Convolution,
    Map,
    Node,
    NotCompilable,
    Number,
)
from tensorwright._compiler.graph.operation import Operation, shape_of
from tensorwright._compiler.graph.quantized import (
    DEEPEST_EXACT_SUM,
    UNREADABLE,
    as_dequantized,
    as_unsigned,
    folded,
)
from tensorwright._compiler.llvm.types import FLOAT32, INT8, INT32, UINT8
from tensorwright._graph import Op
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
        if (pixels := _as_bytes(_unpadded(x))) is None:
            raise NotCompilable("its pixels are not bytes with one zero point")
        return moved(_exact(layer, x, *pixels, *_signed(values, zeros), bias), -1, axis)
    if dequantizer is None or attribute(dequantizer, "block_size"):
        raise NotCompilable(UNREADABLE)
    values, scales, zeros = stored = [given(dequantizer, at) for at in range(3)]
    is_stored = all(isinstance(y, Constant | Number) for y in stored)
    is_transposed = source.op_type == "ConvTranspose"
    along = attribute(dequantizer, "axis", 1) % (1 - axis)
    is_by_filter = not (scales.shape or zeros.shape) or along == is_transposed
    if not (is_stored and is_by_filter and layer.dtype == FLOAT32):
        raise NotCompilable(UNREADABLE)
    if is_transposed:
        values, scales, zeros = _of_phases(call, values, scales, zeros)
    (weights, zeros), scales = _signed(values, zeros), converted(scales, FLOAT32)
    steps, scale = as_dequantized(_unpadded(x)) or (None, None)
    is_exact = layer.taps * layer.inputs <= DEEPEST_EXACT_SUM
    if steps and scale and not scale.shape and is_exact and (pixels := _as_bytes(steps)):
        sums = converted(_exact(layer, x, *pixels, weights, zeros, number(0, INT32)), FLOAT32)
        scales = folded("Multiply", scale, scales)
    else:
        sums = replace(layer, operands=(layer.operands[0], weights, number(0), zeros, number(0)))
    return moved(apply("Add", apply("Multiply", sums, scales), bias), -1, axis)


def _of_phases(call: Operation, values: Node, *parameters: Node) -> list[Node]:
    """A transposed convolution's rule rearranges its floats. The same moves serve their bytes."""
    moves, floats = list[Op](), call.op._inputs[1]
    while floats._op._primitive.moves_data:
        moves.insert(0, floats._op)
        floats = floats._op._inputs[0]
    shape = building.fixed_shape(shape_of(floats))

    def rearranged(array: NDArray[Any]) -> NDArray[Any]:
        for op in moves:
            array = op._primitive.compute(array, *(x._spec.value for x in op._inputs[1:]))
        return array

    def by_filter(x: Node) -> Node:
        spread = rearranged(np.broadcast_to(array_of(x).reshape(-1, *[1] * len(shape[2:])), shape))
        return building.array_constant(spread.reshape(len(spread), -1)[:, 0].copy())

    def read() -> NDArray[Any]:
        return rearranged(array_of(values).reshape(shape))

    key = building.content_key("phases", values, call.operands[1])
    filters = building.constant(call.operands[1].shape, values.dtype, read, key)
    return [filters, *(by_filter(x) if x.shape else x for x in parameters)]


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


def _as_bytes(steps: Node) -> tuple[Node, Node] | None:
    """uint8 pixels and their one zero point, if that is a byte too, as their padding must be."""
    match found := as_unsigned(steps):
        case _, Number(value=value):
            return found if value in range(256) else None
        case _, Map(function="Cast", operands=[zero], shape=()):
            return found if zero.dtype == UINT8 else None
        case _, Map(function="Add", operands=[Map(function="Cast") as wide, Number(value=128)]):
            return found if wide.operands[0].dtype == INT8 and not wide.shape else None
    return None


def _exact(
    layer: Convolution, x: Node, pixels: Node, zero: Node, weights: Node, zeros: Node, bias: Node
) -> Node:
    """The sums for `x`, which is `pixels - zero` times some scale.

    The pixels' zero point is what pads them, so the same amount is taken out of every sum.
    """
    channels, depth = layer.channels, layer.taps * layer.inputs

    def read() -> NDArray[Any]:
        totals = (array := array_of(weights)).reshape(channels, -1).sum(axis=1, dtype=INT32)
        release(array)
        return np.asarray(depth * array_of(zeros) - totals)

    key = building.content_key("lost to a zero point", weights, zeros, channels)
    shift = folded("Multiply", zero, building.constant((channels,), INT32, read, key))
    is_static, fill = isinstance(zero, Number), folded("Cast", zero, dtype=UINT8)
    is_padded = any(window.before or window.after for window in layer.windows)
    operands = (
        moved(_padded_like(x, pixels, fill), -1 - len(layer.windows), -1),
        weights,
        folded("Add", bias, shift) if is_static else bias,
        zeros,
        fill if is_padded else number(0, UINT8),
    )
    sums = replace(layer, operands=operands, dtype=INT32)
    return sums if is_static else apply("Add", sums, shift)


def _is_padding(x: Node) -> bool:
    return isinstance(zero := building.unbroadcast(x), Number) and not zero.value


def _unpadded(x: Node) -> Node:
    """`x` without the zeros that the rule joins to it where only a call knows their number."""
    inner = [y for y in x.operands if not _is_padding(y)] if isinstance(x, Concat) else []
    return _unpadded(inner[0]) if len(inner) == 1 else x


def _padded_like(x: Node, pixels: Node, fill: Node) -> Node:
    if _is_padding(x):
        return building.broadcast(fill, x.shape)
    if not isinstance(x, Concat) or _unpadded(x) is x:
        return pixels
    return building.joined([_padded_like(part, pixels, fill) for part in x.operands], x.axis)
