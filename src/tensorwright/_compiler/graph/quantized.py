"""Products whose weights a file stores as integers, which stay as narrow as they are.

The import rules write such a product out as arithmetic, and folding that would widen the weights.
So this looks at the ONNX node behind the product, and gives one of two things:

- If the activations are integers too, a product of bytes with an int32 result. The zero points are
  taken out afterwards: `(x - a) @ (w - b)` is `x @ w - a * sum(w - b) - b * sum(x)`.
- Otherwise a float32 product whose weights are `BlockWeights`.
"""

from __future__ import annotations

import math
from functools import cache
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from tensorwright._base.mapping import release
from tensorwright._compiler.graph import building, nodes
from tensorwright._compiler.graph.block_weights import BlockLayout, Blocks, block_weights, unpacked
from tensorwright._compiler.graph.building import apply, converted, number
from tensorwright._compiler.graph.nodes import Map, Node
from tensorwright._compiler.llvm.types import FLOAT32, HALVES, INT8, INT32, UINT8, DType
from tensorwright._onnx.nodes import attribute, constant, is_constant, operand, operator

_LONGEST_BLOCK = 128
UNREADABLE = "its integer weights are not stored in a form that is compiled"
DEEPEST_EXACT_SUM = 32_768
"""With no more terms, a sum of products of bytes fits int32 whatever the zero points."""
_BITS = {ir.DataType.INT8: 8, ir.DataType.UINT8: 8, ir.DataType.INT4: 4, ir.DataType.UINT4: 4}
_INTEGER_PRODUCTS = {
    "MatMulInteger": (1, 3),
    "QLinearMatMul": (3, 5),
    "com.microsoft.DynamicQuantizeMatMul": (1, 3),
    "com.microsoft.MatMulIntegerToFloat": (1, 5),
    "com.microsoft.QAttention": (1, 7),
    "com.microsoft.QGemm": (3, 5),
}
"""The positions of the weights and of their zero point among each operator's operands."""
_QUANTIZE_DYNAMICALLY = ("DynamicQuantizeLinear", "com.microsoft.DynamicQuantizeMatMul")
_FLOAT_PRODUCTS = ("MatMul", "Gemm", "com.microsoft.FusedMatMul")


def is_quantized(source: ir.Node) -> bool:
    """Whether a node is a product whose weights are integers."""
    name = operator(source)
    is_stated = name in _INTEGER_PRODUCTS or name == "com.microsoft.MatMulNBits"
    return is_stated or (name in _FLOAT_PRODUCTS and bool(_dequantizer(source)))


def quantized_product(source: ir.Node, x: Node, shape: nodes.Shape) -> Node:
    """`x` times the weights of a node that `is_quantized`, or `NotCompilable`."""
    if (product := _product(source, x, shape)) is None:
        raise nodes.NotCompilable(UNREADABLE)
    return product


def range_end(source: ir.Node, kind: str, x: Node) -> Node | None:
    """The `"Min"` or `"Max"` from which a node takes its scale, if it quantises dynamically.

    Floats are compared as integers, which is several times as fast. That gives a wrong end only
    if it is on the other side of 0, where the range ends at 0 anyway. A NaN reaches one of the two.
    """
    if operator(source) not in _QUANTIZE_DYNAMICALLY or x.dtype != FLOAT32:
        return None
    bits = apply("Bitcast", x, dtype=INT32 if kind == "Max" else np.dtype(np.uint32))
    return apply("Bitcast", building.reduced("Max", bits, x.axes), dtype=FLOAT32)


def as_dequantized(x: Node) -> tuple[Node, Node] | None:
    """The int32 steps and their scale, if that is how the float32 `x` was made."""
    match x:
        case Map(function="Multiply", operands=[Map(function="Cast", operands=[steps]), scale]):
            is_plain = (x.dtype, steps.dtype, steps.shape) == (FLOAT32, INT32, x.shape)
            return (steps, scale) if is_plain else None
    return None


def as_unsigned(steps: Node) -> tuple[Node, Node] | None:
    """uint8 values, as the processor multiplies them, and the zero point that gives `steps`."""
    match steps:
        case Map(function="Subtract", operands=[Map(function="Cast", operands=[values]), zero]):
            pass
        case Map(function="Cast", operands=[values]):
            zero = number(0, INT32)
        case _:
            return None
    if values.shape != steps.shape or values.dtype not in (INT8, UINT8):
        return None
    if values.dtype == INT8:
        zero = folded("Add", zero, number(128, INT32))
    return to_unsigned(values), zero


def to_unsigned(x: Node) -> Node:
    """Bytes as uint8, with 128 added if they are int8."""
    if x.dtype == UINT8:
        return x
    return apply("Xor", apply("Bitcast", x, dtype=UINT8), number(128, UINT8))


