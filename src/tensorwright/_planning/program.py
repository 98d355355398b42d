"""A model compiled on its engines."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, field, replace
from textwrap import indent
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeAlias, cast

from tensorwright._base.cancellation import Cancellation
from tensorwright._engines.protocol import Executable, Feeds, Recipe, Settings
from tensorwright._engines.values import detached
from tensorwright._engines.variants import Variants
from tensorwright._model.prepared import PreparedModel
from tensorwright._onnx.nodes import operator
from tensorwright._planning.part import Part

if TYPE_CHECKING:
    import onnx_ir as ir

_MOST_LINES = 8
_MOST_SCHEDULES = 256

Notes: TypeAlias = Mapping[str, Sequence[str]]
"""Lines of explanation under their headings."""


class Program(Executable, Protocol):
    """The executables that together run a model."""

    @property
    def parts(self) -> tuple[Part, ...]:
        """The parts, in the order that they run."""

    def explain(self) -> str:
        """Which engine runs what, and why."""


@dataclass(frozen=True, eq=False)
class Claim:
    """A region of a model that the compiler would run as one part."""

    nodes: Mapping[str, str]
    """The operator of each node, by name."""
    inputs: tuple[str, ...]
    offers: frozenset[str]
    """The names of the values that it can give."""
    compile: Callable[[Sequence[str], Settings], tuple[Executable, Notes]]
    """Compiles it for some of those values, or raises `ModelError`."""
    saving: Callable[[Mapping[str, tuple[int, ...]]], float] | None = None
    """What it saves in a call of these shapes. `None` for a region that pays in every call."""
    stored: Mapping[str, Any] = field(default_factory=dict)
    """The values among `offers` that are constants."""


@dataclass(frozen=True)
class CompiledPart:
    """One part of a model, ready to run. `Part` is what users see of it."""

    engine: str
    device: str
    executable: Executable
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    nodes: Mapping[str, str]
    """The operator of each node, by name."""
    notes: Notes
    bodies: Mapping[str, Program] = field(default_factory=dict)
    """The plans inside a control flow node that Python drives."""

    def explain(self, said: set[str]) -> str:
        """The part in words, less the notes in `said`, to which it adds its own."""
        total, operators = len(self.nodes), Counter(self.nodes.values())
        common = [f"{name} x{count}" for name, count in operators.most_common(_MOST_LINES)]
        if len(operators) > _MOST_LINES:
            common.append("...")
        place = self.engine if self.device == "cpu" else f"{self.engine} ({self.device})"
        size = "1 node" if total == 1 else f"{total} nodes"
        lines = [f"{place}, {size}: {', '.join(common)}" if common else f"{place}, {size}"]
        for heading, notes in self.notes.items():
            fresh = [note for note in notes if note not in said]
            if heading == "precision":  # Without its line, a part would seem to run in float32.
                fresh = fresh or [notes[0]]
            said.update(fresh)
            lines += [f"  {heading}: {note}" for note in fresh[:_MOST_LINES]]
            if len(fresh) > _MOST_LINES:
                lines.append(f"  {heading}: and {len(fresh) - _MOST_LINES} more")
        lines += [indent(f"{name}: {body.explain()}", "  ") for name, body in self.bodies.items()]
        return "\n".join(lines)


def operators_of(graph: ir.Graph, only: Container[ir.Node] | None = None) -> dict[str, str]:
    """The operators of a graph as its user wrote it, by name, or by position where that is none."""
    return {
        node.name or str(position): operator(node)
        for position, node in enumerate(graph)
        if only is None or node in only
    }


_Schedule: TypeAlias = list[tuple[CompiledPart, list[str], list[str]]]


class Pipeline(Program):
    """Parts that run one after another. `stored` holds the outputs that no part computes."""

    def __init__(
        self, parts: Sequence[CompiledPart], stored: Mapping[str, Any], *, whole: bool = False
    ) -> None:
        self._parts, self._stored, self._is_whole = tuple(parts), stored, whole
        self._schedules: dict[tuple[str, ...], _Schedule] = {}
        if whole:  # The one part has the model's own inputs and outputs.
            self.run = parts[0].executable.run  # type: ignore[method-assign]

    @property
    def parts(self) -> tuple[Part, ...]:
        parts: list[Part] = []
        for part in self._parts:
            inner = [x for body in part.bodies.values() for x in body.parts]
            own = Part(part.engine, part.executable.native, tuple(part.nodes))
            parts += inner if part.bodies else [own]
        return tuple(parts)

    def explain(self) -> str:
        said: set[str] = set()
        texts = [part.explain(said) for part in self._parts]
        if len(texts) < 2:
            return "".join(f"The whole model runs on {text}" for text in texts)
        lines = (f"Part {n} runs on {text}" for n, text in enumerate(texts, 1))
        return "\n".join([f"The model runs in {len(texts)} parts.", *lines])

    def run(
        self, feeds: Feeds, outputs: Sequence[str], cancellation: Cancellation | None
    ) -> list[Any]:
        values = dict(feeds)
        for part, wanted, spent in self._schedule(tuple(outputs)):
            given = {name: x for name in part.inputs if (x := values.get(name)) is not None}
            results = part.executable.run(given, wanted, cancellation)
            values.update(zip(wanted, results, strict=True))
            for name in spent:
                values.pop(name, None)
        return [
            detached(feeds.get(name, self._stored[name])) if name in self._stored else values[name]
            for name in outputs
        ]

    def recipe(self) -> PipelineRecipe | None:
        """What the start-up cache keeps, if every part has a recipe."""
        parts, is_guarded = [], False
        for part in self._parts:
            executable: Any = part.executable
            if isinstance(executable, Variants):  # The others are for calls that trip a guard.
                executable, is_guarded = executable.first, True
            if not (recipe := hasattr(executable, "recipe") and executable.recipe()):
                return None
            parts.append((replace(part, executable=cast(Executable, None)), recipe))
        return PipelineRecipe(parts, self._stored, self._is_whole, is_guarded)

    def close(self) -> None:
        for part in self._parts:
            part.executable.close()

    def _schedule(self, outputs: tuple[str, ...]) -> _Schedule:
        """The parts that `outputs` need, each with what to fetch and what nothing later reads."""
        if (schedule := self._schedules.get(outputs)) is None:
            needed, schedule = set(outputs), []
            made = {name for part in self._parts for name in part.outputs}
            for part in reversed(self._parts):
                if wanted := [name for name in part.outputs if name in needed]:
                    spent = [name for name in part.inputs if name in made and name not in needed]
                    schedule.insert(0, (part, wanted, spent))
                    needed.update(part.inputs)
            if len(self._schedules) < _MOST_SCHEDULES:
                self._schedules[outputs] = schedule
        return schedule


class PipelineRecipe(NamedTuple):
    """A pipeline, with a recipe in the place of each executable."""

    parts: Sequence[tuple[CompiledPart, Recipe]]
    stored: Mapping[str, Any]
    whole: bool
    is_guarded: bool
    """Whether it may raise on a call that another plan would answer."""

    def open(self, model: PreparedModel, settings: Settings) -> Pipeline:
        parts = [replace(part, executable=make(model, settings)) for part, make in self.parts]
        return Pipeline(parts, self.stored, whole=self.whole)
