"""Element-wise functions. NumPy's own ufuncs say which types each computes in."""

from __future__ import annotations

import builtins
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tensorwright._base.errors import DTypeError
from tensorwright._graph import Output
from tensorwright._ops import binary, products, selection, unary
from tensorwright.array_api._array import Array, array_of, new_array
from tensorwright.array_api._assignment import View
from tensorwright.array_api._complex import ON_COMPLEX
from tensorwright.array_api._dispatch import IMPLEMENTATIONS, implements
from tensorwright.array_api._operands import converted, is_weak
from tensorwright.array_api._types import ordered, promoted, weak_example
from tensorwright.array_api._values import strict_type

_ON_TRUTHS = {np.logical_and, np.logical_or, np.logical_xor, np.logical_not}
_ON_BITS = {np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.invert, np.equal, np.not_equal}
_COMPARISONS = {np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal}


def _register(ufunc: np.ufunc, op: Callable[..., Any]) -> Callable[..., Array]:
    def call(*operands: Any, dtype: Any = None) -> Array:
        given = [x if is_weak(x) else array_of(x) for x in operands]
        *types, result = _loop(ufunc, given, dtype)
        outputs = [converted(x, kind) for x, kind in zip(given, types, strict=True)]
        if ufunc not in _ON_TRUTHS and ufunc not in _ON_BITS:
            outputs = [x.to_int64() if x.dtype.is_boolean else x for x in outputs]
        if outputs[0].dtype is not outputs[-1].dtype:
            return Array(_compared_across_signs(op, *outputs))
        chosen = ON_COMPLEX.get(ufunc, op) if outputs[0].dtype.is_complex else op
        return Array(chosen(*outputs).cast(strict_type(result)))

    return implements(ufunc)(call)


def _loop(ufunc: np.ufunc, operands: list[Any], dtype: Any) -> tuple[Any, ...]:
    """The types of the operands and of the result."""
    if ufunc in _ON_TRUTHS:
        return (np.bool,) * (len(operands) + 1)
    examples = [weak_example(x) for x in operands]
    kinds = [np.dtype(bool) if type(x) is bool else type(x) if is_weak(x) else x for x in examples]
    if not any(isinstance(kind, np.dtype) for kind in kinds):
        kinds = [np.dtype(kind) for kind in kinds]
    elif ufunc in _COMPARISONS and any(x is int for x in kinds):  # Exact beyond the type's range.
        [own] = [x for x in kinds if x is not int]
        [number] = [x for x in operands if is_weak(x) and type(weak_example(x)) is int]
        if own.kind in "iu" and not _fits(number, own):
            kinds = [np.dtype(np.int64) if x is int else x for x in kinds]
    wanted = {"signature": (*[None] * len(kinds), np.dtype(dtype))} if dtype else {}
    try:
        return ufunc.resolve_dtypes((*kinds, None), **wanted)  # type: ignore[arg-type]
    except TypeError as error:
        raise DTypeError(str(error)) from None


def _fits(number: Any, dtype: Any) -> bool:
    return isinstance(number, int) and np.iinfo(dtype).min <= number <= np.iinfo(dtype).max


def _compared_across_signs(op: Callable[..., Any], a: Output[Any], b: Output[Any]) -> Any:
    """No type holds both int64 and uint64, but a negative one is less than any of the other."""
    is_negative = (b if a.dtype.is_unsigned else a) < 0
    by_sign = op(*(x.to_float64() for x in (a, b)))
    return selection.where(is_negative, by_sign, op(a.to_uint64(), b.to_uint64()))


def _zero_by_zero(op: Callable[..., Any]) -> Callable[..., Any]:
    """An integer divided by zero is 0 in NumPy, which `np.where(b > 0, a // b, 0)` relies on."""

    def divide(a: Output[Any], b: Output[Any]) -> Any:
        known = b._spec.value
        is_size = known is None and b._spec.symbols is not None
        if not b.dtype.is_integer or is_size or (known is not None and known.all()):
            return op(a, b)
        is_zero = b == 0
        return selection.where(is_zero, 0, op(a, selection.where(is_zero, 1, b)))

    return divide


def _power(a: Output[Any], b: Output[Any]) -> Any:
    """NumPy takes an array's square root for the exponent 0.5, which shows at -inf."""
    is_root = a.rank and b.rank == 0 and b._spec.value == 0.5
    return unary.sqrt(a) if is_root else binary.pow(a, b)


