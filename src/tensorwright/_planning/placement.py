"""Where each node of a model may run."""

from collections.abc import Sequence
from typing import NamedTuple

import onnx_ir as ir

from tensorwright._engines.host import Host
from tensorwright._engines.protocol import CheckedEngine
from tensorwright._engines.reference import Reference
from tensorwright._onnx.host_ops import is_host_op
from tensorwright._onnx.nodes import describe, is_heavy, opsets, subgraphs, walk
from tensorwright._planning.control_flow import is_control_flow
from tensorwright._planning.devices import engines_with, pinned_device
from tensorwright._planning.partition import NodeGroup
from tensorwright._planning.program import Region

HOST = Host()


class Place(NamedTuple):
    """What runs a part, and on which device."""

    runner: CheckedEngine | Region | ir.Node
    """An engine, a region that brings its own, or a control flow node that Python drives."""
    device: str


class Placement:
    """The engines' answers about one model's nodes. Each engine is asked once, on first need."""

    def __init__(self, model: ir.Model, engines: Sequence[CheckedEngine], device: str) -> None:
        self.device = device
        self._graph = model.graph
        self._nodes = list(walk(model.graph))
        self._on_device = {device: engines_with(device, engines, "The session")}
        for node in self._nodes:
            if (name := pinned_device(node)) and name not in self._on_device:
                self._on_device[name] = engines_with(name, engines, describe(node))
        self.engines = sorted(engines, key=lambda engine: engine not in self._on_device[device])
        """Best first. Those that have the session's device come before those that lack it."""
        self._refused: dict[CheckedEngine, dict[ir.Node, str]] = {}

    def groups(self, regions: Sequence[Region]) -> list[NodeGroup[Place]]:
        """A group for each region and each other node. One that nothing takes has no places."""
        groups = [NodeGroup(region.nodes, (Place(region, self.device),)) for region in regions]
        taken = {node for region in regions for node in region.nodes}
        nodes = [node for node in self._graph if node not in taken]
        # Asking an engine may import it, so the others are left alone if the first takes all.
        first = self.engines[:1]
        engines = first if all(self._places(node, first) for node in nodes) else self.engines
        for node in nodes:
            places = self._places(node, engines)
            if not places and is_control_flow(node):
                places = (Place(node, pinned_device(node) or self.device),)
            groups.append(NodeGroup((node,), places))
        return groups

    def refusal(self, engine: CheckedEngine, node: ir.Node) -> str | None:
        """Why `engine` cannot take the node with all that its subgraphs hold, if it cannot."""
        refused = self._refusals(engine)
        if node in refused or not subgraphs(node):
            return refused.get(node)
        device = pinned_device(node) or self.device
        for inner in walk([node]):
            if inner in refused:
                return f"it holds {describe(inner)}, for which {refused[inner]}"
            if (pinned_device(inner) or device) != device:
                return f"it holds {describe(inner)}, which is on another device"
        return None if opsets([node]) else "the nodes in it need different opsets"

    def refuse(self, engine: CheckedEngine, node: ir.Node, reason: str) -> None:
        """Keep the node from `engine` from now on, although its rules allow it."""
        self._refusals(engine)[node] = reason

    def _refusals(self, engine: CheckedEngine) -> dict[ir.Node, str]:
        if engine not in self._refused:
            self._refused[engine] = engine.refusals(self._nodes)
        return self._refused[engine]

    def _places(self, node: ir.Node, engines: Sequence[CheckedEngine]) -> tuple[Place, ...]:
        if is_host_op(node):  # Whichever engine was named, no other can run it.
            return (Place(HOST, "cpu"),)
        pinned = pinned_device(node)
        device = pinned or self.device
        places: list[Place] = []
        for engine in engines:
            # Saving a part is not worth the slow engine, nor a slower one for a heavy node.
            if places and (engine.name == Reference.name or is_heavy(node)):
                break
            has_device = engine in self._on_device[device]
            if (has_device or not pinned) and not self.refusal(engine, node):
                places.append(Place(engine, device if has_device else "cpu"))
        return tuple(places)
