"""From the graph to kernels, in the order that they run."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterator, Mapping
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from tensorwright._base.mapping import release
from tensorwright._compiler.graph import building, nodes
from tensorwright._compiler.graph.nodes import Node, NotCompilable, plus, times
from tensorwright._compiler.graph.quantized import folded
from tensorwright._compiler.graph.traversal import ordered, users_of
from tensorwright._compiler.kernels import depthwise, filters
from tensorwright._compiler.kernels.arranging import lines_kernel
from tensorwright._compiler.kernels.attention import AttentionKernel
from tensorwright._compiler.kernels.blocks import BlockNarrowingKernel
from tensorwright._compiler.kernels.bundling import bundled
from tensorwright._compiler.kernels.convolution import ConvolutionKernel
from tensorwright._compiler.kernels.dense import DenseKernel
from tensorwright._compiler.kernels.depthwise import DepthwiseKernel
from tensorwright._compiler.kernels.elements import SUPPLIED, Expression
from tensorwright._compiler.kernels.formats import Format, Layer, panel_width
from tensorwright._compiler.kernels.kernel import Kernel
from tensorwright._compiler.kernels.layouts import (
    Buffer,
    Layout,
    contiguous_strides,
    in_arena,
    of_constant,
    padded,
)
from tensorwright._compiler.kernels.matmul import (
    MatMulKernel,
    PanelsKernel,
    constant_panels,
    panels_shape,
)
from tensorwright._compiler.kernels.narrowing import NarrowingKernel
from tensorwright._compiler.kernels.weights import Matrix, Weights
from tensorwright._compiler.kernels.winograd import WinogradKernel
from tensorwright._compiler.llvm.processor import Processor
from tensorwright._compiler.llvm.types import BOOL, CACHE_LINE, FLOAT32, INT8, UINT8
from tensorwright._compiler.network import Network
from tensorwright._compiler.passes.epilogues import SCALARS, inlined_nodes
from tensorwright._compiler.placements import Placement
from tensorwright._compiler.runtime.buffers import aligned_zeros
from tensorwright._compiler.tables import PackedPart

_MOST_BYTES_COPIED = 1 << 20
"""A larger table, such as one of embeddings, is read where it lies, a few rows at a time."""
_QUERIES_WORTH_A_COPY = 512
"""So many queries read a head's keys so often that it pays to gather them onto few pages."""
_NEED_NO_KERNEL = (nodes.Input, nodes.Constant, PackedPart, nodes.View, nodes.Reshape, *SCALARS)
_STORED_IN_PLACE = (nodes.Map, nodes.Sliding, nodes.Concat)


