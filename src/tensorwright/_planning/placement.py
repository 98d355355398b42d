"""Where each node of a model may run."""

from collections.abc import Sequence
from typing import NamedTuple

import onnx_ir as ir

from tensorwright._engines.host.engine import Host
from tensorwright._engines.protocol import Engine
from tensorwright._engines.reference import Reference
from tensorwright._onnx.host_ops import is_host_op
from tensorwright._onnx.nodes import describe, is_heavy, opsets, subgraphs, walk
from tensorwright._onnx.operators import words
from tensorwright._planning.carving import is_region
from tensorwright._planning.control_flow import is_control_flow
from tensorwright._planning.devices import engines_with, pinned_device

HOST = Host()
_APPROXIMATED = words("Exp Log Erf Sigmoid Tanh Softplus Mish Gelu Elu Selu Celu")


class Place(NamedTuple):
    """What runs a part, and on which device."""

    runner: Engine | ir.Node
    """An engine, or a node that is a part by itself: a region, or control flow in Python."""
    device: str


class Placer:
    """The engines' answers about one model's nodes. Each is asked for once, on first need."""

    def __init__(self, model: ir.Model, engines: Sequence[Engine], device: str) -> None:
        self.device = device
        self._graph = model.graph
        self._on_device = {device: engines_with(device, engines, "The session")}
        for node in walk(model.graph):
            if (name := pinned_device(node)) and name not in self._on_device:
                self._on_device[name] = engines_with(name, engines, describe(node))
        self.engines = sorted(engines, key=lambda engine: engine not in self._on_device[device])
        """Best first. Those that have the session's device come before those that lack it."""
        self._answers: dict[tuple[Engine, ir.Node], str | None] = {}

    def places(self) -> dict[ir.Node, tuple[Place, ...]]:
        """Where each node may run, best first. One that nothing takes has no places."""
        # Asking an engine may import it, so the others are left alone if the first takes all.
        found = {node: self._places(node, self.engines[:1]) for node in self._graph}
        if not all(found.values()):
            found = {node: self._places(node, self.engines) for node in self._graph}
        for node, places in found.items():
            if not places and is_control_flow(node) and self.engines:
                found[node] = (Place(node, pinned_device(node) or self.device),)
        return found

    def refusal(self, engine: Engine, node: ir.Node) -> str | None:
        """Why `engine` cannot take the node with all that its subgraphs hold, if it cannot."""
        if (reason := self._answer(engine, node)) or not subgraphs(node):
            return reason
        device = pinned_device(node) or self.device
        for inner in walk([node]):
            if reason := self._answer(engine, inner):
                return f"it holds {describe(inner)}, for which {reason}"
            if (pinned_device(inner) or device) != device:
                return f"it holds {describe(inner)}, which is on another device"
        return None if opsets([node]) else "the nodes in it need different opsets"

    def refuse(self, engine: Engine, node: ir.Node, reason: str) -> None:
        """Keep the node from `engine` from now on, although its rules allow it."""
        self._answers[engine, node] = reason

    def _answer(self, engine: Engine, node: ir.Node) -> str | None:
        if (engine, node) not in self._answers:
            self._answers[engine, node] = engine.refusal(node)
        return self._answers[engine, node]

    def _places(self, node: ir.Node, engines: Sequence[Engine]) -> tuple[Place, ...]:
        if is_region(node):
            return (Place(node, "cpu"),)
        if is_host_op(node):  # Whichever engine was named, no other can run it.
            return (Place(HOST, "cpu"),)
        pinned = pinned_device(node)
        device = pinned or self.device
        places: list[Place] = []
        for engine in engines:
            # Saving a part is not worth the slow engine, a slower product or a rougher function.
            if places and (engine.name == Reference.name or _stays_on_the_best(node)):
                break
            has_device = engine in self._on_device[device]
            if (has_device or not pinned) and not self.refusal(engine, node):
                places.append(Place(engine, device if has_device else "cpu"))
        return tuple(places)


def _stays_on_the_best(node: ir.Node) -> bool:
    return is_heavy(node) or node.op_type in _APPROXIMATED
