"""From the imported primitives to the compiler's nodes."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, singledispatchmethod
from typing import Any

import numpy as np

from tensorwright._base.errors import Error
from tensorwright._compiler.graph import building, nodes
from tensorwright._compiler.graph.building import apply, broadcast, permuted, reshaped, transposed
from tensorwright._compiler.graph.functions import check_function
from tensorwright._compiler.graph.nodes import (
    Node,
    Shape,
    Source,
    Unsupported,
    known,
    plus,
    resized,
    times,
)
from tensorwright._compiler.llvm.types import BOOL, FLOAT32, FLOAT64, INT64, INTEGERS
from tensorwright._convert.importing import ImportedGraph
from tensorwright._graph import Op, Output
from tensorwright._onnx.nodes import describe
from tensorwright._primitives import casts, elementwise, indexing, kernels, movement, reductions
from tensorwright._primitives import primitive as leaves
from tensorwright._primitives.opaque import ManyResults, Opaque
from tensorwright._primitives.sizes import Operation, Size, atoms, is_nonnegative, symbols

_TYPES = (BOOL, FLOAT32, FLOAT64, *INTEGERS)
_MOST_ELEMENTS_KEPT = 1 << 16
# Only their first operand is data. The others give a shape, which the result's own shape repeats.
_SHAPED_BY_OPERAND = (movement.Reshape, movement.Expand)


class Translation:
    """The nodes for an imported graph's values.

    The machine code checks no sizes, so each slice and reshape adds what it relies on to
    `requirements`, whatever the importer has proved: sizes that a call must keep at 0 or more.
    """

    def __init__(self, graph: ImportedGraph) -> None:
        self.graph = graph
        self._nodes: dict[int, Node] = {}
        self._origin = ""
        self._unmeasured = set(graph.inner_symbols)
        """Sizes that depend on data. Past a refused op, they are the shapes of its results."""
        self.requirements: dict[Size, None] = {}
        self.refusals: dict[Op, str] = {}
        self._given = {id(x): name for name, x in graph.inputs.items()}
        for op in self._needed_ops():
            self._translate(op)

    def node(self, output: Output[Any]) -> Node:
        if id(output) not in self._nodes:
            name = None if _is_known(output) else self._given[id(output)]
            self._nodes[id(output)] = (
                self._known_value(output)
                if name is None
                else nodes.Input((), self._shape(output), output.dtype.numpy, name)
            )
        return self._nodes[id(output)]

    def _needed_ops(self) -> list[Op]:
        found: set[Op] = set()
        pending = list(self.graph.outputs.values())
        while pending:
            output = pending.pop()
            if not (_is_known(output) or id(output) in self._given or output._op in found):
                found.add(output._op)
                pending += _data_operands(output._op)
        return sorted(found, key=lambda op: op._serial)

    def _translate(self, op: Op) -> None:
        source = self.graph.nodes.get(op)
        self._origin = describe(source) if source else op.name
        try:
            self._nodes[id(op._outputs[0])] = self._result(op)
        except Unsupported as error:
            self.refusals[op] = str(error)
            for output in op._outputs:  # Stand-ins, to learn which later ops are refused too.
                dims = tuple(dim or 0 for dim in output._spec.dims or ())
                self._unmeasured -= symbols(*dims)
                self._nodes[id(output)] = nodes.Input((), dims, output.dtype.numpy, output.name)

    def _result(self, op: Op) -> Node:
        primitive, result = op._primitive, op._outputs[0]
        if isinstance(primitive, Opaque):
            raise Unsupported(primitive.reason)
        if isinstance(primitive, ManyResults):
            raise Unsupported("control flow is not compiled")
        shape, dtype = self._shape(result), result.dtype.numpy
        operands = [self.node(x) for x in _data_operands(op)]
        is_stored = all(isinstance(x, nodes.Constant | nodes.Number) for x in operands)
        if isinstance(primitive, leaves.Weight) or (
            is_stored and operands and not symbols(*shape) and _folds(op)
        ):
            return building.constant(shape, dtype, self._reader(op, operands))
        for output in (result, *_data_operands(op)):
            if output.dtype.numpy not in _TYPES or output.dtype.is_quantized:
                raise Unsupported(f"{output.dtype.name} is not compiled")
        node = self._rule(primitive, op, shape, operands)
        if node.shape != nodes.trimmed(shape):
            raise Unsupported("its operands' sizes may not fit together")
        return node

    def _reader(self, op: Op, operands: Sequence[Node]) -> Callable[[], Any]:
        compute = op._primitive.compute
        shapes = [building.fixed_shape(self._shape(x)) for x in op._inputs]
        if len(operands) < len(shapes):
            target = building.fixed_shape(self._shape(op._outputs[0]))
            return lambda: building.array_of(operands[0]).reshape(target)

        origin, elements = (
            self._origin,
            math.prod(building.fixed_shape(self._shape(op._outputs[0]))),
        )

        def read() -> Any:
            try:
                with np.errstate(all="ignore"):
                    return compute(*map(np.reshape, map(building.array_of, operands), shapes))
            except (Error, IndexError, ValueError) as error:
                raise Unsupported(f"{origin} fails on its constants ({error})") from error

        # A small result may have many readers. A large one would double the weights' memory.
        return cache(read) if elements <= _MOST_ELEMENTS_KEPT else read

    def _shape(self, output: Output[Any]) -> Shape:
        dims = output._spec.dims
        if dims is None or None in dims or symbols(*dims) & self._unmeasured:
            raise Unsupported("its shapes do not follow from those of the model's inputs")
        for dim in dims:
            self._require(known(dim))
        return tuple(map(known, dims))

    def _known_value(self, output: Output[Any]) -> Node:
        spec, shape = output._spec, self._shape(output)
        if (value := spec.value) is not None:
            if value.dtype.hasobject:
                raise Unsupported(f"{output.dtype.name} is not compiled")
            return building.constant(shape, value.dtype, lambda: value)
        parts = tuple(_size_value(size) for size in self._sizes(output))
        joined = nodes.Concat(parts, (len(parts),), INT64, -1) if parts[1:] else parts[0]
        return apply("Cast", reshaped(joined, shape), dtype=output.dtype.numpy)

    def _sizes(self, output: Output[Any]) -> list[Size]:
        found = output._spec.sizes
        if found is None or None in found or symbols(*found) & self._unmeasured:
            raise Unsupported("its bounds do not follow from the shapes of the model's inputs")
        return list(map(known, found))

    def _require(self, size: Size) -> None:
        if isinstance(size, int) and size >= 0:
            return
        # A quotient is evaluated even so, since its divisor may turn out to be 0.
        if not is_nonnegative(size) or any(isinstance(x, Operation) for x in atoms(size)):
            self.requirements[size] = None

    def _require_within(self, position: Size, dim: Size) -> None:
        self._require(position)
        self._require(plus(dim, times(position, -1), -1))

    @singledispatchmethod
    def _rule(self, primitive: Any, op: Op, shape: Shape, operands: list[Node]) -> Node:
        raise Unsupported(f"{primitive.name} is not compiled")

    @_rule.register(leaves.Placeholder)
    def _input(self, primitive: Any, op: Op, shape: Shape, operands: list[Node]) -> Node:
        return nodes.Input((), shape, op._outputs[0].dtype.numpy, primitive.input_name)

    @_rule.register(elementwise.Elementwise)
    @_rule.register(elementwise.Where)
    @_rule.register(casts.Cast)
    def _map(self, primitive: Any, op: Op, shape: Shape, operands: list[Node]) -> Node:
        if getattr(primitive, "truncate", False):
            raise Unsupported("a cast that truncates is not compiled")
        check_function(primitive.name, operands)
        return apply(primitive.name, *operands, dtype=op._outputs[0].dtype.numpy)

    @_rule.register(movement.Reshape)
    @_rule.register(movement.Squeeze)
    def _reshape(self, primitive: Any, op: Op, shape: Shape, operands: list[Node]) -> Node:
        excess = plus(times(*shape), times(-1, *operands[0].shape))
        self._require(excess)
        self._require(times(excess, -1))
        return reshaped(operands[0], shape)

    @_rule.register(movement.Transpose)
    def _transpose(self, primitive: Any, op: Op, shape: Shape, operands: list[Node]) -> Node:
        return permuted(operands[0], [_from_end(axis, shape) for axis in primitive.axes])

    @_rule.register(movement.Expand)
    def _expand(self, primitive: Any, op: Op, shape: Shape, operands: list[Node]) -> Node:
        return broadcast(operands[0], shape)

    @_rule.register(movement.Range)
    def _range(self, primitive: Any, op: Op, shape: Shape, operands: list[Node]) -> Node:
        return nodes.Iota((), shape, INT64)

    @_rule.register(movement.Check)
    def _check(self, primitive: Any, op: Op, shape: Shape, operands: list[Node]) -> Node:
        x, failed = operands[0], _reduced("Max", operands[1], operands[1].axes)
        if isinstance(failed, nodes.Number) and not failed.value:
            return x
        return nodes.Check((x, failed), shape, x.dtype, f"{self._origin}: {primitive.reason}")

    @_rule.register(movement.Concat)
    def _concat(self, primitive: Any, op: Op, shape: Shape, operands: list[Node]) -> Node:
        return _joined(operands, _from_end(primitive.axis, shape))

    @_rule.register(movement.Pad)
    def _pad(self, primitive: Any, op: Op, shape: Shape, operands: list[Node]) -> Node:
        (x, _, fill), widths = operands, self._sizes(op._inputs[1])
        for at, axis in enumerate(range(-len(shape), 0)):
            before, after = (broadcast(fill, resized(x.shape, axis, width))
                             for width in widths[at :: len(shape)])  # fmt: skip
            x = _joined([before, x, after], axis)
        for width in widths:
            self._require(width)
        return x

    @_rule.register(indexing.TakeAlong)
    def _take_along(self, primitive: Any, op: Op, shape: Shape, operands: list[Node]) -> Node:
        axis = _from_end(primitive.axis, shape)
        broadcast(operands[0], resized(shape, axis, operands[0].dim(axis)))
        sources = [None if at == axis else at for at in range(-len(shape), 0)]
        return self._gather(operands[0], [operands[1]], shape, sources)

    def _gather(
        self, table: Node, indices: Sequence[Node], shape: Shape, sources: Sequence[int | None]
    ) -> Node:
        for axis in range(-len(sources), 0):
            if sources[axis] is None:  # Even a wrong index is replaced by 0, and read.
                self._require_within(0, table.dim(axis))
        wide = (apply("Cast", broadcast(x, shape), dtype=INT64) for x in indices)
        operands = (table, *map(building.unbroadcast, wide))
        return nodes.Gather(operands, shape, table.dtype, tuple(sources), self._origin)

    @_rule.register(indexing.Index)
    def _index(self, primitive: Any, op: Op, shape: Shape, operands: list[Node]) -> Node:
        x, dims = operands[0], self._shape(op._inputs[0])
        layout = primitive._layout(
            dims, [_KeyPart(x, x._spec.dims, x.dtype) for x in op._inputs[1:]]
        )
        picks = {axis: index for axis, index in layout.picks.items() if not index.is_fixed}
        if any(index.dtype.numpy not in INTEGERS[:4] for index in layout.picks.values()):
            raise Unsupported("it indexes by a mask or an unsigned type")
        picked_rank = max((len(index.dims) for index in layout.picks.values()), default=0)
        places, axis = {}, -len(shape)
        for source in layout.result:
            places[source] = axis
            axis += picked_rank if source == "picked" else 1
        # First slice the table, leaving its axes where they are. Then place them, or gather.
        sources, lengths = zip(*self._slices(dims, layout, picks, places, shape), strict=True)
        x = building.view(x, lengths, sources)
        if not picks:
            return building.view(x, shape, [Source(places.get(at)) for at in range(len(dims))])
        after = -places["picked"] - picked_rank
        indices = [
            reshaped(self.node(index.output), (*index.dims, *[1] * after))
            if at in picks
            else building.number(0, INT64)
            for at, index in layout.picks.items()
        ]
        return self._gather(x, indices, shape, [places.get(at) for at in range(len(dims))])

    def _slices(
        self, dims: Shape, layout: Any, picks: Any, places: dict[Any, int], shape: Shape
    ) -> Iterator[tuple[Source, Size]]:
        """Where each axis is read, and for how many elements."""
        yield Source(None), 1  # So that a scalar has an axis too.
        for at, dim in enumerate(dims):
            if at in layout.spans:
                bound, _, step = layout.spans[at]
                length, last = shape[places[at]], plus(dim, -1)
                start = (0 if step > 0 else last) if bound is None else self._position(bound, dim)
                if isinstance(start, int) and isinstance(dim, int):
                    start = min(max(start, 0), dim - (step < 0))
                end = plus(start, times(plus(length, -1), step))
                self._require(start if step > 0 else end)
                self._require(plus(last, times(end if step > 0 else start, -1)))
                yield Source(at - len(dims), start, step), length
            elif at in layout.picks and at not in picks:
                start = self._position(layout.picks[at], dim)
                self._require_within(start, dim)
                yield Source(None, start), 1
            else:
                yield Source(at - len(dims)), dim

    def _position(self, bound: _KeyPart | int, dim: Size) -> Size:
        """A bound counted from the start. One of unknown sign must turn out not to be negative."""
        [size] = [bound] if isinstance(bound, int) else self._sizes(bound.output)
        is_backward = is_nonnegative(times(size, -1)) and size != 0
        if is_backward:
            self._require(plus(times(size, -1), -1))
        return plus(size, dim) if is_backward else size

    @_rule.register(reductions.Reduce)
    def _reduce(self, primitive: Any, op: Op, shape: Shape, operands: list[Node]) -> Node:
        [x], dims, kind = operands, self._shape(op._inputs[0]), primitive._kind
        given = range(len(dims)) if primitive.axes is None else primitive.axes
        axes = [_from_end(axis, dims) for axis in given]
        for axis in axes:
            self._require_within(0, x.dim(axis))
        if kind == "Norm":
            wide = apply("Cast", x, dtype=FLOAT64)  # Its squares may overflow.
            root = apply("Sqrt", _reduced("Sum", apply("Multiply", wide, wide), axes))
            return reshaped(apply("Cast", root, dtype=x.dtype), shape)
        if kind in ("ArgMax", "ArgMin"):
            return reshaped(_first_extreme(kind.removeprefix("Arg"), x, *axes), shape)
        if kind not in ("Sum", "Mean", "Max", "Min", "Any"):
            raise Unsupported(f"{kind} is not compiled")
        return reshaped(_reduced("Max" if kind == "Any" else kind, x, axes), shape)

    @_rule.register(reductions.Cumulative)
    def _cumulative(self, primitive: Any, op: Op, shape: Shape, operands: list[Node]) -> Node:
        if primitive._kind != "Sum":
            raise Unsupported("a running product is not compiled")
        x = transposed(operands[0], axis := _from_end(primitive.axis, shape))
        return transposed(nodes.CumulativeSum((x,), x.shape, x.dtype), axis)

    @_rule.register(kernels.Softmax)
    def _softmax(self, primitive: Any, op: Op, shape: Shape, operands: list[Node]) -> Node:
        x = transposed(_float32(operands[0]), axis := _from_end(primitive.axis, shape))
        self._require_within(0, x.dim(-1))
        return transposed(nodes.Softmax((x,), x.shape, x.dtype, primitive.log), axis)

    @_rule.register(kernels.LayerNorm)
    def _layer_norm(self, primitive: Any, op: Op, shape: Shape, operands: list[Node]) -> Node:
        axis = _from_end(primitive.axis, shape)
        x = reshaped(_float32(operands[0]), (*shape[:axis], times(*shape[axis:])))
        result = reshaped(nodes.Norm((x,), x.shape, x.dtype, True, primitive.epsilon), shape)
        for function, weights in zip(("Multiply", "Add"), operands[1:], strict=False):
            result = apply(function, result, weights)
        return result

    @_rule.register(kernels.MatMul)
    def _matmul(self, primitive: Any, op: Op, shape: Shape, operands: list[Node]) -> Node:
        a, b = operands
        if op._inputs[1].rank == 1:
            b = reshaped(b, (b.dim(-1), 1))
        self._require_within(0, a.dim(-1))
        return reshaped(_product(a, b), shape)

    @_rule.register(kernels.Einsum)
    def _einsum(self, primitive: Any, op: Op, shape: Shape, operands: list[Node]) -> Node:
        given, result = primitive.equation.split("->")
        terms = given.split(",")
        is_product = len(terms) == 2 and set(terms[0]) ^ set(terms[1]) <= set(result)
        if not is_product or any(len(set(term)) < len(term) for term in terms):
            raise Unsupported("an Einsum that is not a product of two tensors is not compiled")
        left, right = terms
        stack = [x for x in result if x in left and x in right]
        inner = [x for x in left if x not in result]
        rows, columns = ([x for x in result if x not in other] for other in (right, left))

        def arranged(at: int, *groups: list[str]) -> Node:
            order = [terms[at].index(x) - len(terms[at]) for group in groups for x in group]
            dims = dict(zip(terms[at], self._shape(op._inputs[at]), strict=True))
            merged = [times(*(dims[x] for x in group)) for group in groups]
            return reshaped(permuted(operands[at], order), merged)

        each = [[x] for x in stack]
        a, b = arranged(0, *each, rows, inner), arranged(1, *each, inner, columns)
        self._require_within(0, a.dim(-1))
        letters = stack + rows + columns
        split = reshaped(_product(a, b), [shape[result.index(x)] for x in letters])
        return permuted(split, [letters.index(x) - len(letters) for x in result])

    @_rule.register(kernels.Conv)
    def _patches(self, primitive: Any, op: Op, shape: Shape, operands: list[Node]) -> Node:
        """Windows that tile a picture, as a vision transformer's do, make one dense layer."""
        (x, weights, *bias), (features, channels, *window) = operands, self._shape(op._inputs[1])
        is_plain = primitive.groups == 1 == max(primitive.dilations) and not any(primitive.pads)
        if not (is_plain and len(window) == 2 and tuple(window) == primitive.strides != (1, 1)):
            raise Unsupported("convolutions stay on the native engines")
        rows, _, down, across = shape
        for axis, length in ((-2, times(down, window[0])), (-1, times(across, window[1]))):
            self._require(plus(x.dim(axis), times(length, -1)))
            x = building.sliced(x, axis, 0, length)
        if (x.dim(-4), x.dim(-3)) != (rows, channels) or not isinstance(weights, nodes.Constant):
            raise Unsupported("convolutions stay on the native engines")
        tiles = reshaped(x, (rows, channels, down, window[0], across, window[1]))
        depth = times(channels, *window)
        flat = reshaped(permuted(tiles, (-4, -2, -5, -3, -1)), (rows, times(down, across), depth))
        read = weights.read
        matrix = building.constant(
            (depth, features),
            x.dtype,
            lambda: read().reshape(building.fixed_shape((features, depth))).T,
        )
        y = _product(flat, matrix)
        y = reshaped(apply("Add", y, bias[0]) if bias else y, (rows, down, across, features))
        return permuted(y, (-1, -3, -2))


