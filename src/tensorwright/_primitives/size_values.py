"""Arithmetic on values that were computed from shapes. A truth is the size 0 or 1."""

from __future__ import annotations

from collections.abc import Callable

from tensorwright._primitives import constraints, sizes
from tensorwright._primitives.constraints import assume, at_least, larger, require, smaller
from tensorwright._primitives.sizes import Dim

LARGEST_INT32 = 2**31 - 1


def fits(size: Dim, bits: int) -> bool:
    """Whether a run's integer of this width holds the size, and so did not wrap."""
    if isinstance(size, int):
        return -(1 << bits - 1) <= size < 1 << bits - 1
    if size is None or any(abs(count) > LARGEST_INT32 for count in sizes.terms_of(size).values()):
        return False
    return bits == 64 or (assume(LARGEST_INT32, ">=", size) and assume(size, ">=", -LARGEST_INT32))


def _less(left: Dim, right: Dim) -> Dim:
    return smaller(1, larger(0, sizes.subtract(right, left)))


def _not(truth: Dim) -> Dim:
    return sizes.subtract(1, truth)


def _absolute(size: Dim) -> Dim:
    return larger(size, sizes.multiply(size, -1))


def _differs(left: Dim, right: Dim) -> Dim:
    return smaller(1, _absolute(constraints.simplify(sizes.subtract(left, right))))


def _division(divide: Callable[[Dim, Dim], Dim], truncates: bool) -> Callable[[Dim, Dim], Dim]:
    def follow(dividend: Dim, divisor: Dim) -> Dim:
        is_positive = at_least(divisor, 0) and require(divisor, ">=", 1)
        if not is_positive or (truncates and not assume(dividend, ">=", 0)):
            return None
        return divide(dividend, divisor)

    return follow


def _power(base: Dim, exponent: Dim) -> Dim:
    return sizes.multiply(*[base] * exponent) if exponent in (0, 1, 2, 3) else None


def select(truth: Dim, chosen: Dim, otherwise: Dim) -> Dim:
    """`chosen if truth else otherwise`."""
    if isinstance(truth, int):
        return chosen if truth else otherwise
    return sizes.add(otherwise, sizes.multiply(truth, sizes.subtract(chosen, otherwise)))


def is_true(size: Dim) -> Dim:
    """The size cast to a truth."""
    return _differs(size, 0)


ON_INTEGERS: dict[str, Callable[..., Dim]] = {
    "Add": sizes.add,
    "Subtract": sizes.subtract,
    "Multiply": sizes.multiply,
    "FloorDivide": _division(sizes.floor_divide, truncates=False),
    "TruncateDivide": _division(sizes.floor_divide, truncates=True),
    "Remainder": _division(sizes.modulo, truncates=False),
    "Fmod": _division(sizes.modulo, truncates=True),
    "Pow": _power,
    "Negative": lambda size: sizes.multiply(size, -1),
    "Abs": _absolute,
    "Maximum": larger,
    "Minimum": smaller,
    "Clip": lambda size, low, high: smaller(larger(size, low), high),
    "Equal": lambda left, right: _not(_differs(left, right)),
    "NotEqual": _differs,
    "Less": _less,
    "Greater": lambda left, right: _less(right, left),
    "LessEqual": lambda left, right: _not(_less(right, left)),
    "GreaterEqual": lambda left, right: _not(_less(left, right)),
}
"""The element-wise primitives that can be followed, by name."""

ON_TRUTHS: dict[str, Callable[..., Dim]] = {
    **dict.fromkeys(["And", "LogicalAnd"], smaller),
    **dict.fromkeys(["Or", "LogicalOr"], larger),
    **dict.fromkeys(["Xor", "LogicalXor", "NotEqual"], _differs),
    **dict.fromkeys(["Invert", "LogicalNot"], _not),
    "Equal": ON_INTEGERS["Equal"],
}
