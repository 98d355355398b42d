"""Recognising GELU and SiLU, however their terms are ordered and grouped.

An expression of one tensor is multiplied out into a sum of terms, each a power of that tensor,
perhaps times one `erf`, `tanh` or `sigmoid` of a polynomial. That form is the same for every
spelling, and is compared with each activation's.
"""

import math
from collections import defaultdict
from typing import TypeAlias

from tensorwright._compiler.graph.nodes import Map, Node, Number
from tensorwright._compiler.llvm.types import FLOAT32

_Curve: TypeAlias = tuple[str, tuple[tuple[int, float], ...]] | None
"""A function's name, and the powers and coefficients of its argument."""
_Terms: TypeAlias = dict[tuple[int, _Curve], float]

_CURVES = ("Erf", "Tanh", "Sigmoid")
_DEEPEST = 12
_TOLERANCE = 3e-7
"""Constants that were rounded to float32 still match. A shorter spelling, like 0.7979, does not."""
_SLOPE = math.sqrt(2 / math.pi)
_ACTIVATIONS: dict[str, _Terms] = {
    "Gelu": {(1, None): 0.5, (1, ("Erf", ((1, math.sqrt(0.5)),))): 0.5},
    "GeluTanh": {(1, None): 0.5, (1, ("Tanh", ((1, _SLOPE), (3, _SLOPE * 0.044715)))): 0.5},
    "Silu": {(1, ("Sigmoid", ((1, 1.0),))): 1.0},
}


def as_activation(node: Node) -> Node | None:
    if not (isinstance(node, Map) and node.function == "Multiply" and node.dtype == FLOAT32):
        return None
    for x in _factors(node):
        if x.shape == node.shape and (terms := _expanded(node, x, _DEEPEST)):
            for name, wanted in _ACTIVATIONS.items():
                if _match(terms, wanted):
                    return Map((x,), node.shape, FLOAT32, name)
    return None


def _factors(node: Node, depth: int = 3) -> list[Node]:
    """What a product multiplies, its partial products included."""
    if depth and isinstance(node, Map) and node.function in ("Multiply", "Divide"):
        return [y for x in node.operands for y in (x, *_factors(x, depth - 1))]
    return []


def _expanded(node: Node, x: Node, depth: int) -> _Terms | None:
    if node is x:
        return {(1, None): 1.0}
    if isinstance(node, Number):
        return {(0, None): node.value}
    if not (depth and isinstance(node, Map)):
        return None
    operands = []
    for operand in node.operands:
        if (terms := _expanded(operand, x, depth - 1)) is None:
            return None
        operands.append(terms)
    match node.function, operands:
        case "Add", [left, right]:
            return {key: left.get(key, 0) + right.get(key, 0) for key in left | right}
        case "Multiply", [left, right]:
            return _product(left, right)
        case "Divide", [left, right] if list(right) == [(0, None)] and right[0, None]:
            return _product(left, {(0, None): 1 / right[0, None]})
        case name, [argument] if name in _CURVES and not any(curve for _, curve in argument):
            return {(0, (name, tuple(sorted((k[0], c) for k, c in argument.items())))): 1.0}
    return None


def _product(left: _Terms, right: _Terms) -> _Terms | None:
    terms: _Terms = defaultdict(float)
    for (power, curve), coefficient in left.items():
        for (other_power, other_curve), factor in right.items():
            if curve and other_curve:
                return None
            terms[power + other_power, curve or other_curve] += coefficient * factor
    return dict(terms)


def _match(found: _Terms, wanted: _Terms) -> bool:
    (form, numbers), (wanted_form, wanted_numbers) = _flattened(found), _flattened(wanted)
    return form == wanted_form and all(
        math.isclose(a, b, rel_tol=_TOLERANCE) for a, b in zip(numbers, wanted_numbers, strict=True)
    )


def _flattened(terms: _Terms) -> tuple[list[object], list[float]]:
    """The terms' form, and their coefficients in the same order."""
    form: list[object] = []
    numbers = []
    for (power, curve), factor in sorted(terms.items(), key=lambda term: repr(term[0])):
        name, argument = curve or ("", ())
        form.append((power, name, [inner for inner, _ in argument]))
        numbers += [factor, *(coefficient for _, coefficient in argument)]
    return form, numbers