def _is_known(output: Output[Any]) -> bool:
    spec = output._spec
    return spec.value is not None or (spec.symbols is not None and None not in spec.symbols.flat)


@dataclass(frozen=True, eq=False)
class _KeyPart:
    """An operand of `Index`, with the members that its layout reads."""

    output: Output[Any]
    dims: Any
    dtype: Any

    @property
    def is_fixed(self) -> bool:
        """Whether it is one position that the shapes decide."""
        return self.dims == () and _is_known(self.output)


def _data_operands(op: Op) -> Sequence[Output[Any]]:
    if isinstance(op._primitive, movement.Range):
        return ()
    return op._inputs[:1] if isinstance(op._primitive, _SHAPED_BY_OPERAND) else op._inputs


def _folds(op: Op) -> bool:
    """Whether to compute an op on constants ahead of time. A broadcast is cheaper as a view."""
    return not isinstance(op._primitive, movement.Expand | movement.Check)


def _from_end(axis: int, shape: Shape) -> int:
    return axis % len(shape) - len(shape)


def _size_value(size: Size) -> Node:
    if isinstance(size, int):
        return building.number(size, INT64)
    return nodes.SizeValue((), (), INT64, size)


def _float32(x: Node) -> Node:
    if x.dtype != FLOAT32:
        raise Unsupported(f"it is compiled for float32 only, not for {x.dtype}")
    return x


