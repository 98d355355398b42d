"""`InputSizes`: how a call's shapes give a graph's symbols their values. It needs no graph."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from tensorwright._primitives import sizes
from tensorwright._primitives.constraints import Requirement
from tensorwright._primitives.sizes import Dim


@dataclass(frozen=True)
class InputSizes:
    dims: Mapping[str, tuple[Dim, ...] | None]
    """Each input's axes: a number or a symbol for each."""
    requirements: tuple[Requirement, ...]
    equals: Mapping[str, Dim]
    """How the graph spells each of those symbols."""

    def bind(self, shapes: Iterable[tuple[str, tuple[int, ...]]]) -> dict[str, int] | None:
        """The symbols' values for inputs of these shapes, or `None` if one would have two."""
        bindings: dict[str, int] = {}
        for name, shape in shapes:
            for dim, size in zip(self.dims[name] or (), shape, strict=False):
                if isinstance(dim, str) and bindings.setdefault(dim, size) != size:
                    return None
        return bindings

    def largest_equals(self, bindings: Mapping[str, int]) -> dict[str, int]:
        """`bindings`, with each symbol raised to the largest of those that it stands for."""
        largest = dict(bindings)
        for symbol, size in bindings.items():
            if isinstance(kept := self.equals.get(symbol), str):
                largest[kept] = max(size, largest.get(kept, 0))
        return largest

    def first_unmet(self, bindings: Mapping[str, int]) -> Requirement | None:
        """The first requirement that fails, of those whose symbols all have values."""
        for requirement in self.requirements:
            is_bound = sizes.symbols(requirement.left, requirement.right) <= bindings.keys()
            if is_bound and not requirement.holds(bindings):
                return requirement
        return None
