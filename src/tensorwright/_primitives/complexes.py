"""Complex functions, from real ones."""

import math

from tensorwright._primitives import floats
from tensorwright._primitives.integers import repeated_product
from tensorwright._primitives.lowering import Pair, Value
from tensorwright.dtypes import Float64

_MOST_FACTORS = 100


def magnitude(z: Pair) -> Value:
    """The distance from zero."""
    return floats.hypot(z.re, z.im)


def equal(a: Pair, b: Pair) -> Value:
    """Whether both parts are equal."""
    return a.re.eq(b.re) & a.im.eq(b.im)


def is_zero(z: Pair) -> Value:
    """Whether both parts are zero."""
    return z.re.eq(0) & z.im.eq(0)


def divide(a: Pair, b: Pair) -> Pair:
    """Smith's division, which scales by the divisor's larger part and so does not overflow."""
    tall = abs(b.re) < abs(b.im)
    large, small = tall.where(b.im, b.re), tall.where(b.re, b.im)
    first, second = tall.where(a.im, a.re), tall.where(a.re, a.im)
    zero = is_zero(b)
    ratio = zero.where(0, small / large)
    scale = large + small * ratio
    re = zero.where(a.re, first + second * ratio)
    im = zero.where(a.im, floats.negated_where(tall, second - first * ratio))
    return Pair(re / scale, im / scale)


def sign(z: Pair) -> Pair:
    """The point on the unit circle in the same direction, or zero."""
    length = is_zero(z).where(1, magnitude(z))
    return Pair(z.re / length, z.im / length)


def _scaled(size: Value, factor: Value) -> Value:
    """`size * factor`, where an exact zero outweighs a size that overflowed."""
    return factor.eq(0).where(0, size * factor)


def exp(z: Pair) -> Pair:
    """e to the power `z`."""
    size = z.re.op("Exp")
    return Pair(size * floats.cos(z.im), _scaled(size, floats.sin(z.im)))


def log(z: Pair) -> Pair:
    """The principal logarithm."""
    return Pair(magnitude(z).op("Log"), floats.atan2(z.im, z.re))


def sqrt(z: Pair) -> Pair:
    """The principal square root."""
    large = (magnitude(z) * 0.5 + abs(z.re) * 0.5).op("Sqrt")
    small = large.eq(0).where(0, abs(z.im) / (large * 2))
    left = z.re < 0
    im = floats.negated_where(floats.is_negative(z.im), left.where(large, small))
    return Pair(left.where(small, large), im)


def sin(z: Pair) -> Pair:
    """The sine."""
    return Pair(_scaled(floats.cosh(z.im), floats.sin(z.re)), floats.sinh(z.im) * floats.cos(z.re))


def cos(z: Pair) -> Pair:
    """The cosine."""
    return Pair(floats.cosh(z.im) * floats.cos(z.re), -_scaled(floats.sinh(z.im), floats.sin(z.re)))


def power(base: Pair, exponent: Pair) -> Pair:
    """The principal power. Small whole exponents multiply, so that 1j ** 2 is exactly -1."""
    re, im = exponent.re.known, exponent.im.known
    if re is not None and re.ndim == 0 and im == 0 and re.item() in range(1, _MOST_FACTORS):
        return repeated_product(base, int(re))
    # The logarithm's rounding error grows with the exponent, so it is taken in float64.
    general = exp(exponent.cast(Float64) * log(base.cast(Float64))).cast(base.re.dtype)
    of_zero = (exponent.re > 0).where(base.re.constant(0), math.nan)
    trivial, zero = is_zero(exponent), is_zero(base)
    return Pair(
        trivial.where(1, zero.where(of_zero, general.re)),
        trivial.where(0, zero.where(of_zero, general.im)),
    )
