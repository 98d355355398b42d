"""Operators that work on each element by itself."""

from __future__ import annotations

import math
from collections.abc import Collection
from functools import reduce

import numpy as np
import onnx_ir as ir

from tensorwright._base.errors import RunError
from tensorwright._compiler.llvm.types import BOOL, FLOAT32, FLOATS, HALVES, INTEGERS, DType
from tensorwright._compiler.loops.expressions import Literal
from tensorwright._compiler.loops.lazy import Lazy, apply
from tensorwright._engines.fused.operators.registry import (
    ALL_TYPES,
    NUMBERS,
    NodeArguments,
    operator,
)

EXPONENTS = (1, 2, 3, 4)
"""The constant powers that are as accurate when multiplied out."""


def widened(x: Lazy) -> Lazy:
    """Hold 16-bit floats as float32, so that a formula of several steps rounds only once."""
    return x.cast(FLOAT32) if x.dtype in HALVES else x


def where(condition: Lazy, then: Lazy | float, otherwise: Lazy | float) -> Lazy:
    return apply("select", condition, then, otherwise)


def _direct(types: Collection[DType], since: int, **ops: str) -> None:
    for name, op in ops.items():

        @operator(name, "arithmetic", types, since=since)
        def lower(call: NodeArguments, op: str = op) -> Lazy:
            return apply(op, *call.operands)


def _variadic(**ops: str) -> None:
    for name, op in ops.items():

        @operator(name, "arithmetic", NUMBERS, since=6)
        def lower(call: NodeArguments, op: str = op) -> Lazy:
            return reduce(lambda a, b: apply(op, a, b), call.operands)


_direct(NUMBERS, 6, Neg="neg", Abs="abs")
_direct(NUMBERS, 7, Add="add", Sub="sub", Mul="mul", Less="lt", LessOrEqual="le")
_direct(ALL_TYPES, 7, Equal="eq")
_direct(FLOATS, 6, Sqrt="sqrt", Floor="floor", Ceil="ceil", Round="round")
_direct(FLOATS, 6, Exp="exp", Log="log", Tanh="tanh", Sigmoid="sigmoid", Erf="erf")
_direct([BOOL], 7, And="and", Or="or", Xor="xor", Not="not", Where="select")
_direct(INTEGERS, 18, BitwiseAnd="and", BitwiseOr="or", BitwiseXor="xor", BitwiseNot="not")
_variadic(Min="min", Max="max", Sum="add")


@operator("Greater", "arithmetic", NUMBERS, since=7)
def _greater(call: NodeArguments) -> Lazy:
    return apply("lt", *reversed(call.operands))


@operator("GreaterOrEqual", "arithmetic", NUMBERS)
def _greater_or_equal(call: NodeArguments) -> Lazy:
    return apply("le", *reversed(call.operands))


def _divide(op: str, call: NodeArguments) -> Lazy:
    x, y = call.operands
    safe = x.dtype in FLOATS or (isinstance(y.body, Literal) and any(y.body.bits))
    return apply(op, x, y, origin=None if safe else call.label)


@operator("Div", "arithmetic", NUMBERS, since=7)
def _div(call: NodeArguments) -> Lazy:
    return _divide("div", call)


@operator("Mod", "arithmetic", NUMBERS, attributes=["fmod"])
def _mod(call: NodeArguments) -> Lazy:
    rest, y = _divide("rem", call), call.operands[1]
    if call.attributes.get("fmod") or y.dtype.kind == "u":
        return rest
    floored = where(apply("xor", rest < 0, y < 0), rest + y, rest)
    zero = apply("copysign", 0, y) if y.dtype in FLOATS else rest
    return where(apply("eq", rest, 0), zero, floored)


@operator("Pow", "arithmetic", NUMBERS, since=7, parameters=[1])
def _pow(call: NodeArguments) -> Lazy:
    x, (exponent,) = widened(call.x), call.integers(1)
    rank = max(len(operand.shape) for operand in call.operands)
    power = x * x * (x * x) if exponent == 4 else reduce(Lazy.__mul__, [x] * exponent)
    return power.cast(call.x.dtype).broadcast((1,) * (rank - len(x.shape)) + x.shape)


@operator("Reciprocal", "arithmetic", FLOATS, since=6)
def _reciprocal(call: NodeArguments) -> Lazy:
    return apply("div", 1, call.x)


@operator("Sign", "arithmetic", NUMBERS)
def _sign(call: NodeArguments) -> Lazy:
    x = call.x
    sign = (x > 0).cast(x.dtype) - (x < 0).cast(x.dtype)
    return where(apply("eq", x, x), sign, x) if x.dtype in FLOATS else sign


