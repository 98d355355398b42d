"""A model compiled on its engines."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from textwrap import indent
from typing import Any, Protocol

import onnx_ir as ir

from tensorwright._base.cancellation import Cancellation
from tensorwright._engines.protocol import Engine, Executable, Feeds
from tensorwright._engines.values import detached
from tensorwright._onnx.nodes import operator
from tensorwright._planning.part import Part

_MOST_LINES = 8
_MOST_SCHEDULES = 256


class Program(Executable, Protocol):
    """The executables that together run a model."""

    @property
    def parts(self) -> tuple[Part, ...]:
        """The parts, in the order that they run."""

    def explain(self) -> str:
        """Which engine runs what, and why."""


@dataclass(frozen=True, eq=False)
class Region:
    """Nodes of a prepared model that are to be one part, on an engine of the caller's choice."""

    nodes: tuple[ir.Node, ...]
    engine: Engine
    reason: str


@dataclass(frozen=True)
class Step:
    """One part of a model, compiled. `Part` is what users see of it."""

    engine: str
    device: str
    executable: Executable
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    nodes: Mapping[str, str]
    """The operator of each node, by name."""
    notes: Mapping[str, Sequence[str]]
    """Lines of explanation under their headings."""
    bodies: Mapping[str, Program] = field(default_factory=dict)
    """The plans inside a control flow node that Python drives."""

    def explain(self) -> str:
        total, operators = len(self.nodes), Counter(self.nodes.values())
        common = [f"{name} x{count}" for name, count in operators.most_common(_MOST_LINES)]
        if len(operators) > _MOST_LINES:
            common.append("...")
        place = self.engine if self.device == "cpu" else f"{self.engine} ({self.device})"
        size = "1 node" if total == 1 else f"{total} nodes"
        lines = [f"{place}, {size}: {', '.join(common)}" if common else f"{place}, {size}"]
        for heading, notes in self.notes.items():
            lines += [f"  {heading}: {note}" for note in notes[:_MOST_LINES]]
            if len(notes) > _MOST_LINES:
                lines.append(f"  {heading}: and {len(notes) - _MOST_LINES} more")
        lines += [indent(f"{name}: {body.explain()}", "  ") for name, body in self.bodies.items()]
        return "\n".join(lines)


def operators_of(graph: ir.Graph) -> dict[str, str]:
    """`Step.nodes` for a graph as its user wrote it, in which a node may have no name."""
    return {node.name or str(position): operator(node) for position, node in enumerate(graph)}


class Pipeline:
    """Steps that run one after another. `stored` holds the outputs that no node computes."""

    def __init__(
        self, steps: Sequence[Step], stored: Mapping[str, Any], *, whole: bool = False
    ) -> None:
        self._steps, self._stored = tuple(steps), stored
        self._schedules: dict[tuple[str, ...], list[tuple[Step, list[str], list[str]]]] = {}
        if whole:  # The one step has the model's own inputs and outputs.
            self.run = steps[0].executable.run  # type: ignore[method-assign]

    @property
    def native(self) -> object:
        return tuple(part.native for part in self.parts)

    @property
    def parts(self) -> tuple[Part, ...]:
        parts: list[Part] = []
        for step in self._steps:
            inner = [part for body in step.bodies.values() for part in body.parts]
            own = Part(step.engine, step.executable.native, tuple(step.nodes))
            parts += inner if step.bodies else [own]
        return tuple(parts)

    def explain(self) -> str:
        if len(self._steps) == 1:
            return f"The whole model runs on {self._steps[0].explain()}"
        parts = (f"Part {n} runs on {step.explain()}" for n, step in enumerate(self._steps, 1))
        return "\n".join([f"The model runs in {len(self._steps)} parts.", *parts])

    def run(
        self, feeds: Feeds, outputs: Sequence[str], cancellation: Cancellation | None
    ) -> list[Any]:
        values = dict(feeds)
        for step, wanted, spent in self._schedule(tuple(outputs)):
            given = {name: values[name] for name in step.inputs if values.get(name) is not None}
            results = step.executable.run(given, wanted, cancellation)
            values.update(zip(wanted, results, strict=True))
            for name in spent:
                values.pop(name, None)
        return [
            detached(feeds.get(name, self._stored[name])) if name in self._stored else values[name]
            for name in outputs
        ]

    def close(self) -> None:
        for step in self._steps:
            step.executable.close()

    def _schedule(self, outputs: tuple[str, ...]) -> list[tuple[Step, list[str], list[str]]]:
        """The steps that `outputs` need, each with what to fetch and what nothing later reads."""
        if (schedule := self._schedules.get(outputs)) is None:
            needed, schedule = set(outputs), []
            for step in reversed(self._steps):
                if wanted := [name for name in step.outputs if name in needed]:
                    schedule.insert(0, (step, wanted, [n for n in step.inputs if n not in needed]))
                    needed.update(step.inputs)
            if len(self._schedules) < _MOST_SCHEDULES:
                self._schedules[outputs] = schedule
        return schedule


class WithNote:
    """A program whose explanation ends with one more line."""

    def __init__(self, program: Program, note: str) -> None:
        self._program, self._note = program, note
        self.run, self.close = program.run, program.close

    @property
    def native(self) -> object:
        return self._program.native

    @property
    def parts(self) -> tuple[Part, ...]:
        return self._program.parts

    def explain(self) -> str:
        return f"{self._program.explain()}\n{self._note}"