def to_signed(x: Node) -> Node:
    """The int8 that `to_unsigned` turns into `x`."""
    return apply("Bitcast", apply("Xor", x, number(128, UINT8)), dtype=INT8)


def folded(function: str, *operands: Node, dtype: DType | None = None) -> Node:
    """An element-wise function, which is computed ahead of time if its operands are constants."""
    node = apply(function, *operands, dtype=dtype)
    if not all(isinstance(x, nodes.Constant | nodes.Number) for x in operands):
        return node

    def read() -> Any:
        return building.evaluate(function, node.dtype, [*map(building.array_of, operands)])

    key = building.content_key(function, *operands)
    return building.constant(node.shape, node.dtype, read, key)


def _product(source: ir.Node, x: Node, shape: nodes.Shape) -> Node | None:
    name = operator(source)
    if name == "com.microsoft.MatMulNBits":
        weights = _stored_blocks(source)
    elif name in _INTEGER_PRODUCTS:
        values, zero = (operand(source, at) for at in _INTEGER_PRODUCTS[name])
        return _integer_product(x, values, zero, shape, bool(attribute(source, "transB")))
    elif found := _dequantizer(source):
        if product := _product_of_dequantized(x, *found, shape):
            return product
        weights = _dequantized_blocks(*found)
    else:
        return None
    if weights is None or x.dtype not in (FLOAT32, *HALVES) or x.dim(-1) != weights.dim(-2):
        return None
    return converted(nodes.MatMul((converted(x, FLOAT32), weights), shape, FLOAT32), x.dtype)


def _integer_product(
    x: Node, values: ir.Value | None, zero: ir.Value | None, shape: nodes.Shape, is_transposed: bool
) -> Node | None:
    stored, zeros = _stored(values), np.zeros((), INT32) if zero is None else constant(zero)
    if stored is None or zeros is None or _BITS.get(stored.dtype) != 8 or len(stored.shape) != 2:
        return None
    inputs, outputs = stored.shape.numpy()[:: -1 if is_transposed else 1]
    tokens, x_zero = as_unsigned(x) or (None, None)
    fits = x.dim(-1) == inputs > 1 and zeros.shape in ((), (1,), (outputs,))
    if not (tokens and x_zero and fits and x_zero.dim(-1) == 1):
        return None
    is_unsigned = stored.dtype == ir.DataType.UINT8
    offsets = zeros.astype(INT32).reshape(-1) - 128 * is_unsigned

    def read() -> NDArray[Any]:
        array: NDArray[Any] = stored.numpy()
        if is_unsigned:
            given, array = array, (array ^ 128).view(INT8)
            release(given)
        return array.T if is_transposed else array

    @cache
    def negated_sums() -> NDArray[Any]:
        totals = (array := read()).sum(axis=0, dtype=INT32)
        release(array)
        return np.asarray(inputs * offsets - totals)

    key = building.content_key("signed bytes", stored, is_transposed)
    weights = building.constant((inputs, outputs), INT8, read, key)
    sums_key = building.content_key(key, offsets.tobytes())
    sums = building.constant((outputs,), INT32, negated_sums, sums_key)
    product: Node = nodes.MatMul((tokens, weights), shape, INT32)
    product = apply("Add", product, folded("Multiply", x_zero, sums))
    if offsets.any():
        totals = building.reduced("Sum", converted(tokens, INT32), [-1])
        excess = apply("Multiply", totals, building.array_constant(offsets))
        product = apply("Subtract", product, excess)
    return product


def _dequantizer(product: ir.Node) -> tuple[ir.Node, bool] | None:
    """The `DequantizeLinear` of a stored matrix that gives the weights, and if they are turned."""
    source, is_transposed = _producer(product, 1), bool(attribute(product, "transB"))
    if source and operator(source) == "Identity":
        source = _producer(source, 0)
    if source and operator(source) == "Transpose":
        is_transposed ^= [*attribute(source, "perm", [1, 0])] == [1, 0]
        source = _producer(source, 0)
    if not (source and source.op_type == "DequantizeLinear"):
        return None
    stored = [_stored(x) for x in source.inputs if x]
    if None in stored or not (values := stored[0]) or values.dtype not in _BITS:
        return None
    return (source, is_transposed) if len(values.shape) == 2 else None


def _producer(node: ir.Node, position: int) -> ir.Node | None:
    return value.producer() if (value := operand(node, position)) else None


def _is_by_column(dequantizer: ir.Node, is_transposed: bool) -> bool:
    """Whether all of a column's weights have one scale and one zero point."""
    is_uniform = all(_stored(x).size == 1 for x in dequantizer.inputs[1:] if x)
    is_along_columns = attribute(dequantizer, "axis", 1) % 2 != is_transposed
    return not attribute(dequantizer, "block_size") and (is_uniform or is_along_columns)


