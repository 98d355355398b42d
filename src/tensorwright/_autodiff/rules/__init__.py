"""The table of gradient rules, and of the reasons why some primitives have none.

A rule is `rule(primitive, at, g, y, *operands)`. From the cotangent `g` of the result `y`, it
builds that of the float operand at position `at`, or returns `None` for zero.
"""

from collections.abc import Callable

from tensorwright._autodiff.cotangents import Cotangent
from tensorwright._autodiff.rules import (
    elementwise,
    indexing,
    layers,
    movement,
    products,
    reductions,
)
from tensorwright._primitives.casts import Bitcast
from tensorwright._primitives.elementwise import Elementwise
from tensorwright._primitives.layers import Fourier
from tensorwright._primitives.opaque import HostCall, Opaque, WhileLoop
from tensorwright._primitives.primitive import Primitive

RULES: dict[object, Callable[..., Cotangent | None]] = {
    **elementwise.RULES,
    **indexing.RULES,
    **movement.RULES,
    **layers.RULES,
    **products.RULES,
    **reductions.RULES,
}

NO_GRADIENT: dict[object, str] = {
    Bitcast: "it reads bits",
    Fourier: "it works on complex numbers",
    HostCall: "it reads text or a file",
    Opaque: "its operator has no import rule",
    WhileLoop: "a while_loop does not keep the state of each round. Unroll it with a Python loop",
}


def kind_of(primitive: Primitive) -> object:
    """A primitive's key in the tables."""
    return primitive if isinstance(primitive, Elementwise) else type(primitive)
