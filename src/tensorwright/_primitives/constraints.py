"""What shape rules learn about sizes while a model is imported, and what a run must then check.

A rule calls the functions here when it relates two sizes. With no `Solver` open, as in traced code,
they record nothing and answer only with what can be proved.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Literal

from tensorwright._primitives import sizes
from tensorwright._primitives.sizes import Atom, Dim, Size


@dataclass(frozen=True)
class Requirement:
    """A condition on sizes, under which the imported graph means what the model does."""

    left: Size
    relation: Literal["==", ">="]
    right: Size
    necessary: bool
    """Whether the model itself fails without it, provided that the earlier requirements hold."""
    where: str
    """The node that it came from."""

    @property
    def message(self) -> str:
        """The condition and its source, in words."""
        verb = "needs" if self.necessary else "was taken to have"
        return f"{self.where} {verb} {self.left} {self.relation} {self.right}"

    def holds(self, bindings: Mapping[str, int]) -> bool:
        """Whether it is true of these values of the symbols."""
        try:
            left, right = (sizes.evaluate(side, bindings) for side in (self.left, self.right))
        except ZeroDivisionError:
            return False
        return left == right if self.relation == "==" else left >= right


class Solver:
    """Collects requirements, and rewrites sizes so that those known to be equal are spelled alike.

    Of two symbols that are equal, the one that comes first in `symbols` remains.
    """

    def __init__(self, symbols: list[str], may_assume: bool) -> None:
        self.requirements: list[Requirement] = []
        self.may_assume = may_assume
        self.may_record = True
        self.where = ""
        self._age = {symbol: age for age, symbol in enumerate(dict.fromkeys(symbols))}
        self._forget()

    def _forget(self) -> None:
        self._replacements: dict[Atom, Size] = {}
        self._simplified: dict[Dim, Dim] = {}
        self._nonnegative: dict[Dim, None] = {}
        self._positive: frozenset[Atom] = frozenset()

    @contextmanager
    def opened(self) -> Iterator[None]:
        """Make this the solver that shape rules report to."""
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Record nothing, for ops that a run may never reach."""
        before, self.may_record = self.may_record, False
        try:
            yield
        finally:
            self.may_record = before

    def add_symbol(self, symbol: str) -> None:
        """Note a symbol that is younger than all so far."""
        self._age[symbol] = len(self._age)

    def rewind(self, count: int) -> None:
        """Take back the later requirements."""
        if self.requirements[count:]:
            kept, self.requirements = self.requirements[:count], []
            self._forget()
            for requirement in kept:
                self._learn(requirement)

    def simplify(self, size: Dim) -> Dim:
        """The size, spelled with as few atoms as the requirements allow."""
        if isinstance(size, int) or not self._replacements:
            return size
        if size not in self._simplified:
            simpler = sizes.substitute(size, self._replacements)
            if simpler != size:  # That may have produced an atom that has a replacement.
                simpler = sizes.substitute(simpler, self._replacements)
            self._simplified[size] = simpler
        return self._simplified[size]

    def is_nonnegative(self, size: Dim) -> bool:
        """Whether `size >= 0` follows from the requirements."""
        size = self.simplify(size)
        return sizes.is_nonnegative(size, self._positive) or any(
            sizes.is_nonnegative(sizes.subtract(size, known), self._positive)
            for known in self._nonnegative
        )

    def record(self, left: Dim, relation: Literal["==", ">="], right: Dim, necessary: bool) -> bool:
        """Add a requirement, unless that is not allowed or no run could meet it."""
        left, right = self.simplify(left), self.simplify(right)
        excess, shortfall = sizes.subtract(left, right), sizes.subtract(right, left)
        if left is None or right is None or excess is None:
            return False
        is_known = self.is_nonnegative(excess)
        if is_known and (relation == ">=" or self.is_nonnegative(shortfall)):
            return True
        if not self.may_record or not (necessary or self.may_assume):
            return False
        if self.is_nonnegative(sizes.add(shortfall, -1)) or (
            relation == "==" and self.is_nonnegative(sizes.add(excess, -1))
        ):
            return False
        self._learn(Requirement(left, relation, right, necessary, self.where))
        return True

    def _learn(self, requirement: Requirement) -> None:
        self.requirements.append(requirement)
        excess = sizes.subtract(requirement.left, requirement.right)
        self._nonnegative[excess] = None
        if requirement.relation == "==":
            self._nonnegative[sizes.multiply(excess, -1)] = None
            self._eliminate(excess)
        self._nonnegative = dict.fromkeys(map(self.simplify, self._nonnegative))
        self._nonnegative.pop(0, None)
        self._positive = frozenset(x for known in self._nonnegative for x in _positive_atoms(known))

    def _eliminate(self, zero: Dim) -> None:
        """Solve `zero == 0` for one atom, if some atom occurs just once and by itself."""
        terms, uses = sizes.terms_of(zero or 0), Counter(sizes.atoms(zero))
        solvable = [
            monomial[0]
            for monomial, count in terms.items()
            if len(monomial) == 1 and uses[monomial[0]] == 1
            if all(other % count == 0 for other in terms.values())
        ]

        def solution(atom: Atom) -> Dim:
            return sizes.floor_divide(sizes.from_terms({**terms, (atom,): 0}), -terms[atom,])

        def preference(atom: Atom) -> tuple[bool, int]:
            # total = past + tokens keeps the signs that past = total - tokens would hide.
            age = self._age.get(atom, -1) if isinstance(atom, str) else len(self._age)
            return sizes.is_nonnegative(solution(atom)), age

        atom = max(solvable, key=preference, default=None)
        if atom is None or (value := solution(atom)) is None:
            return
        for old, size in self._replacements.items():
            updated = sizes.substitute(size, {atom: value})
            self._replacements[old] = size if updated is None else updated
        self._replacements[atom] = value
        self._simplified = {}
        if isinstance(atom, str):
            self._nonnegative[value] = None