def _product_of_dequantized(
    x: Node, dequantizer: ir.Node, is_transposed: bool, shape: nodes.Shape
) -> Node | None:
    """As static quantisation writes it. Both scales can wait until after the product."""
    steps, scale = as_dequantized(x) or (None, None)
    is_exact = isinstance(depth := x.dim(-1), int) and depth <= DEEPEST_EXACT_SUM
    if not (steps and scale and is_exact and scale.dim(-1) == 1):
        return None
    if not _is_by_column(dequantizer, is_transposed):
        return None
    values, zero = dequantizer.inputs[0], operand(dequantizer, 2)
    if (sums := _integer_product(steps, values, zero, shape, is_transposed)) is None:
        return None
    scales = building.array_constant(_stored(dequantizer.inputs[1]).numpy().astype(FLOAT32).ravel())
    return apply("Multiply", converted(sums, FLOAT32), folded("Multiply", scale, scales))


def _dequantized_blocks(dequantizer: ir.Node, is_transposed: bool) -> Node | None:
    values, scales = map(_stored, dequantizer.inputs[:2])
    zeros = _stored(operand(dequantizer, 2))
    inputs, outputs = values.shape.numpy()[:: -1 if is_transposed else 1]
    if _is_by_column(dequantizer, is_transposed):
        given = _LONGEST_BLOCK * math.ceil(inputs / _LONGEST_BLOCK)
    elif attribute(dequantizer, "axis", 1) % 2 == is_transposed:
        given = attribute(dequantizer, "block_size", 0) or 1
    else:
        return None
    bits, size = _BITS[values.dtype], math.gcd(given, _LONGEST_BLOCK)
    shift = (1 << bits - 1) * (values.dtype in (ir.DataType.INT8, ir.DataType.INT4))
    is_centred = shift and not (zeros and zeros.numpy().astype(INT32).any())
    count = math.ceil(inputs / size)

    def by_block(array: NDArray[Any]) -> NDArray[Any]:
        columns = array.reshape(-1, 1) if array.ndim < 2 else array if is_transposed else array.T
        return np.broadcast_to(columns.repeat(given // size, axis=1)[:, :count], (outputs, count))

    def read() -> Blocks:
        unsigned = np.zeros((outputs, count * size), UINT8)
        array = values.numpy()
        unsigned[:, :inputs] = (array if is_transposed else array.T).astype(INT8).view(UINT8)
        release(array)
        unsigned += np.uint8(shift)
        packed: Any = unsigned if bits == 8 else unsigned[:, ::2] & 15 | unsigned[:, 1::2] << 4
        points = zeros.numpy().astype(INT32) if zeros else np.zeros((), INT32)
        by_blocks = None if is_centred else by_block((points + shift).astype(UINT8))
        return Blocks(packed.reshape(outputs, count, -1), by_block(scales.numpy()), by_blocks)

    layout = BlockLayout(bits, size, None if is_centred else UINT8)
    key = building.content_key(values, scales, zeros, given, is_transposed)
    return block_weights((inputs, outputs), layout, read, key, allows_int8=False)


def _stored_blocks(source: ir.Node) -> Node | None:
    given = [operand(source, at) for at in (1, 2, 3)]
    values, scales, zeros = stored = [*map(_stored, given)]
    if not (values and scales) or [*map(bool, stored)] != [*map(bool, given)]:
        return None
    inputs, outputs, block = (attribute(source, name) for name in ("K", "N", "block_size"))
    bits, size = attribute(source, "bits", 4), math.gcd(block, _LONGEST_BLOCK)
    has_integer_zeros = bool(zeros and zeros.dtype == ir.DataType.UINT8)
    count = math.ceil(inputs / size)

    def by_block(array: NDArray[Any]) -> NDArray[Any]:
        return array.reshape(outputs, -1).repeat(block // size, axis=1)[:, :count]

    def read() -> Blocks:
        points = zeros.numpy().reshape(outputs, -1) if zeros else None
        if points is not None:
            points = by_block(unpacked(points, bits) if has_integer_zeros else points)
        parts = values.numpy().reshape(outputs, -1, size * bits // 8)[:, :count]
        return Blocks(parts, by_block(scales.numpy()), points)

    layout = BlockLayout(bits, size, (UINT8 if has_integer_zeros else FLOAT32) if zeros else None)
    allows_int8 = attribute(source, "accuracy_level") == 4
    key = building.content_key(*stored, layout, inputs, outputs, allows_int8)
    return block_weights((inputs, outputs), layout, read, key, allows_int8)


def _stored(value: ir.Value | None) -> Any:
    """A constant's tensor, which is not read, or else `None`."""
    return ir.convenience.get_const_tensor(value) if value and is_constant(value) else None
