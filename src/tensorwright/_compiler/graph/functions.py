"""What each element-wise function means in machine code. It is named as its primitive is."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial

from tensorwright._compiler.llvm import activations, arithmetic, transcendental
from tensorwright._compiler.llvm.arithmetic import absolute, maximum, minimum
from tensorwright._compiler.llvm.assembly import Register, integer_like, select
from tensorwright._compiler.llvm.conversion import cast
from tensorwright._compiler.llvm.types import FLOAT32, HALVES, INT32, DType

ROUNDING_SHIFT = 1.5 * 2**23
"""Adding this to a float32 rounds it to a whole number, and leaves that in the low bits."""


def _intrinsic(name: str) -> Callable[..., Register]:
    """One of LLVM's functions of floats. Those that round leave an integer as it is."""
    return lambda x, *others: x.intrinsic(name, *others) if x.dtype.kind == "f" else x


def _float_test(test: Callable[[Register], Register]) -> Callable[[Register], Register]:
    return lambda x: test(x) if x.dtype.kind == "f" else x < x


def _count_steps(x: Register, step: Register, inverse: Register) -> Register:
    """`x / step` where that is near the range of bytes. Below it, the result may be NaN.

    One correction makes the product exact: Brisebarre, Muller and Raina, "Accelerating correctly
    rounded floating-point division when the divisor is known in advance".
    """
    if not (x.code.processor.has("fma") or x.code.processor.is_arm):
        return x / step
    guess = (x * inverse).at_most(1024)
    return (-guess).intrinsic("fma", step, x).intrinsic("fma", inverse, guess)


def _round_to_byte(x: Register, zero: Register) -> Register:
    """The nearest whole number, plus a zero point, kept within uint8. NaN gives 0."""
    shifted = x + ROUNDING_SHIFT + zero
    within = select(shifted > ROUNDING_SHIFT, shifted, ROUNDING_SHIFT).at_most(ROUNDING_SHIFT + 255)
    return within.bitcast(INT32)


_is_nan = _float_test(Register.is_nan)
_is_inf = _float_test(lambda x: absolute(x).equals(math.inf))

FUNCTIONS: dict[str, Callable[..., Register]] = {
    **dict.fromkeys(("Cast", "Bitcast", "Positive", "StopGradient", "Real", "Conj"), lambda x: x),
    "Where": select,
    "Add": operator.add,
    "Subtract": operator.sub,
    "Multiply": operator.mul,
    "Divide": operator.truediv,
    "TruncateDivide": arithmetic.truncate_divide,
    "FloorDivide": arithmetic.floor_divide,
    "Fmod": arithmetic.fmod,
    "Remainder": arithmetic.remainder,
    "Pow": arithmetic.power,
    "Negative": operator.neg,
    "Abs": absolute,
    "Sign": arithmetic.sign,
    "Minimum": minimum,
    "Maximum": maximum,
    "Clip": lambda x, low, high: minimum(maximum(x, low), high),
    "Equal": Register.equals,
    "NotEqual": lambda x, y: ~x.equals(y),
    "Less": operator.lt,
    "LessEqual": operator.le,
    "Greater": operator.gt,
    "GreaterEqual": operator.ge,
    "IsNan": _is_nan,
    "IsInf": _is_inf,
    "IsFinite": lambda x: ~(_is_nan(x) | _is_inf(x)),
    "Signbit": lambda x: x.bitcast(integer_like(x.dtype)) < 0,
    **dict.fromkeys(("And", "LogicalAnd"), operator.and_),
    **dict.fromkeys(("Or", "LogicalOr"), operator.or_),
    **dict.fromkeys(("Xor", "LogicalXor"), operator.xor),
    **dict.fromkeys(("Invert", "LogicalNot"), operator.invert),
    "ShiftLeft": partial(arithmetic.shift, operator.lshift),
    "ShiftRight": partial(arithmetic.shift, operator.rshift),
    "Round": _intrinsic("roundeven"),
    **{x: _intrinsic(x.lower()) for x in ("Floor", "Ceil", "Trunc", "CopySign", "Sqrt")},
    **{x: _intrinsic(x.lower()) for x in ("Sin", "Cos")},  # These call the C library for each lane.
    "Exp": transcendental.exp,
    "Expm1": transcendental.expm1,
    "Log": transcendental.log,
    "Log1p": transcendental.log1p,
    "Log2": lambda x: transcendental.log(x) / math.log(2),
    "Log10": lambda x: transcendental.log(x) / math.log(10),
    "LogAddExp": transcendental.logaddexp,
    "Hypot": transcendental.hypot,
    "Tanh": transcendental.tanh,
    "Sigmoid": transcendental.sigmoid,
    "Erf": transcendental.erf,
    "Relu": lambda x: x.at_least(0),
    "Gelu": activations.gelu,
    "GeluTanh": activations.gelu_tanh,
    "Silu": activations.silu,
    "CountSteps": _count_steps,
    "RoundToByte": _round_to_byte,
}
_ON_BITS = ("Where", "Cast", "Bitcast", "Signbit", "StopGradient")


def emit(name: str, dtype: DType, operands: Sequence[Register]) -> Register:
    """Emit a function whose result has type `dtype`, on operands of equal width."""
    if operands[0].dtype in HALVES and name not in _ON_BITS:
        # float32 has over twice the digits, so rounding twice gives what rounding once would.
        operands = [cast(operand, FLOAT32) for operand in operands]
    result = FUNCTIONS[name](*operands)
    return result.bitcast(dtype) if name == "Bitcast" else cast(result, dtype)
