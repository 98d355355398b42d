"""Fitting an element-wise expression to its memory, so that its lines are long.

Vectors run along the last axis. So axes that lie one after another in every buffer become one, and
a short last axis is unrolled: `[pixels, 3]` is computed as three expressions over `[pixels]`.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import reduce

from tensorwright._compiler.graph import nodes
from tensorwright._compiler.graph.building import apply, converted, number
from tensorwright._compiler.graph.nodes import SHORT_AXIS, Node, Shape, plus, times
from tensorwright._compiler.graph.traversal import ordered
from tensorwright._compiler.kernels.elements import Expression, Reduction
from tensorwright._compiler.kernels.kernel import Kernel
from tensorwright._compiler.kernels.layouts import Layout
from tensorwright._compiler.kernels.lines import LinesKernel
from tensorwright._compiler.kernels.transposing import TransposingKernel, exchanged_axis
from tensorwright._compiler.llvm.processor import Processor
from tensorwright._primitives.sizes import Size

_PLACELESS = (nodes.Map, nodes.Check, nodes.Concat, nodes.Number, nodes.SizeValue)
"""The nodes whose values do not depend on where an element lies."""


def lines_kernel(processor: Processor, expression: Expression, target: Layout) -> Kernel:
    kernel = _with_merged_axes(LinesKernel(processor, expression, target))
    if axis := exchanged_axis(kernel):
        return TransposingKernel(processor, kernel.expression, kernel.target, axis)
    return _with_merged_axes(_unrolled(kernel)) if _can_unroll(kernel.expression) else kernel


def _with_merged_axes(kernel: LinesKernel) -> LinesKernel:
    expression, root = kernel.expression, kernel.expression.root
    if not all(isinstance(node, _PLACELESS) for node in expression.computed):
        return kernel
    runs: list[tuple[Size, int]] = []  # The length and the last axis of each.
    for axis in (axis for axis in root.axes if root.dim(axis) != 1):
        continues = runs and all(
            x.stride(runs[-1][1]) == times(root.dim(axis), x.stride(axis)) for x in kernel.layouts
        )
        runs.append((times(runs.pop()[0] if continues else 1, root.dim(axis)), axis))
    shape = tuple(length for length, _ in runs)

    def merged(x: Layout) -> Layout:
        return Layout(x.buffer, shape, tuple(x.stride(axis) for _, axis in runs), x.offset)

    new: dict[Node, Node] = {}
    for node in expression.nodes:
        operands = () if node in expression.loads else tuple(new[x] for x in node.operands)
        new[node] = replace(node, operands=operands, shape=shape)
    loads = {new[node]: merged(layout) for node, layout in expression.loads.items()}
    merged_expression = Expression(tuple(new.values()), loads)
    return replace(kernel, expression=merged_expression, target=merged(kernel.target))


def _can_unroll(expression: Expression) -> bool:
    def is_simple(node: Node) -> bool:
        reduces_lines = isinstance(node, nodes.Reduce) and node.reduced == (-1,)
        return reduces_lines or isinstance(node, nodes.Map | nodes.Number | nodes.SizeValue)

    widths = [node.dim(-1) for node in expression.nodes]
    is_short = all(isinstance(width, int) and 0 < width <= SHORT_AXIS for width in widths)
    return (
        is_short and bool(expression.root.shape[:-1]) and all(map(is_simple, expression.computed))
    )


def _unrolled(kernel: LinesKernel) -> LinesKernel:
    """The kernel without its last axis. Each node becomes a node for each position along that."""
    expression, shape = kernel.expression, kernel.expression.root.shape[:-1]
    loads: dict[Node, Layout] = {}

    def load(layout: Layout, position: int) -> Node:
        leaf = nodes.Input((), shape, layout.buffer.dtype, "")
        loads[leaf] = _field(layout, shape, position)
        return leaf

    fields: dict[Node, list[Node]] = {}
    for node in expression.nodes:
        fields[node] = _fields(node, expression, fields, load)
    root = nodes.Concat(tuple(fields[expression.root]), shape, expression.root.dtype, -1)
    unrolled = Expression(tuple(ordered([root])), loads)
    target = kernel.target
    return LinesKernel(kernel.processor, unrolled, _field(target, shape, 0), target.stride(-1))


def _fields(
    node: Node,
    expression: Expression,
    fields: dict[Node, list[Node]],
    load: Callable[[Layout, int], Node],
) -> list[Node]:
    if node in expression.loads:
        return [load(expression.loads[node], at) for at in range(node.width)]
    if isinstance(node, nodes.Reduce):
        function, dtype, _ = Reduction.of(node)
        terms = [converted(x, dtype) for x in fields[node.operands[0]]]
        total = reduce(lambda a, b: apply(function, a, b), terms)
        mean = apply("Divide", total, number(len(terms), dtype))
        return [converted(mean if node.kind == "Mean" else total, node.dtype)]
    operands = [fields[x] for x in node.operands]
    return [
        replace(node, operands=tuple(x[at % len(x)] for x in operands), shape=node.shape[:-1])
        for at in range(node.width)
    ]


def _field(layout: Layout, shape: Shape, position: int) -> Layout:
    strides = tuple(layout.stride(axis - 1) for axis in range(-len(shape), 0))
    return Layout(
        layout.buffer, shape, strides, plus(layout.offset, times(layout.stride(-1), position))
    )