@operator("Mean", "arithmetic", FLOATS, since=6)
def _mean(call: NodeArguments) -> Lazy:
    total = reduce(Lazy.__add__, map(widened, call.operands))
    return (total / len(call.operands)).cast(call.x.dtype)


@operator("Clip", "arithmetic", NUMBERS, since=11)
def _clip(call: NodeArguments) -> Lazy:
    x = call.x
    for op, bound in (("max", call.optional(1)), ("min", call.optional(2))):
        if bound is not None:
            if bound.size != 1:
                raise RunError(f"expected a scalar bound, got the shape {list(bound.shape)}")
            x = apply(op, x, bound.reshaped(()))
    return x


@operator("BitShift", "arithmetic", INTEGERS, attributes=["direction"])
def _bit_shift(call: NodeArguments) -> Lazy:
    return apply("shl" if call.attributes["direction"] == "LEFT" else "shr", *call.operands)


@operator("IsNaN", "arithmetic", FLOATS)
def _is_nan(call: NodeArguments) -> Lazy:
    return apply("not", apply("eq", call.x, call.x))


@operator("IsInf", "arithmetic", FLOATS, attributes=["detect_negative", "detect_positive"])
def _is_inf(call: NodeArguments) -> Lazy:
    found = Lazy.full(call.x.shape, False, BOOL)
    for name, infinity in (("detect_negative", -math.inf), ("detect_positive", math.inf)):
        if call.attributes.get(name, 1):
            found = apply("or", found, apply("eq", call.x, infinity))
    return found


# `saturate` and `round_mode` concern only the 8-bit floats, which are not fused.
@operator("Cast", "arithmetic", since=6, attributes=["to", "saturate", "round_mode"])
def _cast(call: NodeArguments) -> Lazy:
    return call.x.cast(ir.DataType(call.attributes["to"]).numpy())


@operator("CastLike", "arithmetic", attributes=["saturate", "round_mode"])
def _cast_like(call: NodeArguments) -> Lazy:
    return call.x.cast(call.operands[1].dtype)


@operator("BitCast", "arithmetic", NUMBERS, attributes=["to"])
def _bit_cast(call: NodeArguments) -> Lazy:
    return apply("bitcast", call.x, dtype=ir.DataType(call.attributes["to"]).numpy())


@operator("Relu", "arithmetic", NUMBERS, since=6)
def _relu(call: NodeArguments) -> Lazy:
    return apply("max", call.x, 0)


@operator("LeakyRelu", "arithmetic", FLOATS, since=6, attributes=["alpha"])
def _leaky_relu(call: NodeArguments) -> Lazy:
    x = widened(call.x)
    return where(x < 0, x * call.attributes.get("alpha", np.float32(0.01)), x).cast(call.x.dtype)


@operator("PRelu", "arithmetic", NUMBERS, since=7)
def _prelu(call: NodeArguments) -> Lazy:
    x, slope = call.operands
    return where(x < 0, x * slope, x)


def _ramp(x: Lazy, slope: float, middle: float) -> Lazy:
    return apply("min", apply("max", x * slope + middle, 0), 1)


@operator("HardSigmoid", "arithmetic", FLOATS, since=6, attributes=["alpha", "beta"])
def _hard_sigmoid(call: NodeArguments) -> Lazy:
    slope = call.attributes.get("alpha", np.float32(0.2))
    return _ramp(widened(call.x), slope, call.attributes.get("beta", 0.5)).cast(call.x.dtype)


@operator("HardSwish", "arithmetic", FLOATS)
def _hard_swish(call: NodeArguments) -> Lazy:
    x = widened(call.x)
    return (x * _ramp(x, 1 / 6, 0.5)).cast(call.x.dtype)


@operator("Softsign", "arithmetic", FLOATS)
def _softsign(call: NodeArguments) -> Lazy:
    x = widened(call.x)
    return (x / (apply("abs", x) + 1)).cast(call.x.dtype)


@operator("Gelu", "arithmetic", FLOATS, attributes=["approximate"])
def _gelu(call: NodeArguments) -> Lazy:
    x = widened(call.x)
    if call.attributes.get("approximate") == "tanh":
        gate = apply("tanh", (x + x * x * x * 0.044715) * math.sqrt(2 / math.pi))
    else:
        gate = apply("erf", x * math.sqrt(0.5))
    return (x * 0.5 * (gate + 1)).cast(call.x.dtype)
