"""Symbolic sizes: integer expressions of the sizes that only a run knows.

A `Size` is a number, the name of a symbol, or a `Polynomial`. Each has one spelling, so `==` on
two sizes proves that they are equal. A symbol is never negative. The functions take and give
`None` for a size of which nothing is known.

>>> elements = multiply("batch", "tokens", 384)
>>> floor_divide(elements, multiply("tokens", "batch"))
384
>>> patches = add(floor_divide(subtract("height", 14), 14), 1)
>>> print(patches, "=", evaluate(patches, {"height": 224}))
height // 14 = 16
"""

from __future__ import annotations

import functools
import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Literal, TypeAlias

from tensorwright._base.forks import cached_property

Size: TypeAlias = "int | str | Polynomial"
Dim: TypeAlias = "Size | None"
Atom: TypeAlias = "str | Operation"
Monomial: TypeAlias = tuple[Atom, ...]
"""A product of atoms, in order. The empty one is 1."""
Terms: TypeAlias = Mapping[Monomial, int]

# A loop that squares a size would otherwise double the expression in each round.
_MOST_TERMS, _LONGEST_TEXT = 32, 1000
_MOST_PROOF_STEPS = 4


@dataclass(frozen=True)
class Operation:
    """What a polynomial cannot spell: a floored quotient, or the least or greatest of sizes."""

    kind: Literal["floor_divide", "minimum", "maximum"]
    operands: tuple[Size, ...]

    @cached_property
    def _text(self) -> str:
        if self.kind != "floor_divide":
            return f"{self.kind[:3]}({', '.join(map(str, self.operands))})"
        return " // ".join(f"({x})" if isinstance(x, Polynomial) else str(x) for x in self.operands)

    def __str__(self) -> str:
        return self._text


@dataclass(frozen=True)
class Polynomial:
    """A sum of monomials, each with a coefficient. It is never just a number or a symbol."""

    terms: tuple[tuple[Monomial, int], ...]

    @cached_property
    def _text(self) -> str:
        parts: list[str] = []
        for monomial, coefficient in sorted(self.terms, key=lambda term: term[1] < 0):
            factors: list[object] = [*monomial]
            if abs(coefficient) != 1 or not monomial:
                factors.insert(0, abs(coefficient))
            if factors[1:] or (coefficient < 0 and not parts):
                factors = [f"({x})" if _is_quotient(x) else x for x in factors]
            parts += ["-" if coefficient < 0 else "+", " * ".join(map(str, factors))]
        return " ".join(parts).removeprefix("+ ")

    def __repr__(self) -> str:
        return self._text


def _is_quotient(atom: object) -> bool:
    return isinstance(atom, Operation) and atom.kind == "floor_divide"


def terms_of(size: Size) -> dict[Monomial, int]:
    """Any size as a sum of monomials."""
    if isinstance(size, Polynomial):
        return dict(size.terms)
    if isinstance(size, str):
        return {(size,): 1}
    return {(): size} if size else {}


def _atom_order(atom: Atom) -> tuple[bool, str]:
    return isinstance(atom, Operation), str(atom)


def _monomial_order(monomial: Monomial) -> tuple[int, list[tuple[bool, str]]]:
    return -len(monomial), [_atom_order(atom) for atom in monomial]


def from_terms(terms: Terms) -> Dim:
    """The one spelling of a sum of monomials, or `None` if it is too long to be of use."""
    kept = [term for term in terms.items() if term[1]]
    match kept:
        case []:
            return 0
        case [((), number)]:
            return number
        case [((str() as symbol,), 1)]:
            return symbol
    if len(kept) > _MOST_TERMS:
        return None
    size = Polynomial(tuple(sorted(kept, key=lambda term: _monomial_order(term[0]))))
    return size if len(str(size)) <= _LONGEST_TEXT else None


def from_atom(atom: Atom) -> Dim:
    """An atom as a size."""
    return from_terms({(atom,): 1})


@functools.lru_cache(maxsize=4096)
def add(*sizes: Dim) -> Dim:
    """The sum."""
    total: Counter[Monomial] = Counter()
    for size in sizes:
        if size is None:
            return None
        total.update(terms_of(size))
    return from_terms(total)


