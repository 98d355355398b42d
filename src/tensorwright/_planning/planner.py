"""Giving each node to an engine that computes it correctly, and compiling the parts."""

import logging
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import NamedTuple

import onnx
import onnx_ir as ir

from tensorwright._base.errors import ModelError, listing
from tensorwright._engines.protocol import CheckedEngine, Executable, Settings
from tensorwright._onnx.extraction import extract, used_outside
from tensorwright._onnx.inference import outline
from tensorwright._onnx.nodes import (
    describe,
    is_constant,
    is_heavy,
    operator,
    opsets,
    reads,
    subgraphs,
    walk,
)
from tensorwright._planning.adaptation import REWRITE, adapt
from tensorwright._planning.control_flow import ControlFlow, is_control_flow
from tensorwright._planning.devices import engines_with, pinned_device
from tensorwright._planning.fallback import WithFallback
from tensorwright._planning.partition import Unit, partition
from tensorwright._planning.program import Pipeline, Program, Region, Step

_log = logging.getLogger("tensorwright")
_SLOW = "reference"
_MOST_NODES_NAMED = 10
_MOST_PROBES = 64


class _Place(NamedTuple):
    """Where a part runs. With no engine, it is `owner`: a region or a control flow node."""

    engine: CheckedEngine | None
    device: str
    owner: Region | ir.Node | None = None


class _CompileFailed(Exception):
    """An engine could not compile nodes that its rules allow, and they are now refused."""


def adapted(model: ir.Model, engines: Sequence[CheckedEngine]) -> ir.Model:
    """Rewrite a prepared model, in place, for `engines`."""
    adapt(model, engines)
    return model


