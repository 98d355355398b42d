"""Element-wise functions of two operands, which broadcast and must have one type."""

from typing import Any

from tensorwright._graph.output import Output
from tensorwright._ops import signatures
from tensorwright._ops.arguments import combine
from tensorwright._primitives import elementwise


@signatures.arithmetic
def add(x1: Any, x2: Any, /) -> Output[Any]:
    """`x1 + x2`. Integers wrap."""
    return combine(elementwise.ADD, x1, x2)


@signatures.arithmetic
def subtract(x1: Any, x2: Any, /) -> Output[Any]:
    """`x1 - x2`. Integers wrap."""
    return combine(elementwise.SUBTRACT, x1, x2)


@signatures.arithmetic
def multiply(x1: Any, x2: Any, /) -> Output[Any]:
    """`x1 * x2`. Integers wrap."""
    return combine(elementwise.MULTIPLY, x1, x2)


@signatures.arithmetic
def pow(x1: Any, x2: Any, /) -> Output[Any]:
    """`x1 ** x2`. Integers wrap, and a negative integer exponent is an error."""
    return combine(elementwise.POW, x1, x2)


@signatures.division
def divide(x1: Any, x2: Any, /) -> Output[Any]:
    """`x1 / x2`, for floats and complex numbers."""
    return combine(elementwise.DIVIDE, x1, x2)


@signatures.on_reals
def floor_divide(x1: Any, x2: Any, /) -> Output[Any]:
    """`x1 // x2`, rounded toward minus infinity. Integer division by zero is an error."""
    return combine(elementwise.FLOOR_DIVIDE, x1, x2)


@signatures.on_reals
def truncate_divide(x1: Any, x2: Any, /) -> Output[Any]:
    """The quotient rounded toward zero, as in C. Integer division by zero is an error."""
    return combine(elementwise.TRUNCATE_DIVIDE, x1, x2)


@signatures.on_reals
def remainder(x1: Any, x2: Any, /) -> Output[Any]:
    """`x1 % x2`, which has the sign of `x2`."""
    return combine(elementwise.REMAINDER, x1, x2)


@signatures.on_reals
def fmod(x1: Any, x2: Any, /) -> Output[Any]:
    """The remainder that has the sign of `x1`, as in C."""
    return combine(elementwise.FMOD, x1, x2)


@signatures.on_ordered
def maximum(x1: Any, x2: Any, /) -> Output[Any]:
    """The larger of each pair, or NaN if either is."""
    return combine(elementwise.MAXIMUM, x1, x2)


@signatures.on_ordered
def minimum(x1: Any, x2: Any, /) -> Output[Any]:
    """The smaller of each pair, or NaN if either is."""
    return combine(elementwise.MINIMUM, x1, x2)


@signatures.on_floats
def atan2(x1: Any, x2: Any, /) -> Output[Any]:
    """The angle of the point whose y is `x1` and whose x is `x2`."""
    return combine(elementwise.ATAN2, x1, x2)


@signatures.on_floats
def copysign(x1: Any, x2: Any, /) -> Output[Any]:
    """The size of `x1` with the sign of `x2`."""
    return combine(elementwise.COPYSIGN, x1, x2)


@signatures.on_floats
def hypot(x1: Any, x2: Any, /) -> Output[Any]:
    """`sqrt(x1**2 + x2**2)`, without overflow on the way."""
    return combine(elementwise.HYPOT, x1, x2)


@signatures.on_floats
def logaddexp(x1: Any, x2: Any, /) -> Output[Any]:
    """`log(exp(x1) + exp(x2))`, without overflow on the way."""
    return combine(elementwise.LOGADDEXP, x1, x2)


@signatures.on_floats
def nextafter(x1: Any, x2: Any, /) -> Output[Any]:
    """The float next to `x1` in the direction of `x2`."""
    return combine(elementwise.NEXTAFTER, x1, x2)


@signatures.equality
def equal(x1: Any, x2: Any, /) -> Output[Any]:
    """`x1 == x2`."""
    return combine(elementwise.EQUAL, x1, x2)


@signatures.equality
def not_equal(x1: Any, x2: Any, /) -> Output[Any]:
    """`x1 != x2`."""
    return combine(elementwise.NOT_EQUAL, x1, x2)


@signatures.comparison
def less(x1: Any, x2: Any, /) -> Output[Any]:
    """`x1 < x2`."""
    return combine(elementwise.LESS, x1, x2)


@signatures.comparison
def less_equal(x1: Any, x2: Any, /) -> Output[Any]:
    """`x1 <= x2`."""
    return combine(elementwise.LESS_EQUAL, x1, x2)


@signatures.comparison
def greater(x1: Any, x2: Any, /) -> Output[Any]:
    """`x1 > x2`."""
    return combine(elementwise.GREATER, x1, x2)


@signatures.comparison
def greater_equal(x1: Any, x2: Any, /) -> Output[Any]:
    """`x1 >= x2`."""
    return combine(elementwise.GREATER_EQUAL, x1, x2)


@signatures.on_bits
def bitwise_and(x1: Any, x2: Any, /) -> Output[Any]:
    """`x1 & x2`."""
    return combine(elementwise.AND, x1, x2)


@signatures.on_bits
def bitwise_or(x1: Any, x2: Any, /) -> Output[Any]:
    """`x1 | x2`."""
    return combine(elementwise.OR, x1, x2)


@signatures.on_bits
def bitwise_xor(x1: Any, x2: Any, /) -> Output[Any]:
    """`x1 ^ x2`."""
    return combine(elementwise.XOR, x1, x2)


@signatures.on_integers
def bitwise_left_shift(x1: Any, x2: Any, /) -> Output[Any]:
    """`x1 << x2`. A count of the full width or more shifts everything out."""
    return combine(elementwise.SHIFT_LEFT, x1, x2)


@signatures.on_integers
def bitwise_right_shift(x1: Any, x2: Any, /) -> Output[Any]:
    """`x1 >> x2`, which keeps the sign of a signed type."""
    return combine(elementwise.SHIFT_RIGHT, x1, x2)


@signatures.on_booleans
def logical_and(x1: Any, x2: Any, /) -> Output[Any]:
    """`x1 & x2`, for Booleans only."""
    return combine(elementwise.LOGICAL_AND, x1, x2)


@signatures.on_booleans
def logical_or(x1: Any, x2: Any, /) -> Output[Any]:
    """`x1 | x2`, for Booleans only."""
    return combine(elementwise.LOGICAL_OR, x1, x2)


@signatures.on_booleans
def logical_xor(x1: Any, x2: Any, /) -> Output[Any]:
    """`x1 ^ x2`, for Booleans only."""
    return combine(elementwise.LOGICAL_XOR, x1, x2)