def subtract(left: Dim, right: Dim) -> Dim:
    """The difference."""
    return add(left, multiply(right, -1))


@functools.lru_cache(maxsize=4096)
def multiply(*sizes: Dim) -> Dim:
    """The product."""
    if 0 in sizes:
        return 0
    result: Dim = 1
    for size in sizes:
        if size is None or result is None:
            return None
        total: Counter[Monomial] = Counter()
        for one, factor in terms_of(result).items():
            for other, coefficient in terms_of(size).items():
                total[tuple(sorted(one + other, key=_atom_order))] += factor * coefficient
        result = from_terms(total)
    return result


@functools.lru_cache(maxsize=4096)
def floor_divide(dividend: Dim, divisor: Dim) -> Dim:
    """The quotient, rounded down, wherever the divisor is not 0."""
    if dividend is None or divisor is None or divisor == 0:
        return None
    if isinstance(divisor, int):
        if divisor < 0:
            return floor_divide(multiply(dividend, -1), -divisor)
        return _divide_by_number(terms_of(dividend), divisor)
    exact = _exact_quotient(dividend, divisor)
    return from_atom(Operation("floor_divide", (dividend, divisor))) if exact is None else exact


def _divide_by_number(terms: Terms, divisor: int) -> Dim:
    """Whole multiples of the divisor leave the quotient, and nested quotients become one."""
    whole = from_terms({monomial: count // divisor for monomial, count in terms.items()})
    rest = {monomial: count % divisor for monomial, count in terms.items() if count % divisor}
    shared = math.gcd(divisor, *(count for monomial, count in rest.items() if monomial))
    rest, divisor = {key: count // shared for key, count in rest.items()}, divisor // shared
    dividend = from_terms(rest)
    if isinstance(dividend, int) or dividend is None:
        return None if dividend is None else whole
    for monomial, count in rest.items():
        match monomial, count:
            case (Operation("floor_divide", (inner, int() as first)),), 1:
                others = multiply(from_terms({**rest, monomial: 0}), first)
                return add(whole, floor_divide(add(inner, others), first * divisor))
    return add(whole, from_atom(Operation("floor_divide", (dividend, divisor))))


def _exact_quotient(dividend: Size, divisor: Size) -> Dim:
    """Long division, or `None` if it leaves a remainder."""
    leading, factor = next(iter(terms_of(divisor).items()))
    quotient: Dim = 0
    rest: Dim = dividend
    while rest is not None and quotient is not None and rest != 0:
        monomial, count = next(iter(terms_of(rest).items()))
        if count % factor or not Counter(leading) <= Counter(monomial):
            return None
        step = from_terms({(*(Counter(monomial) - Counter(leading)).elements(),): count // factor})
        quotient, rest = add(quotient, step), subtract(rest, multiply(step, divisor))
    return None if rest is None else quotient


def modulo(dividend: Dim, divisor: Dim) -> Dim:
    """The remainder that goes with `floor_divide`, and is spelled with it."""
    return subtract(dividend, multiply(divisor, floor_divide(dividend, divisor)))


def minimum(*sizes: Dim) -> Dim:
    """The least."""
    return _extreme("minimum", sizes)


def maximum(*sizes: Dim) -> Dim:
    """The greatest."""
    return _extreme("maximum", sizes)


@functools.lru_cache(maxsize=4096)
def _extreme(kind: Literal["minimum", "maximum"], sizes: tuple[Dim, ...]) -> Dim:
    def beats(one: Size, other: Size) -> bool:
        return is_nonnegative(subtract(one, other) if kind == "maximum" else subtract(other, one))

    candidates: set[Size] = set()
    for size in sizes:
        match size:
            case None:
                return None
            case Polynomial([([Operation() as inner], 1)]) if inner.kind == kind:
                candidates.update(inner.operands)
            case _:
                candidates.add(size)
    kept: list[Size] = []
    for size in sorted(candidates, key=lambda size: (not isinstance(size, int), str(size))):
        if not any(beats(other, size) for other in kept):
            kept = [*(other for other in kept if not beats(size, other)), size]
    return from_atom(Operation(kind, tuple(kept))) if kept[1:] else kept[0]


_SYMBOLIC: dict[str, Callable[..., Dim]] = {
    "floor_divide": floor_divide,
    "minimum": minimum,
    "maximum": maximum,
}
_NUMERIC: dict[str, Callable[..., int]] = {
    "floor_divide": lambda dividend, divisor: dividend // divisor,
    "minimum": min,
    "maximum": max,
}


def evaluate(size: Size | Operation, bindings: Mapping[str, int]) -> int:
    """The size's value. A divisor of 0 raises `ZeroDivisionError`."""
    if isinstance(size, int):
        return size
    if isinstance(size, str):
        return bindings[size]
    if isinstance(size, Operation):
        return _NUMERIC[size.kind](*(evaluate(operand, bindings) for operand in size.operands))
    return sum(
        count * math.prod(evaluate(atom, bindings) for atom in monomial)
        for monomial, count in size.terms
    )


def substitute(size: Dim, replacements: Mapping[Atom, Size]) -> Dim:
    """The size with some atoms replaced, at any depth."""

    def replaced(atom: Atom) -> Dim:
        if atom in replacements or isinstance(atom, str):
            return replacements.get(atom, atom if isinstance(atom, str) else None)
        return _SYMBOLIC[atom.kind](*(substitute(x, replacements) for x in atom.operands))

    if not isinstance(size, Polynomial):
        return replaced(size) if isinstance(size, str) else size
    return add(*(multiply(count, *map(replaced, monomial)) for monomial, count in size.terms))


def atoms(size: Dim) -> Iterator[Atom]:
    """Each use of an atom in a size, at any depth."""
    for monomial in terms_of(size or 0):
        for atom in monomial:
            yield atom
            for operand in atom.operands if isinstance(atom, Operation) else ():
                yield from atoms(operand)


def symbols(*sizes: Dim) -> set[str]:
    """The symbols that the sizes depend on."""
    return {atom for size in sizes for atom in atoms(size) if isinstance(atom, str)}


@functools.lru_cache(maxsize=4096)
def is_nonnegative(
    size: Dim, positive: frozenset[Atom] = frozenset(), steps: int = _MOST_PROOF_STEPS
) -> bool:
    """Whether `size >= 0` can be proved, given some atoms that are at least 1."""
    if size is None:
        return False
    terms = terms_of(size)
    if sum(_lowest(*term, positive) for term in terms.items()) >= 0:
        return True

    def proves(cases: Iterable[Dim]) -> Iterator[bool]:
        return (is_nonnegative(case, positive, steps - 1) for case in cases)

    for monomial, count in terms.items() if steps else ():
        if len(monomial) != 1 or isinstance(atom := monomial[0], str):
            continue
        rest = from_terms({**terms, monomial: 0})
        if atom.kind != "floor_divide":
            # An extreme equals one of its operands, and bounds all of them on one side.
            cases = (add(rest, multiply(count, operand)) for operand in atom.operands)
            one_suffices = (atom.kind == "maximum") == (count > 0)
            return any(proves(cases)) if one_suffices else all(proves(cases))
        dividend, divisor = atom.operands
        if isinstance(divisor, int):
            # divisor * quotient lies between dividend - divisor + 1 and dividend.
            bound = add(dividend, 1 - divisor) if count > 0 else dividend
            return all(proves([add(multiply(rest, divisor), multiply(count, bound), divisor - 1)]))
    return False


def _lowest(monomial: Monomial, count: int, positive: frozenset[Atom]) -> float:
    """A lower bound of one term."""
    if not monomial:
        return count
    if count < 0 or not all(x in positive or _is_never_negative(x) for x in monomial):
        return -math.inf
    return count if positive.issuperset(monomial) else 0


def _is_never_negative(atom: Atom) -> bool:
    if isinstance(atom, str):
        return True
    return (any if atom.kind == "maximum" else all)(map(is_nonnegative, atom.operands))