class Lowering:
    """A network's `kernels`, and room for their `weights`."""

    def __init__(
        self,
        network: Network,
        processor: Processor,
        format_of: Callable[[Layer], Format],
        placements: Mapping[str, Placement],
    ) -> None:
        self.kernels: list[Kernel] = []
        self.checks: dict[Node, Kernel] = {}
        self._network, self._processor, self._placements = network, processor, placements
        self._appends = {node for x in placements.values() for node in x.appends}
        self._inlined = inlined_nodes(network.roots)
        self._layouts: dict[Node, Layout] = {}
        self._copies: dict[tuple[Node, object], Layout] = {}
        self._multiplied: dict[tuple[Node, object], Node] = {}
        everything = ordered(network.roots.values())
        self._users, self._computed = users_of(everything), set[Node]()
        self._matrices = {
            x: Matrix.of(x, format_of(x), panel_width(processor))
            for x in everything
            if isinstance(x, nodes.Dense)
        }
        self._filters = {
            x: filters.arranged(x, format_of(x), processor)
            for x in everything
            if isinstance(x, nodes.Convolution) and not filters.is_depthwise(x, processor)
        }
        self.weights = Weights(x for node in everything for x in self._matrices_of(node))
        targets = [
            (node, self._callers("output", name, node))
            for name, node in network.roots.items()
            if isinstance(name, str) and 0 not in node.shape
        ]
        homes = dict(_home(node, target) for node, target in targets)
        for node in reversed(everything):
            if isinstance(node, nodes.Concat) and node not in self._appends:
                for part, place in _places(node, homes.setdefault(node, _new_layout(node))):
                    # A part that others read too is stored where the whole needs it.
                    if place.buffer.space == "arena" and isinstance(part, _STORED_IN_PLACE):
                        homes.setdefault(part, place)
        for node in everything:
            if isinstance(node, nodes.Check):
                self._store(node, Layout(in_arena((), BOOL).buffer, (), ()))
                self.checks[node] = self.kernels[-1]
            elif node in self._appends:
                past = self._layout(node.operands[0])
                self._layouts[node] = self._store(node, past._replace(shape=node.shape))
            elif node not in self._inlined and not isinstance(node, _NEED_NO_KERNEL):
                target = homes.get(node) or self._spent_residual(node, homes) or _new_layout(node)
                self._layouts[node] = self._store(node, target)
        for node, target in targets:
            if (layout := self._layout(node)).buffer is not target.buffer:
                self._copy(layout, target)
        if not network.has_products:  # A network's tensors stay in the cache between kernels.
            self.kernels = bundled(self.kernels)

    def _matrices_of(self, node: Node) -> list[Matrix]:
        if isinstance(node, nodes.Dense):
            return [self._matrices[node]]
        return self._filters[node][1] if node in self._filters else []

    def _spent_residual(self, node: Node, homes: Container[Node]) -> Layout | None:
        """Memory that a convolution's epilogue is the last to read, and so may write its result to.

        Each line of it is then fetched once, and not once more to be overwritten.
        """
        if not (self._filters and isinstance(node, nodes.Map)):
            return None
        expression = self._expression(node, computes_root=True)
        if not any(isinstance(x, nodes.Sliding) for x in expression.computed):
            return None
        done = self._computed.union(x for x in expression.computed if isinstance(x, nodes.Map))
        for x, layout in expression.loads.items():
            is_own = isinstance(x, nodes.Map | nodes.Sliding) and x not in homes
            is_alike = (x.shape, x.dtype) == (node.shape, node.dtype)
            if is_own and is_alike and x not in self._inlined and done.issuperset(self._users[x]):
                return layout
        return None

    def _callers(self, space: Literal["input", "output"], name: str, node: Node) -> Layout:
        """One of the caller's arrays, which hold every row at the length of the longest."""
        batch = self._network.batch
        full = tuple(map(padded, node.shape)) if batch else node.shape
        has_rows = space == "output" or self._network.input_shapes[name][:1] == (batch,)
        if space == "input" and (placed := self._placements.get(name)):
            strides = tuple(placed.strides[axis] for axis in node.axes)
            return Layout(Buffer(space, node.dtype, 0, name), node.shape, strides, placed.offset)
        buffer = Buffer(space, node.dtype, times(*full) if batch and has_rows else 0, name)
        return Layout(buffer, node.shape, contiguous_strides(full))

    def _layout(self, node: Node) -> Layout:
        if node not in self._layouts:
            self._layouts[node] = self._new_view(node)
        return self._layouts[node]

    def _new_view(self, node: Node) -> Layout:
        match node:
            case nodes.Input():
                return self._callers("input", node.name, node)
            case PackedPart():
                matrices = self._matrices.items()
                matrix = next(x for layer, x in matrices if layer.operands[1] is node.source)
                return node.within(self.weights[matrix])
            case nodes.Constant() | nodes.Number():
                return of_constant(_kept(building.array_of(node)))
            case nodes.View(operands=[x]):
                return self._layout(x).viewed(node)
            case nodes.Reshape(operands=[x]):
                if found := self._layout(x).reshaped(node.shape):
                    return found
                return Layout(
                    self._contiguous(x).buffer, node.shape, contiguous_strides(node.shape)
                )
        # Kernels compute any other node as they go, so it is stored only if one must read it.
        if any(
            isinstance(x, nodes.Scores) for x in self._expression(node, computes_root=True).computed
        ):
            raise NotCompilable("its attention scores are read in two ways")
        return self._store(node, _new_layout(node))

    def _expression(self, root: Node, *, computes_root: bool) -> Expression:
        def is_loaded(node: Node) -> bool:
            is_inline = node in self._inlined or isinstance(node, SCALARS)
            return not is_inline and not (computes_root and node is root)

        found = ordered([root], lambda node: is_loaded(node) or isinstance(node, SUPPLIED))
        tables = {x.operands[0] for x in found if isinstance(x, nodes.Gather) and not is_loaded(x)}
        return Expression(
            tuple(found), {x: self._layout(x) for x in found if is_loaded(x) or x in tables}
        )

    def _store(self, node: Node, target: Layout) -> Layout:
        if isinstance(node, nodes.Concat):
            places = list(_places(node, target))
            for part, place in places[node in self._appends :]:
                if self._layouts.get(part) != place:
                    self._add(self._expression(part, computes_root=False), place)
        elif isinstance(node, nodes.Attention):
            self._add_attention(node, target)
        else:
            self._add(self._expression(node, computes_root=True), target)
        return target

    def _add(self, expression: Expression, target: Layout) -> None:
        self._computed.update(expression.computed)
        match next((x for x in expression.computed if isinstance(x, SUPPLIED)), None):
            case nodes.Dense() as layer:
                self._add_dense(layer, expression, target)
            case nodes.MatMul() as product:
                self._add_matmul(product, expression, target)
            case nodes.Convolution() as layer if layer in self._filters:
                self._add_convolution(layer, expression, target)
            case nodes.Sliding() as layer:
                self._add_depthwise(layer, expression, target)
            case _:
                self.kernels.append(lines_kernel(self._processor, expression, target))

    def _copy(self, source: Layout, target: Layout) -> Layout:
        self._add(_reading(source), target)
        return target

    def _contiguous(self, node: Node) -> Layout:
        if (node, "contiguous") not in self._copies:
            copy = self._copy(self._layout(node), in_arena(node.shape, node.dtype))
            self._copies[node, "contiguous"] = copy
        return self._copies[node, "contiguous"]

    def _with_adjacent_features(self, node: Node) -> Layout:
        layout = self._layout(node)
        return layout if layout.is_contiguous_along(-1) else self._contiguous(node)

    def _with_adjacent_queries(self, node: Node) -> Layout:
        """A mask or a bias. The layers share one transposed copy of it."""
        if self._layout(node).stride(-2) in (0, 1):
            return self._layout(node)
        if (node, "transposed") not in self._copies:
            swapped = building.transposed(node)
            copy = self._copy(self._layout(swapped), in_arena(swapped.shape, node.dtype))
            order = [{-1: -2, -2: -1}.get(axis, axis) for axis in node.axes]
            strides = tuple(map(copy.stride, order))
            self._copies[node, "transposed"] = Layout(copy.buffer, node.shape, strides)
        return self._copies[node, "transposed"]

    def _add_attention(self, node: nodes.Attention, target: Layout) -> None:
        found = self._expression(node.operands[0], computes_root=False)
        loads = {x: self._with_adjacent_queries(x) for x in found.loads}
        [scores] = (x for x in found.nodes if isinstance(x, nodes.Scores))
        queries, keys, values = map(
            self._with_adjacent_features, (*scores.operands, node.operands[1])
        )
        if isinstance(count := node.dim(-2), int) and count >= _QUERIES_WORTH_A_COPY:
            keys, values = map(self._contiguous, (scores.operands[1], node.operands[1]))
        operands = queries, keys, values, tuple(map(self._layout, node.operands[2:]))
        expression = Expression(found.nodes, loads)
        self.kernels.append(
            AttentionKernel(self._processor, expression, target, node, scores, *operands)
        )

    def _add_matmul(self, product: nodes.MatMul, expression: Expression, target: Layout) -> None:
        left, right, *bounds = product.operands
        if (right, "panels") not in self._copies:
            source = self._layout(right)
            stack = [1 if source.stride(axis) == 0 else right.dim(axis) for axis in right.axes[:-2]]
            shape = panels_shape((*stack, *right.shape[-2:]), self._processor)
            if (panels := constant_panels(source, shape)) is None:
                panels = in_arena(shape, FLOAT32)
                self.kernels.append(PanelsKernel(self._processor, _reading(source), panels))
            self._copies[right, "panels"] = panels
        lines, limits = self._with_adjacent_features(left), tuple(map(self._layout, bounds))
        operands = lines, self._copies[right, "panels"], limits
        self.kernels.append(MatMulKernel(self._processor, expression, target, product, *operands))

    def _add_dense(self, layer: nodes.Dense, expression: Expression, target: Layout) -> None:
        (x, _, bias), matrix = layer.operands, self._matrices[layer]
        form, packed = matrix.form, self.weights[matrix]
        biases = _kept(np.broadcast_to(building.array_of(bias), matrix.outputs).astype(layer.dtype))
        if form.is_exact:
            tokens = self._tokens(self._as_multiplied(x, form))
        elif form.precision == "float32":
            tokens = self._tokens(x)
        else:
            tokens = _evenly_spaced(self._narrowed(x, form)) or _never()
        constants = map(of_constant, (packed.panels, biases, packed.scales, packed.totals))
        self.kernels.append(
            DenseKernel(self._processor, expression, target, layer, form, tokens, *constants)
        )

    def _add_convolution(
        self, layer: nodes.Convolution, expression: Expression, target: Layout
    ) -> None:
        x, (plan, matrices) = layer.operands[0], self._filters[layer]
        packed, *spares = map(self.weights.__getitem__, matrices)
        bias, *zeros = map(_kept, filters.column_constants(layer, plan, self._processor))
        arrays = [bias, packed.panels, packed.scales, packed.totals, *zeros]
        arrays += (spare.panels for spare in spares)
        padding = of_constant(aligned_zeros(filters.padding_bytes(layer, plan), UINT8))
        if plan.form.is_exact:
            x, fill = (self._as_multiplied(y, plan.form) for y in (x, layer.operands[-1]))
            padding = self._filled(fill, layer.groups * plan.form.depth)
        is_scattered = layer.has_few_inputs and self._layout(x).stride(-2) != layer.inputs
        # Bytes are read in whole words, and only the arena has room to spare at its end.
        if is_scattered or (plan.form.is_exact and self._layout(x).buffer.space != "arena"):
            pixels = self._contiguous(x)
        elif plan.form.is_integer and not (plan.is_winograd or plan.form.is_exact):
            pixels = self._narrowed(x, plan.form)
        else:
            pixels = self._with_adjacent_features(x)
        kind = WinogradKernel if plan.is_winograd else ConvolutionKernel
        operands = pixels, padding, tuple(map(of_constant, arrays))
        self.kernels.append(kind(self._processor, expression, target, layer, *operands, plan))

    def _add_depthwise(self, layer: nodes.Sliding, expression: Expression, target: Layout) -> None:
        pixels = self._with_adjacent_features(layer.operands[0])
        fill: Node = building.number(depthwise.neutral(layer), layer.dtype)
        arrays = []
        if isinstance(layer, nodes.Convolution):
            arrays = filters.depthwise_constants(layer, self._processor.lanes)
            fill = layer.operands[-1] if layer.has_byte_weights else fill
        constants = tuple(of_constant(_kept(array)) for array in arrays)
        operands = layer, pixels, self._filled(fill, layer.channels), constants
        self.kernels.append(DepthwiseKernel(self._processor, expression, target, *operands))

    def _tokens(self, x: Node) -> Layout:
        return _evenly_spaced(self._layout(x)) or _evenly_spaced(self._contiguous(x)) or _never()

    def _as_multiplied(self, x: Node, form: Format) -> Node:
        """A file's own bytes, as the processor multiplies them."""
        if self._processor.is_arm:
            ready = folded("Xor", x, building.number(128, UINT8))
        else:
            ready = x if form.token_dtype == INT8 else folded("Cast", x, dtype=form.token_dtype)
        return self._multiplied.setdefault((x, form.token_dtype), ready)

    def _filled(self, value: Node, count: int) -> Layout:
        if isinstance(value, nodes.Number):
            return of_constant(_kept(np.full(count, value.value, value.dtype)))
        return self._contiguous(building.broadcast(value, (count,)))

    def _narrowed(self, x: Node, form: Format) -> Layout:
        if (x, form) not in self._copies:
            target = in_arena((*x.shape[:-1], form.scale_offset + CACHE_LINE), UINT8)
            source = _reading(self._with_adjacent_features(x))
            kind = BlockNarrowingKernel if form.blocks else NarrowingKernel
            self.kernels.append(kind(self._processor, source, target, form))
            self._copies[x, form] = target
        return self._copies[x, form]