def _joined(parts: Sequence[Node], axis: int) -> Node:
    shape = resized(parts[0].shape, axis, plus(*(x.dim(axis) for x in parts)))
    if len({nodes.trimmed(resized(x.shape, axis, 1)) for x in parts}) > 1:
        raise Unsupported("its operands' sizes may not fit together")
    kept = tuple(x for x in parts if x.dim(axis) != 0) or (parts[0],)
    return nodes.Concat(kept, shape, kept[0].dtype, axis) if kept[1:] else kept[0]


def _reduced(kind: Any, x: Node, axes: Sequence[int]) -> Node:
    reduced = tuple(sorted(axis for axis in axes if x.dim(axis) != 1))
    shape = tuple(1 if axis in reduced else x.dim(axis) for axis in x.axes)
    return nodes.Reduce((x,), shape, x.dtype, kind, reduced) if reduced else x


def _first_extreme(kind: str, x: Node, axis: int) -> Node:
    """The least position that holds the largest or smallest element, or a NaN."""
    is_found = apply("Equal", x, _reduced(kind, x, [axis]), dtype=BOOL)
    if x.dtype.kind == "f":
        is_found = apply("Or", is_found, apply("IsNan", x, dtype=BOOL))
    places = reshaped(nodes.Iota((), (x.dim(axis),), INT64), (x.dim(axis), *[1] * (-1 - axis)))
    beyond = building.number(np.iinfo(INT64).max, INT64)
    return _reduced("Min", apply("Where", is_found, places, beyond, dtype=INT64), [axis])


def _product(a: Node, b: Node) -> Node:
    if 0 in (*a.shape, *b.shape):
        raise Unsupported("an empty product is not compiled")
    if a.dim(-1) != b.dim(-2):
        raise Unsupported("its operands' sizes may not fit together")
    if a.dim(-1) == 1:
        return apply("Multiply", a, b)
    stack = building.broadcast_shape(a.shape[:-2], b.shape[:-2])
    return nodes.MatMul((_float32(a), b), (*stack, a.dim(-2), b.dim(-1)), FLOAT32)
