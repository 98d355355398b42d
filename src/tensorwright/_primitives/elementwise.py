"""Operations on each element, whose operands broadcast: one row of a table each."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, TypeAlias

import numpy as np

from tensorwright._base.errors import InputError
from tensorwright._primitives import complexes, floats, integers, size_values
from tensorwright._primitives.arrays import erf, erfc, widened
from tensorwright._primitives.lowering import HALVES, Lowered, Pair, Value
from tensorwright._primitives.primitive import Primitive, follow_each
from tensorwright._primitives.spec import (
    BITS,
    BOOLEANS,
    ELEMENTS,
    FLOATS,
    FOR_NUMPY_CODE,
    INEXACT,
    INTEGERS,
    NUMBERS,
    ORDERED,
    REALS,
    SHORT_FLOATS,
    Accepts,
    Spec,
    broadcast,
)
from tensorwright._tensor.incoming import Array
from tensorwright.dtypes import BFloat16, Boolean, Float32

Rule: TypeAlias = str | Callable[..., Value]
"""The name of an ONNX operator, or a function that writes several nodes."""


@dataclass(frozen=True, eq=False)
class Elementwise(Primitive):
    """An element-wise function of operands that have one type."""

    _name: str
    _accepts: Accepts
    _numpy: Callable[..., Any]
    _rule: Rule
    _integer_rule: Rule | None = None
    _complex_rule: Callable[..., Lowered] | None = None
    _result: Literal["same", "bool", "real"] = "same"
    _hint: str = "Convert with cast()."
    _check_integers: Callable[[Array], None] | None = None
    """Refuses an integer constant as the last operand, if no run could accept it."""
    _reads_bits: bool = False
    """Whether 16-bit floats must keep their type. Otherwise float32 stands in for them."""

    @property
    def name(self) -> str:
        return self._name

    def infer(self, *operands: Spec) -> Spec:
        dtype = self._accepts.check(*operands, hint=self._hint)
        if self._check_integers and dtype.is_integer and operands[-1].value is not None:
            self._check_integers(operands[-1].value)
        if self._result != "same":
            dtype = Boolean if self._result == "bool" else dtype.real
        first, dims = operands[0], broadcast(*[operand.dims for operand in operands])
        is_bare = first.value is None and first.symbols is None and first.labels is None
        if is_bare and first.dtype is dtype and first.dims == dims:
            return first  # Most ops share a spec this way, which lightens a large graph.
        return Spec(dtype, dims)

    def compute(self, *arrays: Array) -> Any:
        if self._check_integers and arrays[-1].dtype.kind in "iu":
            self._check_integers(arrays[-1])
        if arrays[0].itemsize == 2 and not self._reads_bits:
            arrays = tuple(map(widened, arrays))
        return self._numpy(*arrays)

    def follow(self, operands: Sequence[Spec]) -> Any:
        is_truth = operands[0].dtype is Boolean
        rules = size_values.ON_TRUTHS if is_truth else size_values.ON_INTEGERS
        return follow_each(rules[self._name], operands) if self._name in rules else None

    def lower(self, *operands: Value) -> Value:
        dtype = operands[0].dtype
        rule = (dtype.is_integer and self._integer_rule) or self._rule
        is_single = isinstance(rule, str)
        widens = dtype in HALVES and not self._reads_bits and (dtype is BFloat16 or not is_single)
        if widens:
            operands = tuple(operand.cast(Float32) for operand in operands)
        if isinstance(rule, str):
            result = operands[0].op(
                rule, *operands[1:], to=Boolean if self._result == "bool" else None
            )
        else:
            result = rule(*operands)
        return result.cast(dtype) if widens and self._result != "bool" else result

    def lower_complex(self, *operands: Pair) -> Lowered:
        if self._complex_rule is None:
            return super().lower_complex(*operands)
        return self._complex_rule(*operands)


@dataclass(frozen=True)
class Where(Primitive):
    """A choice between two values for each element."""

    def infer(self, condition: Spec, x: Spec, y: Spec) -> Spec:
        BOOLEANS.check(condition, hint="The condition comes first; compare, as in x != 0.")
        return Spec(ELEMENTS.check(x, y), broadcast(condition.dims, x.dims, y.dims))

    def compute(self, condition: Array, x: Array, y: Array) -> Array:
        return np.where(condition, x, y)

    def follow(self, operands: Sequence[Spec]) -> Any:
        return follow_each(size_values.select, operands)

    def lower(self, condition: Value, x: Value, y: Value) -> Value:
        return condition.where(x, y)


def _nonzero(divisor: Array) -> None:
    if not divisor.all():
        raise InputError("integer division by zero.")


def _not_negative(exponent: Array) -> None:
    if (exponent < 0).any():
        raise InputError("an integer exponent must not be negative. Cast to a float type first.")


def _same(x: Value) -> Value:
    return x


def _never(x: Value) -> Value:
    return x < x


def _is_finite(x: Value) -> Value:
    return abs(x) < math.inf


def _zeros(x: Value) -> Value:
    return x.constant(0).expand(x.shape())


def _clip(x: Value, low: Value, high: Value) -> Value:
    plain = all(v.known is not None and v.dims == () and v.known == v.known for v in (low, high))
    if plain and x.dtype is Float32:
        return x.op("Clip", low, high)
    return integers.extreme("Min", integers.extreme("Max", x, low), high)


def _truncate_divide(a: Array, b: Array) -> Any:
    return np.trunc(a / b) if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


def _gelu(x: Array) -> Any:
    return x * erfc(-x / math.sqrt(2)) / 2


def _gelu_tanh(x: Array) -> Any:
    return x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2


def _either_part(test: Callable[[Value], Value]) -> Callable[[Pair], Value]:
    return lambda z: test(z.re) | test(z.im)


_division = partial(Elementwise, _check_integers=_nonzero)
_test = partial(Elementwise, _result="bool")
_bitwise = partial(Elementwise, _hint="Compare first, or convert with cast().")

ADD = Elementwise("Add", NUMBERS, np.add, "Add")
SUBTRACT = Elementwise("Subtract", NUMBERS, np.subtract, "Sub")
MULTIPLY = Elementwise("Multiply", NUMBERS, np.multiply, "Mul", _complex_rule=operator.mul)
DIVIDE = Elementwise(
    "Divide",
    INEXACT,
    np.divide,
    floats.divide,
    _complex_rule=complexes.divide,
    _hint="For integers write // to floor, tw.truncate_divide to round toward zero, "
    f"or cast to a float type first. {FOR_NUMPY_CODE}",
)
FLOOR_DIVIDE = _division(
    "FloorDivide", REALS, np.floor_divide, floats.floor_divide, integers.floor_divide
)
TRUNCATE_DIVIDE = _division(
    "TruncateDivide",
    REALS,
    _truncate_divide,
    lambda a, b: floats.trunc(a / b),
    integers.truncate_divide,
)
REMAINDER = _division("Remainder", REALS, np.remainder, floats.remainder, "Mod")
FMOD = _division("Fmod", REALS, np.fmod, lambda a, b: a.op("Mod", b, fmod=1))
POW = Elementwise(
    "Pow", NUMBERS, np.power, "Pow", integers.power, complexes.power, _check_integers=_not_negative
)
NEGATIVE = Elementwise("Negative", NUMBERS, np.negative, "Neg", operator.neg)
POSITIVE = Elementwise("Positive", NUMBERS, np.positive, _same)
STOP_GRADIENT = Elementwise("StopGradient", ELEMENTS, np.asarray, "Identity", _reads_bits=True)
ABS = Elementwise("Abs", NUMBERS, np.abs, "Abs", abs, complexes.magnitude, "real")
# Written as a function so that float16 widens: its own kernel turns NaN into 0.
SIGN = Elementwise("Sign", NUMBERS, np.sign, lambda x: x.op("Sign"), _complex_rule=complexes.sign)
MAXIMUM = Elementwise("Maximum", ORDERED, np.maximum, "Max", partial(integers.extreme, "Max"))
MINIMUM = Elementwise("Minimum", ORDERED, np.minimum, "Min", partial(integers.extreme, "Min"))
CLIP = Elementwise("Clip", ORDERED, np.clip, _clip)

EQUAL = _test("Equal", ELEMENTS, np.equal, "Equal", _complex_rule=complexes.equal)
NOT_EQUAL = _test(
    "NotEqual",
    ELEMENTS,
    np.not_equal,
    lambda a, b: ~a.eq(b),
    _complex_rule=lambda a, b: ~complexes.equal(a, b),
)
LESS = _test("Less", ORDERED, np.less, "Less")
LESS_EQUAL = _test("LessEqual", ORDERED, np.less_equal, "LessOrEqual")
GREATER = _test("Greater", ORDERED, np.greater, "Greater")
GREATER_EQUAL = _test("GreaterEqual", ORDERED, np.greater_equal, "GreaterOrEqual")
ISNAN = _test("IsNan", NUMBERS, np.isnan, "IsNaN", _never, _either_part(Value.is_nan))
ISINF = _test("IsInf", NUMBERS, np.isinf, "IsInf", _never, _either_part(floats.is_inf))
ISFINITE = _test(
    "IsFinite",
    NUMBERS,
    np.isfinite,
    _is_finite,
    lambda x: x.eq(x),
    lambda z: _is_finite(z.re) & _is_finite(z.im),
)
SIGNBIT = _test("Signbit", FLOATS, np.signbit, floats.signbit, _reads_bits=True)

AND = _bitwise("And", BITS, np.bitwise_and, operator.and_)
OR = _bitwise("Or", BITS, np.bitwise_or, operator.or_)
XOR = Elementwise("Xor", BITS, np.bitwise_xor, operator.xor, _hint="For a power write **.")
INVERT = _bitwise("Invert", BITS, np.invert, operator.invert)
LOGICAL_AND = _bitwise("LogicalAnd", BOOLEANS, np.logical_and, "And")
LOGICAL_OR = _bitwise("LogicalOr", BOOLEANS, np.logical_or, "Or")
LOGICAL_XOR = _bitwise("LogicalXor", BOOLEANS, np.logical_xor, "Xor")
LOGICAL_NOT = _bitwise("LogicalNot", BOOLEANS, np.logical_not, "Not")
SHIFT_LEFT = Elementwise("ShiftLeft", INTEGERS, np.left_shift, integers.shift_left)
SHIFT_RIGHT = Elementwise("ShiftRight", INTEGERS, np.right_shift, integers.shift_right)

CEIL = Elementwise("Ceil", REALS, np.ceil, "Ceil", _same)
FLOOR = Elementwise("Floor", REALS, np.floor, "Floor", _same)
TRUNC = Elementwise("Trunc", REALS, np.trunc, floats.trunc, _same)
ROUND = Elementwise("Round", NUMBERS, np.round, "Round", _same)

REAL = Elementwise("Real", NUMBERS, np.real, _same, None, lambda z: z.re, "real")
IMAG = Elementwise("Imag", NUMBERS, np.imag, _zeros, None, lambda z: z.im, "real")
CONJ = Elementwise("Conj", NUMBERS, np.conj, _same, None, lambda z: Pair(z.re, -z.im))

SQRT = Elementwise("Sqrt", INEXACT, np.sqrt, "Sqrt", _complex_rule=complexes.sqrt)
EXP = Elementwise("Exp", INEXACT, np.exp, "Exp", _complex_rule=complexes.exp)
LOG = Elementwise("Log", INEXACT, np.log, "Log", _complex_rule=complexes.log)
SIN = Elementwise("Sin", INEXACT, np.sin, floats.sin, _complex_rule=complexes.sin)
COS = Elementwise("Cos", INEXACT, np.cos, floats.cos, _complex_rule=complexes.cos)
EXPM1 = Elementwise("Expm1", FLOATS, np.expm1, floats.expm1)
LOG1P = Elementwise("Log1p", FLOATS, np.log1p, floats.log1p)
LOG2 = Elementwise("Log2", FLOATS, np.log2, lambda x: x.op("Log") / math.log(2))
LOG10 = Elementwise("Log10", FLOATS, np.log10, lambda x: x.op("Log") / math.log(10))
LOGADDEXP = Elementwise("LogAddExp", FLOATS, np.logaddexp, floats.logaddexp)
TAN = Elementwise("Tan", FLOATS, np.tan, floats.tan)
ASIN = Elementwise("Asin", FLOATS, np.arcsin, floats.asin)
ACOS = Elementwise("Acos", FLOATS, np.arccos, floats.acos)
ATAN = Elementwise("Atan", FLOATS, np.arctan, floats.atan)
ATAN2 = Elementwise("Atan2", FLOATS, np.arctan2, floats.atan2)
SINH = Elementwise("Sinh", FLOATS, np.sinh, floats.sinh)
COSH = Elementwise("Cosh", FLOATS, np.cosh, floats.cosh)
TANH = Elementwise("Tanh", FLOATS, np.tanh, "Tanh")
ASINH = Elementwise("Asinh", FLOATS, np.arcsinh, floats.asinh)
ACOSH = Elementwise("Acosh", FLOATS, np.arccosh, floats.acosh)
ATANH = Elementwise("Atanh", FLOATS, np.arctanh, floats.atanh)
HYPOT = Elementwise("Hypot", FLOATS, np.hypot, floats.hypot)
COPYSIGN = Elementwise(
    "CopySign", FLOATS, np.copysign, lambda x, y: floats.negated_where(floats.signbit(y), abs(x))
)
NEXTAFTER = Elementwise("NextAfter", FLOATS, np.nextafter, floats.nextafter, _reads_bits=True)

RELU = Elementwise("Relu", FLOATS, lambda x: np.maximum(x, 0), "Relu")
SIGMOID = Elementwise("Sigmoid", FLOATS, lambda x: np.exp(-np.logaddexp(0, -x)), floats.sigmoid)
ERF = Elementwise("Erf", FLOATS, erf, "Erf")
GELU = Elementwise("Gelu", SHORT_FLOATS, _gelu, "Gelu")
GELU_TANH = Elementwise(
    "GeluTanh", SHORT_FLOATS, _gelu_tanh, lambda x: x.op("Gelu", approximate="tanh")
)
