"""Joining consecutive element-wise kernels of one shape, so that they pass over memory once.

They are those of several outputs, or of the parts of a `Concat`. What only they read is not stored.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tensorwright._compiler.graph import nodes
from tensorwright._compiler.graph.nodes import Node, plus, times
from tensorwright._compiler.graph.traversal import ordered, with_operands
from tensorwright._compiler.kernels.elements import Expression, Line
from tensorwright._compiler.kernels.frame import Coordinates, Row
from tensorwright._compiler.kernels.kernel import Kernel
from tensorwright._compiler.kernels.layouts import Buffer, Layout
from tensorwright._compiler.kernels.lines import LinesKernel
from tensorwright._compiler.kernels.spans import Span

_MOST_RESULTS, _MOST_NODES = 16, 96
_JOINABLE = (nodes.Map, nodes.Concat, nodes.Number, nodes.SizeValue)


@dataclass(frozen=True, eq=False)
class BundleKernel(LinesKernel):
    others: tuple[Layout, ...] = ()
    """The root's first operand goes to `target`, and the rest to these."""

    @property
    def targets(self) -> tuple[Layout, ...]:
        return self.target, *self.others

    def _writer(self, row: Row, coordinates: Coordinates) -> Callable[[Span], None]:
        line = Line(row, self.expression, self.expression.root, coordinates)
        places = [(row.address(x, coordinates), row.stride(x, -1)) for x in self.targets]

        def write(span: Span) -> None:
            for (address, stride), values in zip(places, line.parts_at(span), strict=True):
                span.store(address, values, stride)

        return write


def bundled(kernels: Sequence[Kernel]) -> list[Kernel]:
    groups: list[list[Kernel]] = []
    for kernel in kernels:
        if not (groups and _can_join(groups[-1], kernel)):
            groups.append([])
        groups[-1].append(kernel)
    uses = Counter(buffer for kernel in kernels for buffer in kernel.buffers)
    return [_joined(group, uses) if group[1:] else group[0] for group in groups]


def _results(kernel: Kernel) -> dict[Layout, Node]:
    """What a kernel stores in each place, if it can be joined. Interleaving is faster alone."""
    root, target, computed = kernel.expression.root, kernel.target, kernel.expression.computed
    if not (isinstance(kernel, LinesKernel) and all(isinstance(x, _JOINABLE) for x in computed)):
        return {}
    if not (computed and isinstance(root, nodes.Concat)):
        return {target: root}
    offsets = (plus(target.offset, times(kernel.field_stride, at)) for at in range(_MOST_RESULTS))
    fields = {target._replace(offset=at): x for at, x in zip(offsets, root.operands, strict=False)}
    return {} if (kernel.field_stride, target.stride(-1)) == (1, len(fields)) else fields


def _can_join(group: list[Kernel], kernel: Kernel) -> bool:
    """The kernel may read what the others write only at the element that it is computing."""
    written, own = [x for member in group for x in _results(member)], _results(kernel)
    buffers, loads = {x.buffer for x in written}, kernel.expression.loads.values()
    shares_reads = any(x.buffer in member.buffers for x in loads for member in group)
    shares_lines = kernel.target.buffer in buffers and kernel.target.stride(-1) != 1
    return (
        bool(written and own)
        and (shares_reads or shares_lines)
        and kernel.expression.root.shape == group[0].expression.root.shape
        and len(written) + len(own) <= _MOST_RESULTS
        and sum(len(x.expression.nodes) for x in (*group, kernel)) <= _MOST_NODES
        and all(x in written for x in loads if x.buffer in buffers)
    )


def _joined(group: list[Kernel], uses: Counter[Buffer]) -> Kernel:
    read: dict[Layout, Node] = {}
    results: dict[Layout, Node] = {}
    for kernel in group:
        new: dict[Node, Node] = {}
        for node in kernel.expression.nodes:
            if (layout := kernel.expression.loads.get(node)) is None:
                new[node] = with_operands(node, tuple(new[x] for x in node.operands))
            else:
                new[node] = results.get(layout) or read.setdefault(layout, node)
        results |= {layout: new[node] for layout, node in _results(kernel).items()}
    elsewhere = uses - Counter(buffer for kernel in group for buffer in kernel.buffers)
    targets = [x for x in results if x.buffer.space != "arena" or x.buffer in elsewhere]
    first, loads = group[0].expression.root, {node: layout for layout, node in read.items()}
    root = nodes.Concat(tuple(results[x] for x in targets), first.shape, first.dtype, -1)
    found = ordered([root], loads.__contains__)
    expression = Expression(tuple(found), {x: loads[x] for x in found if x in loads})
    return BundleKernel(group[0].processor, expression, targets[0], others=tuple(targets[1:]))