class Planner:
    """Plans one adapted model on `engines`, best first. It leaves the model unchanged."""

    def __init__(
        self, model: ir.Model, engines: Sequence[CheckedEngine], settings: Settings
    ) -> None:
        self._model, self._settings = model, settings
        self._nodes = list(walk(model.graph))
        self._on_device = {settings.device: engines_with(settings.device, engines, "The session")}
        for node in self._nodes:
            if (name := pinned_device(node)) and name not in self._on_device:
                self._on_device[name] = engines_with(name, engines, describe(node))
        self._engines = sorted(engines, key=lambda e: e not in self._on_device[settings.device])
        self._refused: dict[CheckedEngine, dict[ir.Node, str]] = {}
        self._warned_of: set[ir.Node] = set()

    def build(self, regions: Sequence[Region] = ()) -> Program:
        """Compile the model, with each of `regions` as a part of its own."""
        while True:
            parts = partition(self._units(regions)) or [(self._idle_place(), [])]
            order = {node: position for position, node in enumerate(self._model.graph)}
            whole = len(parts) == 1 and parts[0][0].engine is not None
            try:
                with ExitStack() as compiled:
                    steps = []
                    for place, units in parts:
                        nodes = sorted((n for u in units for n in u.nodes), key=order.__getitem__)
                        steps.append(self._step(place, nodes, whole=whole))
                        compiled.callback(steps[-1].executable.close)
                    compiled.pop_all()
            except _CompileFailed:
                continue
            return Pipeline(steps, {} if whole else self._stored_outputs(), whole=whole)

    def _idle_place(self) -> _Place:
        """The place of a model with no nodes, whose outputs are its inputs or constants."""
        return _Place(self._engines[-1], "cpu")

    def _stored_outputs(self) -> dict[str, object]:
        return {
            value.name or "": None if value.const_value is None else value.const_value.numpy()
            for value in self._model.graph.outputs
            if value.producer() is None
        }

    def _refusal(self, engine: CheckedEngine, node: ir.Node) -> str | None:
        if engine not in self._refused:
            self._refused[engine] = engine.refusals(self._nodes)
        refused = self._refused[engine]
        if node in refused or not subgraphs(node):
            return refused.get(node)
        device = pinned_device(node) or self._settings.device
        for inner in walk([node]):
            if inner in refused:
                return f"it holds {describe(inner)}, for which {refused[inner]}"
            if (pinned_device(inner) or device) != device:
                return f"it holds {describe(inner)}, which is on another device"
        return None if opsets([node]) else "the nodes in it need different opsets"

    def _units(self, regions: Sequence[Region]) -> list[Unit[_Place]]:
        units = [Unit(r.nodes, (_Place(None, self._settings.device, r),)) for r in regions]
        taken = {node for region in regions for node in region.nodes}
        nodes = [node for node in self._model.graph if node not in taken]
        # While the first engine takes everything, the others are not even asked.
        first = self._engines[:1]
        engines = first if all(self._places(node, first) for node in nodes) else self._engines
        homeless = []
        for node in nodes:
            places = self._places(node, engines)
            if not places and is_control_flow(node):
                places = (_Place(None, pinned_device(node) or self._settings.device, node),)
            units.append(Unit((node,), places))
            homeless += [node] * (not places)
        if homeless:
            raise self._refusal_error(homeless)
        return units

    def _places(self, node: ir.Node, engines: Sequence[CheckedEngine]) -> tuple[_Place, ...]:
        pinned = pinned_device(node)
        device = pinned or self._settings.device
        places: list[_Place] = []
        for engine in engines:
            has_device = engine in self._on_device[device]
            if places and (engine.name == _SLOW or is_heavy(node)):
                break
            if (has_device or not pinned) and not self._refusal(engine, node):
                places.append(_Place(engine, device if has_device else "cpu"))
        return tuple(places)

    def _refusal_error(self, nodes: list[ir.Node]) -> ModelError:
        named = len(self._engines) == 1
        lines = []
        for node in nodes[:_MOST_NODES_NAMED]:
            reasons = [
                ("" if named else f"on {engine.name}, ")
                + (self._refusal(engine, node) or "it lacks the node's device")
                for engine in self._engines
            ]
            lines.append(f"  {describe(node)}: {'; '.join(reasons)}.")
        if len(nodes) > _MOST_NODES_NAMED:
            lines.append(f"  And {len(nodes) - _MOST_NODES_NAMED} more nodes.")
        if not named:
            return ModelError("\n".join(["No engine can run these nodes:", *lines]))
        start = f"The {self._engines[0].name} engine cannot run these nodes correctly:"
        fix = 'Use engine="auto", or pass exact=False to take the engine as it is.'
        return ModelError("\n".join([start, *lines, fix]))

    def _step(self, place: _Place, nodes: list[ir.Node], *, whole: bool) -> Step:
        engine, device, owner = place
        settings = replace(self._settings, device=device)
        read = dict.fromkeys(value for node in nodes for value in reads(node))
        made = {value for node in nodes for value in node.outputs}
        inputs = tuple(v.name or "" for v in read if v not in made and not is_constant(v))
        outputs = () if whole else tuple(value.name or "" for value in used_outside(nodes))
        rewritten = Counter(node.meta[REWRITE] for node in walk(nodes) if REWRITE in node.meta)
        notes = {"why": self._reasons(place, nodes), "rewritten": list(rewritten)}
        bodies = {}
        executable: Executable
        if isinstance(owner, Region):
            name = owner.engine.name
            executable = owner.engine.compile(extract(self._model, nodes), settings)
        elif owner is not None:
            name = "the host"
            executable = flow = ControlFlow(
                self._model, owner, lambda body: Planner(body, self._engines, settings).build()
            )
            bodies = flow.bodies
        else:
            assert engine is not None
            name = engine.name
            executable, notes["safeguard"] = self._compile(engine, nodes, settings, whole=whole)
        operators = {node.name or "": operator(node) for node in nodes}
        return Step(name, device, executable, inputs, outputs, operators, notes, bodies)

    def _compile(
        self, engine: CheckedEngine, nodes: list[ir.Node], settings: Settings, *, whole: bool
    ) -> tuple[Executable, list[str]]:
        model = self._model
        if not whole:
            model = extract(model, nodes)
        elif model.opset_imports[""] not in opsets(nodes):
            model = extract(model, nodes, model.graph.outputs, model.graph.inputs)
        try:
            executable, notes, guarded = engine.safeguarded(model, settings)
        except ModelError as error:
            if len(self._engines) == 1 or not nodes or not _is_valid(model):
                raise
            for node in self._culprits(engine, nodes, settings, str(error)):
                self._refused[engine][node] = f"compiling it failed ({str(error).rstrip('.')})"
            raise _CompileFailed from error
        others = [other for other in self._engines if other is not engine]
        if engine.name == _SLOW and others and not self._warned_of.issuperset(nodes):
            self._warned_of.update(nodes)
            _log.warning(
                "The slow reference engine runs %s, which no native engine computes correctly. "
                "explain() says why.",
                listing(dict.fromkeys(map(operator, nodes))),
            )
        if not (guarded and others):
            return executable, list(notes)
        fallback = WithFallback(
            executable, lambda: Planner(adapted(model.clone(), others), others, settings).build()
        )
        return fallback, [*notes, "a call that trips a guard runs again on another engine"]

    def _culprits(
        self, engine: CheckedEngine, nodes: list[ir.Node], settings: Settings, message: str
    ) -> list[ir.Node]:
        """The nodes to blame for a failed compilation: those that fail alone, if any do."""

        def fails(node: ir.Node) -> bool:
            try:
                engine.safeguarded(extract(self._model, [node]), settings).executable.close()
            except ModelError:
                return True
            return False

        mentioned = set(re.findall(r"\w+", message))
        suspects = [n for n in nodes if n.op_type in mentioned or f"'{n.name}'" in message] or nodes
        if len(nodes) == 1 or len(suspects) > _MOST_PROBES:
            return suspects
        return [node for node in suspects if fails(node)] or suspects

    def _reasons(self, place: _Place, nodes: list[ir.Node]) -> list[str]:
        if isinstance(place.owner, Region):
            return [place.owner.reason]
        if place.engine is not None and len(self._engines) == 1:
            return ["it was asked for by name"]
        better = self._engines[: self._engines.index(place.engine) if place.engine else None]
        kinds: dict[tuple[str, str, str], list[ir.Node]] = {}
        for engine in better:
            for node in nodes:
                if reason := self._refusal(engine, node):
                    kinds.setdefault((engine.name, operator(node), reason), []).append(node)
        reasons = [
            f"{name} cannot take {describe(first)}"
            f"{f' and {len(rest)} like it' if rest else ''}: {reason}"
            for (name, _, reason), (first, *rest) in kinds.items()
        ]
        if place.device != self._settings.device:
            reasons.append(f"its nodes run on the device {place.device!r}")
        return reasons or ["it is the first choice, and computes these nodes correctly"]


def _is_valid(model: ir.Model) -> bool:
    """Whether a compilation failed through the engine's fault, and not the model's."""
    try:
        onnx.shape_inference.infer_shapes(outline(model), check_type=True, strict_mode=True)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
        return False
    return True
