"""Adding named nodes to the ONNX graph that is being written."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import onnx

from tensorwright._convert.exporting.draft import GraphRecord
from tensorwright._convert.exporting.initializers import Initializers
from tensorwright._graph.graph import NamePool
from tensorwright._onnx import marks


class NodeWriter:
    """Collects the nodes and constants of one model. No name in `reserved` is given out."""

    def __init__(self, opset: int, reserved: Sequence[str]) -> None:
        self.opset = opset
        self.graph = GraphRecord("main")
        """The graph that new nodes join."""
        self.names = NamePool([*reserved, *(name.rpartition(":")[0] for name in reserved), ""])
        self.initializers = Initializers(self.names)
        self.origins: dict[str, str] = {}
        """The user's source line for each node."""
        self.domains: dict[str, set[tuple[str, int]]] = defaultdict(set)
        """The operators, with their versions, that are used from each domain but the default."""
        # The name, the source line and the marks of the op that is being lowered.
        self.owner = self.origin = ""
        self.metadata: dict[str, str] = {}

    def node(
        self,
        op_type: str,
        inputs: list[str],
        attributes: Mapping[str, Any],
        outputs: int = 1,
        label: str = "",
    ) -> list[str]:
        """Add a node, whose `op_type` may start with a domain, and name its results."""
        domain, _, op_type = op_type.rpartition(".")
        if domain:
            version = marks.HOST_VERSION if domain == marks.HOST_DOMAIN else 1
            self.domains[domain].add((op_type, version))
        metadata = self.metadata
        if "exact" in attributes:
            attributes = {key: value for key, value in attributes.items() if key != "exact"}
            metadata = {**metadata, marks.EXACT: "1"}
        name = self.names.claim(f"{self.owner} ({label})" if label else self.owner)
        results = [f"{name}:{index}" for index in range(outputs)]
        settings = tuple(attributes.items()), tuple(metadata.items())
        self.graph.nodes.append((name, domain, op_type, tuple(inputs), tuple(results), *settings))
        self.origins[name] = self.origin
        return results

    @contextmanager
    def body(self) -> Iterator[GraphRecord]:
        """Write a branch or a loop's body, and then go back to the op that holds it."""
        outer = self.graph, self.owner, self.origin, self.metadata
        self.graph = GraphRecord(self.names.claim(f"{self.owner}/body"))
        yield self.graph
        self.graph, self.owner, self.origin, self.metadata = outer

    def add_result(self, name: str, declared: onnx.TypeProto) -> None:
        """Return a value from a body. It is copied, since ONNX forbids returning an outer one."""
        self.graph.outputs[self.node("Identity", [name], {})[0]] = declared