def _positive_atoms(nonnegative: Dim) -> tuple[Atom, ...]:
    """The atoms that must be at least 1 for a size such as `batch * tokens - 1` to reach 0."""
    match list(sizes.terms_of(nonnegative or 0).items()):
        case [(monomial, count), ((), offset)] if count > 0 > offset:
            if all(sizes.is_nonnegative(sizes.from_atom(atom)) for atom in monomial):
                return monomial
    return ()


_current: ContextVar[Solver | None] = ContextVar("solver", default=None)


def simplify(size: Dim) -> Dim:
    """The size in the spelling that the requirements so far give it."""
    solver = _current.get()
    return size if solver is None else solver.simplify(size)


def at_least(left: Dim, right: Dim) -> bool:
    """Whether `left >= right` is known."""
    solver = _current.get()
    excess = sizes.subtract(left, right)
    return sizes.is_nonnegative(excess) if solver is None else solver.is_nonnegative(excess)


def smaller(left: Dim, right: Dim) -> Dim:
    """`sizes.minimum`, helped by the requirements so far."""
    if at_least(left, right):
        return right
    return left if at_least(right, left) else sizes.minimum(left, right)


def larger(left: Dim, right: Dim) -> Dim:
    """`sizes.maximum`, helped by the requirements so far."""
    if at_least(left, right):
        return left
    return right if at_least(right, left) else sizes.maximum(left, right)


def require(left: Dim, relation: Literal["==", ">="], right: Dim) -> bool:
    """Note a condition without which the op fails. Returns whether it now counts as known."""
    return _record(left, relation, right, necessary=True)


def assume(left: Dim, relation: Literal["==", ">="], right: Dim) -> bool:
    """Note a condition that usual runs meet. Returns whether it now counts as known."""
    return _record(left, relation, right, necessary=False)


def _record(left: Dim, relation: Literal["==", ">="], right: Dim, necessary: bool) -> bool:
    if left is None or right is None:
        return False
    if left == right:
        return True
    solver = _current.get()
    if solver is None:
        return relation == ">=" and at_least(left, right)
    return solver.record(left, relation, right, necessary)