def _named_as(ufunc: np.ufunc, function: Callable[..., Array]) -> Callable[..., Array]:
    function.__name__ = function.__qualname__ = ufunc.__name__
    function.__doc__ = f"What `np.{ufunc.__name__}` gives."
    return function


def _unary(ufunc: np.ufunc, op: Callable[..., Any]) -> Callable[[Array], Array]:
    call = _register(ufunc, op)
    return _named_as(ufunc, lambda x, /: call(x))


def _binary(ufunc: np.ufunc, op: Callable[..., Any]) -> Callable[[Any, Any], Array]:
    call = _register(ufunc, op)
    outer = implements(ufunc.outer)
    outer(lambda a, b: call(array_of(a)[(..., *[None] * array_of(b).ndim)], array_of(b)))
    return _named_as(ufunc, lambda x1, x2, /: call(x1, x2))


abs = _unary(np.abs, unary.abs)
acos = _unary(np.acos, unary.acos)
acosh = _unary(np.acosh, unary.acosh)
asin = _unary(np.asin, unary.asin)
asinh = _unary(np.asinh, unary.asinh)
atan = _unary(np.atan, unary.atan)
atanh = _unary(np.atanh, unary.atanh)
bitwise_invert = _unary(np.bitwise_invert, unary.bitwise_invert)
ceil = _unary(np.ceil, unary.ceil)
conj = _unary(np.conj, unary.conj)
cos = _unary(np.cos, unary.cos)
cosh = _unary(np.cosh, unary.cosh)
exp = _unary(np.exp, unary.exp)
expm1 = _unary(np.expm1, unary.expm1)
floor = _unary(np.floor, unary.floor)
isfinite = _unary(np.isfinite, unary.isfinite)
isinf = _unary(np.isinf, unary.isinf)
isnan = _unary(np.isnan, unary.isnan)
log = _unary(np.log, unary.log)
log1p = _unary(np.log1p, unary.log1p)
log2 = _unary(np.log2, unary.log2)
log10 = _unary(np.log10, unary.log10)
logical_not = _unary(np.logical_not, unary.logical_not)
negative = _unary(np.negative, unary.negative)
positive = _unary(np.positive, unary.positive)
reciprocal = _unary(
    np.reciprocal, lambda x: binary.truncate_divide(1, x) if x.dtype.is_integer else 1 / x
)
sign = _unary(np.sign, unary.sign)
signbit = _unary(np.signbit, unary.signbit)
sin = _unary(np.sin, unary.sin)
sinh = _unary(np.sinh, unary.sinh)
sqrt = _unary(np.sqrt, unary.sqrt)
square = _unary(np.square, unary.square)
tan = _unary(np.tan, unary.tan)
tanh = _unary(np.tanh, unary.tanh)
trunc = _unary(np.trunc, unary.trunc)

add = _binary(np.add, binary.add)
atan2 = _binary(np.atan2, binary.atan2)
bitwise_and = _binary(np.bitwise_and, binary.bitwise_and)
bitwise_left_shift = _binary(np.bitwise_left_shift, binary.bitwise_left_shift)
bitwise_or = _binary(np.bitwise_or, binary.bitwise_or)
bitwise_right_shift = _binary(np.bitwise_right_shift, binary.bitwise_right_shift)
bitwise_xor = _binary(np.bitwise_xor, binary.bitwise_xor)
copysign = _binary(np.copysign, binary.copysign)
divide = _binary(np.divide, binary.divide)
equal = _binary(np.equal, binary.equal)
floor_divide = _binary(np.floor_divide, _zero_by_zero(binary.floor_divide))
greater = _binary(np.greater, binary.greater)
greater_equal = _binary(np.greater_equal, binary.greater_equal)
hypot = _binary(np.hypot, binary.hypot)
less = _binary(np.less, binary.less)
less_equal = _binary(np.less_equal, binary.less_equal)
logaddexp = _binary(np.logaddexp, binary.logaddexp)
logical_and = _binary(np.logical_and, binary.logical_and)
logical_or = _binary(np.logical_or, binary.logical_or)
logical_xor = _binary(np.logical_xor, binary.logical_xor)
maximum = _binary(np.maximum, binary.maximum)
minimum = _binary(np.minimum, binary.minimum)
multiply = _binary(np.multiply, binary.multiply)
nextafter = _binary(np.nextafter, binary.nextafter)
not_equal = _binary(np.not_equal, binary.not_equal)
pow = _binary(np.pow, _power)
remainder = _binary(np.remainder, _zero_by_zero(binary.remainder))
subtract = _binary(np.subtract, binary.subtract)
matmul = _binary(np.matmul, products.matmul)

