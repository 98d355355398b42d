"""The sets of nodes that run faster as fused loops."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import onnx_ir as ir

from tensorwright._engines.fused import SHORT_AXIS, is_reduction, refusal
from tensorwright._onnx.nodes import attribute, device, dims, is_constant, reads
from tensorwright._onnx.operators import words
from tensorwright._planning.fusion.networks import network_nodes, producers

LEAST_WORK = 1 << 20
"""Elements times passes saved. Below it, a native engine works in its cache and is as fast."""

_LEAST_PASSES = 2
_TYPICAL_SIZE = 64
_MOST_CONSTANT_ELEMENTS = 4096

# What fusing a node saves, in passes over memory, where benchmarks/fused.py shows it is not one.
_PASSES = {
    **dict.fromkeys(words("Identity Reshape Flatten Squeeze Unsqueeze Shape Size"), 0.0),
    **dict.fromkeys(words("Exp Tanh Sigmoid Erf Gelu"), 0.5),
    **dict.fromkeys(words("Softmax LogSoftmax"), -1.0),
}


@dataclass(frozen=True)
class Candidate:
    """Connected nodes that can be fused."""

    nodes: tuple[ir.Node, ...]
    stage: tuple[int, int | None]
    """Candidates of one stage do not depend on each other, and are written in one opset."""
    passes: float
    """The passes over its largest tensor that fusing saves."""
    largest: tuple[int | None, ...] | None
    """The sizes of that tensor."""

    @property
    def is_dynamic(self) -> bool:
        return self.largest is None or None in self.largest

    @property
    def work_per_position(self) -> float:
        """The work saved for each position along the dynamic axes."""
        return self.passes * fixed_size(self.largest)

    @property
    def pays(self) -> bool:
        """Whether it is faster fused, given large enough inputs if it is dynamic."""
        large = self.is_dynamic or self.work_per_position >= LEAST_WORK
        return large and self.passes >= _LEAST_PASSES and self.work_per_position > 0


def fixed_size(sizes: Sequence[int | None] | None) -> int:
    """The product of the sizes that are known."""
    return math.prod(size for size in sizes or () if size is not None)


def paying_candidates(graph: ir.Graph) -> list[Candidate]:
    """What is worth fusing, outside any network. If that is all of the graph, it is all kept."""
    network = network_nodes(graph)
    able = {node for node in graph if node not in network and _suits(node)}
    found = candidates(graph, able - _folded_natively(graph, able))
    paying = [each for each in found if each.pays and not _joins_midway(each, network)]
    return found if paying and sum(len(each.nodes) for each in found) == len(graph) else paying


def candidates(graph: ir.Graph, able: set[ir.Node]) -> list[Candidate]:
    """Group `able` so that no path leaves a stage and comes back into it."""
    levels = _levels(graph, able)
    groups: dict[ir.Node, list[ir.Node]] = {}
    for node in filter(able.__contains__, graph):
        group = groups[node] = [node]
        for source in producers(node):
            if levels[source] == levels[node] and groups[source] is not group:
                smaller, group = sorted((group, groups[source]), key=len)
                group += smaller
                groups.update(dict.fromkeys(smaller, group))
    ordered: dict[int, list[ir.Node]] = {}
    for node, group in groups.items():
        ordered.setdefault(id(group), []).append(node)
    return [_measured(nodes, levels[nodes[0]]) for nodes in ordered.values()]


def stages(found: Sequence[Candidate]) -> list[list[Candidate]]:
    """The candidates that can share a part."""
    grouped: dict[object, list[Candidate]] = {}
    for candidate in found:
        # Those that no other node waits for, such as an optimiser's updates, can all run last.
        members = set(candidate.nodes)
        is_last = all(members.issuperset(node.successors()) for node in members)
        level, opset = candidate.stage
        grouped.setdefault((None if is_last else level, opset), []).append(candidate)
    return list(grouped.values())


def _levels(graph: ir.Graph, able: set[ir.Node]) -> dict[ir.Node, int]:
    """Numbers that never fall along an edge, and rise after each node that cannot share a loop."""
    levels: dict[ir.Node, int] = {}
    for node in graph:
        rises = (levels[x] + (x not in able or x.version != node.version) for x in producers(node))
        levels[node] = max(rises, default=0)
    # What only later loops need, such as the mask for pooling, waits and joins them.
    for node in reversed(graph):
        users = node.successors()
        if node in able and users and all(x in able and x.version == node.version for x in users):
            levels[node] = min(levels[user] for user in users)
    return levels


def _suits(node: ir.Node) -> bool:
    if refusal(node) is not None or device(node) is not None:
        return False
    if node.op_type != "Transpose":
        return True
    # Native engines are faster at exchanging two long axes.
    before, after = dims(node.inputs[0]), dims(node.outputs[0])
    order = attribute(node, "perm")
    lasts = (sizes[-1] for sizes in (before, after) if sizes)
    stays_last = bool(order) and order[-1] == len(order) - 1
    return stays_last or any(size is not None and size <= SHORT_AXIS for size in lasts)


def _folded_natively(graph: ir.Graph, able: set[ir.Node]) -> set[ir.Node]:
    """Work on constants that is large, or that a native node needs: it is done once, there."""
    constant: set[ir.Node] = set()
    for node in graph:
        if all(is_constant(value) or value.producer() in constant for value in reads(node)):
            constant.add(node)
    folded: set[ir.Node] = set()
    for node in reversed(graph):
        if node in constant and (
            any(user not in able or user in folded for user in node.successors())
            or any(fixed_size(dims(x)) > _MOST_CONSTANT_ELEMENTS for x in node.outputs)
        ):
            folded.add(node)
    return folded


def _joins_midway(candidate: Candidate, network: set[ir.Node]) -> bool:
    """Whether it feeds a network past its first layer, as an attention mask does."""
    users = (user for node in candidate.nodes for user in node.successors() if user in network)
    return any(not network.isdisjoint(producers(user)) for user in users)


def _measured(nodes: Sequence[ir.Node], level: int) -> Candidate:
    tensors = {node: max(_worked_on(node), key=_typical_size) for node in nodes}
    largest = max(tensors.values(), key=_typical_size)
    # A node whose tensors are much smaller, such as a shape or a row's total, saves nothing.
    floor = _typical_size(largest) / SHORT_AXIS
    passes = sum(
        _PASSES.get(node.op_type, 1)
        for node, sizes in tensors.items()
        if sizes is None or _typical_size(sizes) >= floor
    )
    return Candidate(tuple(nodes), (level, nodes[0].version), passes, largest)


def _worked_on(node: ir.Node) -> Iterable[tuple[int | None, ...] | None]:
    return map(dims, node.inputs[:1] if is_reduction(node) else node.outputs)


def _typical_size(sizes: tuple[int | None, ...] | None) -> int:
    open_axes = 1 if sizes is None else sizes.count(None)
    return fixed_size(sizes) * int(_TYPICAL_SIZE**open_axes)
