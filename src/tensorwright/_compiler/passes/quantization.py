"""Making the arithmetic around quantised layers cheap, without changing any value.

- Functions of bytes are worked out beforehand, by `byte_functions`.
- A quantisation takes no division and no conversion to an integer.
- int8 is stored as uint8, with 128 added, since that is what products read.
- Both ends of a dynamic range are found in one pass.
- Scales and zero points are read from memory, so that like layers share their machine code.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from tensorwright._compiler.graph import building, nodes
from tensorwright._compiler.graph.building import apply, converted, number
from tensorwright._compiler.graph.nodes import Concat, Map, Node, Number, Pool, times
from tensorwright._compiler.graph.quantized import as_dequantized, to_signed
from tensorwright._compiler.graph.traversal import Outputs, ordered, rewrite, with_operands
from tensorwright._compiler.llvm.types import FLOAT32, INT8, INT32, UINT8
from tensorwright._compiler.passes.byte_functions import BYTES, move_bytes, tabulate
from tensorwright._compiler.passes.simplify import simplify

_SHORTEST_LINE = 128
"""With fewer channels, the range of a whole line of pixels is found at once."""
_USUAL_SCALES = (2.0**-60, 2.0**60)
"""Between these, neither a scale's inverse nor a remainder leaves the normal floats."""


def arrange_quantization(outputs: Outputs) -> Outputs:
    if not any(map(_as_rounding, ordered(outputs.values()))):
        return outputs
    outputs = tabulate(move_bytes(simplify(outputs)))
    outputs = rewrite(rewrite(outputs, _on_unsigned_bytes), _with_shared_range)
    # This pass also merges the equal nodes that the two ends of a range were given.
    return rewrite(outputs, _with_stored_parameters)


def _as_rounding(node: Node) -> tuple[Node, Node] | None:
    """The floats and the zero point, if `node` rounds to bytes as the import rules do."""
    match node:
        case Map(function="Cast", operands=[Map(function="Clip") as clip]) if node.dtype in BYTES:
            limits = [getattr(x, "value", None) for x in clip.operands[1:]]
            if limits != [np.iinfo(node.dtype).min, np.iinfo(node.dtype).max]:
                return None
        case _:
            return None
    match clip.operands[0]:
        case Map(function="Add", operands=[Map(function="Round", operands=[x]), zero]):
            is_fixed = isinstance(zero, Number) and zero.value in range(-128, 256)
            is_byte = getattr(zero, "function", "") == "Cast" and zero.operands[0].dtype in BYTES
            return (x, zero) if x.dtype == FLOAT32 and (is_fixed or is_byte) else None
    return None


def _on_unsigned_bytes(node: Node) -> Node | None:
    """Each int8 result becomes `to_signed` of uint8, which moves on until something widens it."""
    if rounding := _as_rounding(node):
        x, zero = rounding
        if node.dtype == UINT8:
            return _rounded(x, zero)
        return to_signed(_rounded(x, _plus(zero, 128)))
    first = _unsigned(node.operands[0]) if node.operands else None
    match node:
        case Map(
            function="Xor", operands=[Map(function="Bitcast", operands=[x]), Number(value=128)]
        ):
            return _unsigned(x) if node.dtype == UINT8 else None
        case Map(function="Cast") if first and node.dtype in (INT32, FLOAT32):
            return apply("Subtract", converted(first, node.dtype), number(128, node.dtype))
        case Map(function="Subtract", operands=[Map(function="Subtract") as inner, Number() as b]):
            if node.dtype == INT32 and isinstance(inner.operands[1], Number):
                return apply("Subtract", inner.operands[0], _plus(inner.operands[1], b.value))
        case nodes.View() | nodes.Reshape() | nodes.Gather() | Pool() if first:
            return to_signed(replace(node, operands=(first, *node.operands[1:]), dtype=UINT8))
        case Concat() if first:
            parts = tuple(filter(None, map(_unsigned, node.operands)))
            if len(parts) == len(node.operands):
                return to_signed(replace(node, operands=parts, dtype=UINT8))
    return None


def _plus(x: Node, amount: float) -> Node:
    if isinstance(x, Number):
        return number(x.value + amount, x.dtype)
    return apply("Add", x, number(amount, x.dtype))


def _unsigned(x: Node) -> Node | None:
    match x:
        case Map(
            function="Bitcast", operands=[Map(function="Xor", operands=[y, Number(value=128)])]
        ):
            return y if (x.dtype, y.dtype) == (INT8, UINT8) else None
    return None


def _rounded(x: Node, zero: Node) -> Node:
    match x:
        case Map(function="Divide", operands=[y, Number(value=scale)]):
            if _USUAL_SCALES[0] < scale < _USUAL_SCALES[1]:
                x = apply("CountSteps", y, number(scale), number(1 / np.float32(scale)))
    return apply("RoundToByte", x, zero, dtype=UINT8)


def _with_shared_range(node: Node) -> Node | None:
    """One end of a dynamic range, as `range_end` writes it, from kernels that find both.

    With its sign bit flipped, the largest uint32 is the largest int32.
    """
    bits = node
    while isinstance(bits, nodes.Reduce) and bits.kind == "Max":
        [bits] = bits.operands
    if node.shape or bits is node or getattr(bits, "function", "") != "Bitcast":
        return None
    if bits.dtype not in (INT32, np.uint32):
        return None
    [x], flips = bits.operands, np.array([[0], [np.iinfo(INT32).min]], INT32)
    is_short = x.dim(-1) in range(_SHORTEST_LINE) and not isinstance(x, nodes.View)
    outer, length = x.shape[: -1 - is_short], times(*x.shape[-1 - is_short :])
    twice = building.broadcast(building.reshaped(x, (*outer, 1, length)), (*outer, 2, length))
    signed = Map((twice,), twice.shape, INT32, "Bitcast")
    both = apply("Xor", signed, building.array_constant(flips))
    ends = building.reduced("Max", both, [axis for axis in both.axes if axis != -2])
    at = int(bits.dtype != INT32)
    end = apply("Xor", building.sliced(ends, -2, at, 1), number(flips[at, 0], INT32))
    return apply("Bitcast", end, dtype=bits.dtype)


def _with_stored_parameters(node: Node) -> Node | None:
    match node:
        case Map(function="Subtract", operands=[Map(function="Cast", operands=[x]), _]):
            has_parameters = x.dtype in BYTES
        case Map(function=function):
            is_scale = function == "Multiply" and (not node.shape or bool(as_dequantized(node)))
            has_parameters = is_scale or function in ("CountSteps", "RoundToByte")
        case _:
            return None
    return with_operands(node, tuple(map(_stored, node.operands))) if has_parameters else None


def _stored(x: Node) -> Node:
    """Each has a key of its own, or layers would differ by which of their numbers are equal."""
    if not isinstance(x, Number):
        return x
    return nodes.Constant((), (), x.dtype, lambda: building.array_of(x), object())