# Those that only NumPy has.
_unary(np.fabs, unary.abs)
_unary(np.rint, unary.round)
_unary(np.exp2, lambda x: 2**x)
_unary(np.cbrt, lambda x: binary.copysign(unary.abs(x) ** (1 / 3), x))
_unary(np.deg2rad, lambda x: x * (math.pi / 180))
_unary(np.rad2deg, lambda x: x * (180 / math.pi))
IMPLEMENTATIONS[np.radians] = IMPLEMENTATIONS[np.deg2rad]
IMPLEMENTATIONS[np.degrees] = IMPLEMENTATIONS[np.rad2deg]
_binary(np.fmod, _zero_by_zero(binary.fmod))
_binary(np.float_power, binary.pow)
_binary(np.fmax, lambda a, b: selection.where((a >= b) | unary.isnan(b), a, b))
_binary(np.fmin, lambda a, b: selection.where((a <= b) | unary.isnan(b), a, b))
_binary(np.heaviside, lambda x, h: selection.where(x == 0, h, binary.maximum(unary.sign(x), 0)))
IMPLEMENTATIONS[np.divmod] = lambda a, b: (floor_divide(a, b), remainder(a, b))
IMPLEMENTATIONS[np.fix] = trunc
IMPLEMENTATIONS[np.isposinf] = lambda x: equal(x, math.inf)
IMPLEMENTATIONS[np.isneginf] = lambda x: equal(x, -math.inf)


@implements(np.real)
def real(x: Array, /) -> Array:
    """The real part."""
    return _part(x, unary.real) if x.dtype.kind == "c" else x


@implements(np.imag)
def imag(x: Array, /) -> Array:
    """The imaginary part."""
    return _part(x, unary.imag)


@implements(np.angle)
def _angle(z: Array, deg: bool = False) -> Any:
    radians = atan2(z.imag, z.real)
    return np.rad2deg(radians) if deg else radians


@implements(np.modf)
def _modf(x: Array) -> tuple[Array, Array]:
    whole = trunc(copysign(x, x))  # Which is a float even for integers.
    return copysign(where(isinf(x), 0, x - whole), x), whole


def _part(x: Array, op: Callable[..., Any]) -> Array:
    return x._view(View(op, refusal="a real or an imaginary part"))


@implements(np.round, np.around)
def round(x: Array, /, decimals: int = 0) -> Array:
    """Each element rounded to `decimals` places. A half goes to the even neighbour."""
    x = array_of(x)
    if x.dtype.kind in "iu" and decimals >= 0:
        return x.copy()
    if not decimals:
        return np.rint(x)  # type: ignore[return-value]
    scale: float = 10.0 ** builtins.abs(decimals)
    rounded: Any = np.rint(x * scale) / scale if decimals > 0 else np.rint(x / scale) * scale
    return Array(converted(rounded, x.dtype))


@implements(np.clip)
def clip(
    x: Array, /, min: Any = None, max: Any = None, *, a_min: Any = None, a_max: Any = None
) -> Array:
    """Each element, raised to `min` and then lowered to `max`."""
    x, low, high = array_of(x), a_min if min is None else min, a_max if max is None else max
    if x.dtype.kind in "iu":  # A bound beyond the type's range does nothing.
        low = None if type(low) is int and low <= np.iinfo(x.dtype).min else low
        high = None if type(high) is int and high >= np.iinfo(x.dtype).max else high
    if low is None or high is None:
        return x.copy() if low is high else minimum(x, high) if low is None else maximum(x, low)
    operands = promoted(x, low, high)
    return Array(unary.clip(*map(ordered, operands)).cast(operands[0].dtype))


@implements(np.where)
def where(condition: Any, x1: Any = None, x2: Any = None, /) -> Any:
    """`x1` where the condition holds, and `x2` elsewhere. Alone, the positions where it holds."""
    test = converted(condition, bool)
    if x1 is None and x2 is None:
        return tuple(map(Array, selection.nonzero(test)))
    return new_array(selection.where(test, *promoted(x1, x2)))
