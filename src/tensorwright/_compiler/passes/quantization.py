"""Making the arithmetic around quantised layers cheap, without changing any value.

- The largest of a window is found among the bytes, before they become floats.
- A quantisation takes no division and no conversion to an integer.
- int8 is stored as uint8, with 128 added, since that is what products read.
- Scales and zero points are read from memory, so that like layers share their machine code.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from tensorwright._compiler.graph import building, nodes
from tensorwright._compiler.graph.building import apply, converted, number
from tensorwright._compiler.graph.nodes import Concat, Map, Node, Number, Pool
from tensorwright._compiler.graph.quantized import as_dequantized
from tensorwright._compiler.graph.traversal import Outputs, ordered, rewrite, with_operands
from tensorwright._compiler.llvm.types import FLOAT32, INT8, INT32, UINT8
from tensorwright._compiler.passes.simplify import simplify

_BYTES = (INT8, UINT8)
_USUAL_SCALES = (2.0**-60, 2.0**60)


def arrange_quantization(outputs: Outputs) -> Outputs:
    if not any(map(_as_rounding, ordered(outputs.values()))):
        return outputs
    outputs = simplify(outputs)
    for rule in (_pooled_as_bytes, _on_unsigned_bytes, _with_stored_parameters):
        outputs = rewrite(outputs, rule)
    return outputs


def _pooled_as_bytes(node: Node) -> Node | None:
    match node:
        case Pool(kind="Max", operands=[x]):
            return _largest(node, x)
        case Map(function="Cast", operands=[Map(function="Cast", operands=[x]) as wide]):
            return x if x.dtype == node.dtype in _BYTES and wide.dtype == FLOAT32 else None
    return None


def _largest(pool: Pool, x: Node) -> Node | None:
    """The pool of `x`, if that is an increasing function of bytes."""
    match x:
        case Node() if x.dtype in _BYTES:
            return replace(pool, operands=(x,), dtype=x.dtype)
        case Map(function="Cast", operands=[y]) if y.dtype.kind in "iu" and x.dtype.itemsize == 4:
            is_increasing = x.dtype.kind != "u"
        case Map(function="Subtract", operands=[Map(function="Cast") as y, Number(value=zero)]):
            is_increasing = y.operands[0].dtype in _BYTES and abs(zero) < 256
        case Map(function="Multiply", operands=[y, Number(value=scale)]):
            is_increasing = x.dtype == FLOAT32 and 0 < scale < np.inf
        case _:
            return None
    found = _largest(pool, y) if is_increasing else None
    return found and replace(x, operands=(found, *x.operands[1:]), shape=pool.shape)


def _as_rounding(node: Node) -> tuple[Node, Node] | None:
    """The floats and the zero point, if `node` rounds to bytes as the import rules do."""
    match node:
        case Map(function="Cast", operands=[Map(function="Clip") as clip]) if node.dtype in _BYTES:
            limits = [getattr(x, "value", None) for x in clip.operands[1:]]
            if limits != [np.iinfo(node.dtype).min, np.iinfo(node.dtype).max]:
                return None
        case _:
            return None
    match clip.operands[0]:
        case Map(function="Add", operands=[Map(function="Round", operands=[x]), zero]):
            is_fixed = isinstance(zero, Number) and zero.value in range(-128, 256)
            is_byte = getattr(zero, "function", "") == "Cast" and zero.operands[0].dtype in _BYTES
            return (x, zero) if x.dtype == FLOAT32 and (is_fixed or is_byte) else None
    return None


def _on_unsigned_bytes(node: Node) -> Node | None:
    """Each int8 result becomes `_signed` bytes, which moves on until something widens them."""
    if rounding := _as_rounding(node):
        x, zero = rounding
        if node.dtype == UINT8:
            return _rounded(x, zero)
        return _signed(_rounded(x, _plus(zero, 128)))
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
            return _signed(replace(node, operands=(first, *node.operands[1:]), dtype=UINT8))
        case Concat() if first:
            if len(parts := tuple(filter(None, map(_unsigned, node.operands)))) == len(
                node.operands
            ):
                return _signed(replace(node, operands=parts, dtype=UINT8))
    return None


def _plus(x: Node, amount: float) -> Node:
    if isinstance(x, Number):
        return number(x.value + amount, x.dtype)
    return apply("Add", x, number(amount, x.dtype))


def _signed(x: Node) -> Node:
    return apply("Bitcast", apply("Xor", x, number(128, UINT8)), dtype=INT8)


def _unsigned(x: Node) -> Node | None:
    match x:
        case Map(
            function="Bitcast", operands=[Map(function="Xor", operands=[y, Number(value=128)])]
        ):
            return y if (x.dtype, y.dtype) == (INT8, UINT8) else None
    return None


def _rounded(x: Node, zero: Node) -> Node:
    """`x + zero` as uint8. The parts of a join are rounded first, as they are computed."""
    match x:
        case Map(function="Divide", operands=[Concat() as whole, Number() as scale]) if (
            not zero.shape
        ):
            parts = (_rounded(apply("Divide", part, scale), zero) for part in whole.operands)
            return replace(whole, operands=tuple(parts), dtype=UINT8)
        case Map(function="Divide", operands=[y, Number() as scale]):
            if _USUAL_SCALES[0] < scale.value < _USUAL_SCALES[1]:
                x = apply("CountSteps", y, scale, number(np.float32(1) / np.float32(scale.value)))
    return apply("RoundToByte", x, zero, dtype=UINT8)


def _with_stored_parameters(node: Node) -> Node | None:
    match node:
        case Map(function="Subtract", operands=[Map(function="Cast", operands=[x]), _]):
            has_parameters = x.dtype in _BYTES
        case Map(function=function):
            has_parameters = function in ("CountSteps", "RoundToByte") or bool(as_dequantized(node))
        case _:
            return None
    return with_operands(node, tuple(map(_stored, node.operands))) if has_parameters else None


def _stored(x: Node) -> Node:
    """Each has a key of its own, or layers would differ by which of their numbers are equal."""
    if not isinstance(x, Number):
        return x
    return nodes.Constant((), (), x.dtype, lambda: building.array_of(x), object())