def _places(joined: nodes.Concat, target: Layout) -> Iterator[tuple[Node, Layout]]:
    """Where each part lies in the whole."""
    offset = target.offset
    for part in joined.operands:
        strides = tuple(target.stride(axis) for axis in part.axes)
        yield part, Layout(target.buffer, part.shape, strides, offset)
        offset = plus(offset, times(part.dim(joined.axis), target.stride(joined.axis)))


def _never() -> Layout:
    raise NotCompilable("a dense layer's input has no tokens")


def _evenly_spaced(layout: Layout) -> Layout | None:
    """The layout as `[tokens, values]`, if the spacing carries on from each row into the next."""
    shape, buffer = (times(*layout.shape[:-1]), layout.shape[-1]), layout.buffer
    if buffer.space != "arena" or not (flat := layout.reshaped(shape)) or flat.strides[1] != 1:
        return None
    stride = buffer.row_size if shape[0] == 1 else flat.strides[0]
    is_fixed = isinstance(stride, int) and isinstance(layout.offset, int)
    is_even = is_fixed and times(shape[0], stride) == buffer.row_size
    return Layout(buffer, shape, (stride, 1), layout.offset) if is_even else None


def _reading(source: Layout) -> Expression:
    leaf = nodes.Input((), source.shape, source.buffer.dtype, "")
    return Expression((leaf,), {leaf: source})


def _new_layout(node: Node) -> Layout:
    if not isinstance(node, nodes.Attention) or len(node.shape) < 3:
        return in_arena(node.shape, node.dtype)
    # Each token's heads lie side by side, as the dense layer that follows wants them.
    *stack, heads, tokens, width = node.shape
    stored = in_arena((*stack, tokens, heads, width), node.dtype)
    *outer, token_stride, head_stride, _ = stored.strides
    return Layout(stored.buffer, node.shape, (*outer, head_stride, token_stride, 1))


def _home(output: Node, target: Layout) -> tuple[Node, Layout]:
    """The node that can be computed straight into an output's array, with its layout there."""
    if isinstance(output, nodes.Reshape):
        [x] = output.operands
        if (layout := target.reshaped(x.shape)) and layout.is_contiguous_along(-1):
            return x, layout
    return output, target


def _kept(array: NDArray[Any]) -> NDArray[Any]:
    if array.nbytes > _MOST_BYTES_COPIED and array.flags.c_contiguous:
        return array
    copy = aligned_zeros(array.size, array.dtype).reshape(array.shape)
    copy[...] = array
    release(array)
    return copy
