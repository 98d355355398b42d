"""The least and the greatest value that an integer result can hold, given its operands'."""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
import onnx_ir as ir

from tensorwright._onnx.nodes import attribute, constant, dims
from tensorwright._onnx.operators import words
from tensorwright._onnx.types import T

Range: TypeAlias = tuple[int, int]

INT32_MAX = 2**31 - 1
MOST_ELEMENTS = 2**30 - 1
"""The largest tensor that the guards allow for. Twice a size then still fits in 32 bits."""

_FIRST_INPUT = words("""Identity Reshape Flatten Transpose Squeeze Unsqueeze Tile Expand Slice Split
    Gather GatherElements GatherND DepthToSpace SpaceToDepth ReduceMax ReduceMin""")
_POSITIONS = words("Size NonZero ArgMax ArgMin")


def stored_range(content: Any) -> Range:
    """The range of an array's elements."""
    return (int(content.min()), int(content.max())) if content.size else (0, 0)


def held_range(dtype: ir.DataType | None) -> Range:
    """The values of a type that OpenVINO can hold."""
    if dtype is None or dtype == T.BOOL:
        return 0, 1
    limits = np.iinfo(dtype.numpy())
    return max(limits.min, -INT32_MAX), min(limits.max, INT32_MAX)


def within(inner: Range, outer: Range) -> bool:
    """Whether every value of `inner` is one of `outer`."""
    return outer[0] <= inner[0] and inner[1] <= outer[1]


def magnitude(*ranges: Range) -> int:
    """The greatest absolute value."""
    return max(abs(end) for ends in ranges for end in ends)


def result_range(output: ir.Value, known: Callable[[ir.Value], Range]) -> Range:
    """The range of `output` in unbounded arithmetic, where `known` gives the operands' ranges."""
    node = output.producer()
    assert node is not None
    name, operands = node.op_type, [value for value in node.inputs if value is not None]
    if name in _POSITIONS:
        return 0, MOST_ELEMENTS
    if name in _FIRST_INPUT:
        return known(operands[0])
    if name == "Shape":
        sizes = dims(operands[0]) or (None,)
        return min(size or 0 for size in sizes), max(size or MOST_ELEMENTS for size in sizes)
    if name in ("Constant", "ConstantOfShape"):
        fill = attribute(node, "value")
        return stored_range(constant(output) if fill is None else fill.numpy())
    if name == "Cast" and operands[0].dtype == T.BOOL:
        return 0, 1
    same = [known(value) for value in operands if value.dtype == output.dtype]
    if name in _ARITHMETIC:
        return _ARITHMETIC[name](*same)
    if name in ("Concat", "Where", "Min", "Max", "Clip"):
        return _hull(*same)
    if name in ("ScatterND", "ScatterElements"):
        return _hull(known(operands[0]), known(operands[2]))
    if name in ("Pad", "Trilu", "Relu"):
        return _hull(*same, (0, 0))
    if name == "Range":
        return _hull(*same[:2])
    if name in ("ReduceSum", "ReduceL1", "CumSum"):
        terms, (low, high) = _count(operands[0]), same[0]
        spread = terms * magnitude(same[0])
        return (0, spread) if name == "ReduceL1" else (terms * min(low, 0), terms * max(high, 0))
    if name in ("ReduceSumSquare", "ReduceProd", "MatMul"):
        return -(2**64), 2**64
    return held_range(output.dtype)


def _count(value: ir.Value) -> int:
    sizes = dims(value)
    return MOST_ELEMENTS if sizes is None or None in sizes else math.prod(filter(None, sizes))


def _hull(*ranges: Range) -> Range:
    return min(low for low, _ in ranges), max(high for _, high in ranges)


def _sum(*ranges: Range) -> Range:
    return sum(low for low, _ in ranges), sum(high for _, high in ranges)


def _negated(operand: Range) -> Range:
    return -operand[1], -operand[0]


def _product(left: Range, right: Range) -> Range:
    corners = [a * b for a in left for b in right]
    return min(corners), max(corners)


def _no_larger_than(bound: Range, *operands: Range) -> Range:
    signed = any(low < 0 for low, _ in operands)
    return (-magnitude(bound) if signed else 0), magnitude(bound)


_ARITHMETIC: dict[str, Callable[..., Range]] = {
    "Add": _sum,
    "Sum": _sum,
    "Sub": lambda left, right: _sum(left, _negated(right)),
    "Mul": _product,
    "Neg": _negated,
    "Abs": lambda operand: (0, magnitude(operand)),
    "Sign": lambda operand: (-1 if operand[0] < 0 else 0, 1),
    "Div": lambda left, right: _no_larger_than(left, left, right),
    "Mod": lambda left, right: _no_larger_than(right, left, right),
}
