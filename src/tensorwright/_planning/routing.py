"""What decides a call's plan. It is plain data, so stored plans are chosen as new ones are."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from math import prod
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, TypeVar

from tensorwright._engines.protocol import Feeds
from tensorwright._planning.assumptions import Assumptions, Content, Shapes
from tensorwright._primitives import sizes

if TYPE_CHECKING:
    from tensorwright._primitives.input_sizes import InputSizes

T = TypeVar("T")
Marks: TypeAlias = frozenset[tuple[str, str]]
"""The names of the nodes to refuse, each with the reason."""
Savings: TypeAlias = Sequence[Callable[[Shapes], float] | None]
"""The `saving` of each of the compiler's claims."""

CUT_COST: float = 800_000
"""Below this saving, a native engine works in its cache and is as fast."""
_MOST_FIXED_ELEMENTS = 64
_MOST_SHAPES_KEPT = 4096


class Saving(NamedTuple):
    """What compiling some element-wise nodes saves, for inputs of any shape."""

    passes: Mapping[sizes.Size, float]
    """The passes over memory that are saved, for each size of tensor."""
    input_sizes: InputSizes

    def at(self, shapes: Shapes) -> float:
        """The saving in one call. The region itself makes one pass over its largest tensor."""
        bindings = defaultdict(lambda: 1, self.input_sizes.bind(shapes.items()) or {})
        try:
            counts = [(sizes.evaluate(x, bindings), n) for x, n in self.passes.items()]
        except ZeroDivisionError:
            return 0
        return sum(elements * passes for elements, passes in counts) - max(counts, default=[0])[0]


class Route(NamedTuple):
    """Which of the claims that the compiler makes under some assumptions are used, by position."""

    assumptions: Assumptions = Assumptions()
    positions: tuple[int, ...] = ()


class Router(NamedTuple):
    """How a call's regions are chosen."""

    fixed: Mapping[str, Any]
    """The inputs whose content matters, each with its default or `None`."""
    unranked: Sequence[str] = ()
    """The inputs whose rank matters."""
    judged: Shapes | None = None
    """The shapes by which every call is judged, if not by its own."""
    most_passes: int | None = None
    """No claim saves more than this for each element of the inputs. A network has no bound."""

    def contents(self, feeds: Feeds) -> tuple[tuple[str, Content], ...]:
        arrays = ((name, feeds.get(name, default)) for name, default in self.fixed.items())
        return tuple(
            (name, (array.dtype, array.shape, array.tobytes()))
            for name, array in arrays
            if array is not None and array.size <= _MOST_FIXED_ELEMENTS
        )

    def assumptions(self, feeds: Feeds, shapes: Shapes) -> Assumptions:
        # An axis of 1 may broadcast, which takes other code.
        ranks = tuple(
            (name, tuple(1 if size == 1 else None for size in shapes[name]))
            for name in self.unranked
            if name in shapes
        )
        return Assumptions(ranks, self.contents(feeds))

    def route(
        self, assumptions: Assumptions, shapes: Shapes, ask: Callable[[Assumptions], Savings]
    ) -> Route:
        """The claims that pay. The compiler is asked for its claims only if one might."""
        shapes = shapes if self.judged is None else self.judged
        elements, most = sum(map(prod, shapes.values())), self.most_passes
        if most is not None and (not most or elements * most < CUT_COST):
            return Route()
        savings = enumerate(ask(assumptions))
        paying = tuple(at for at, x in savings if not x or x(shapes) >= CUT_COST)
        return Route(assumptions, paying) if paying else Route()

    def remembering(self, decide: Callable[[Feeds], T]) -> Callable[[Feeds], T]:
        """`decide`, which is asked only once for calls that look alike to this router."""
        known: dict[tuple[object, ...], T] = {}
        has_fixed = bool(self.fixed)

        def decided(feeds: Feeds) -> T:
            key: tuple[object, ...] = self.contents(feeds) if has_fixed else ()
            for name, value in feeds.items():
                key += (name, getattr(value, "shape", None))
            if (found := known.get(key)) is None:
                if len(known) >= _MOST_SHAPES_KEPT:
                    known.clear()
                found = known[key] = decide(feeds)
            return found

        return decided


class SizeLimits(NamedTuple):
    """The sizes at which the engines get some of a model's nodes wrong."""

    always: Marks = frozenset()
    by_call: Mapping[sizes.Size, set[tuple[str, str]]] = {}
    """The nodes to refuse in a call that makes a size negative."""
    input_sizes: InputSizes | None = None

    def passed_by(self, shapes: Shapes) -> Marks:
        """The nodes whose limits a call of these shapes passes."""
        if self.input_sizes is None:
            return self.always
        bindings, passed = self.input_sizes.bind(shapes.items()) or {}, set(self.always)
        # Sizes that were taken to be equal may broadcast, so the largest of them counts too.
        readings = [bindings, self.input_sizes.largest_equals(bindings)]
        for slack, nodes in self.by_call.items():
            if sizes.symbols(slack) <= bindings.keys() and any(
                _is_negative(slack, x) for x in readings
            ):
                passed |= nodes
        return frozenset(passed)


def shapes_of(feeds: Feeds) -> Shapes:
    return {name: x.shape for name, x in feeds.items() if hasattr(x, "shape")}


def _is_negative(size: sizes.Size, bindings: Mapping[str, int]) -> bool:
    try:
        return sizes.evaluate(size, bindings) < 0
    except ZeroDivisionError:
        return False
