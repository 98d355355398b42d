"""From the imported primitives to the compiler's nodes."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterable
from functools import cache
from typing import Any

import numpy as np
import onnx_ir as ir

from tensorwright._base.errors import Error
from tensorwright._compiler.graph import building, nodes
from tensorwright._compiler.graph.byte_filters import byte_convolution
from tensorwright._compiler.graph.integer_tables import integer_lookup
from tensorwright._compiler.graph.nodes import Node, NotCompilable, Undecided
from tensorwright._compiler.graph.operation import Operation, is_known, shape_of, sizes_of
from tensorwright._compiler.graph.quantized import is_quantized, quantized_product, range_end
from tensorwright._compiler.graph.rules import can_fail, data_operands, translate
from tensorwright._compiler.llvm.types import BOOL, FLOATS, INT64, INTEGERS
from tensorwright._convert.importing import ImportedGraph
from tensorwright._graph import Op, Output
from tensorwright._graph.op import needed_ops
from tensorwright._onnx.nodes import describe
from tensorwright._primitives import indexing, layers, movement, reductions
from tensorwright._primitives.opaque import ManyResults, Opaque
from tensorwright._primitives.primitive import Weight
from tensorwright._primitives.sizes import Size

_TYPES = (BOOL, *FLOATS, *INTEGERS)
_MOST_ELEMENTS_KEPT = 1 << 16
_ON_INTEGERS = {layers.Conv: byte_convolution, indexing.Index: integer_lookup}


class Translation:
    """The nodes that compute a graph's outputs from its inputs, whatever ops made those.

    An op that cannot be translated is entered in `refusals`, and the later ones are still tried.
    """

    def __init__(self, graph: ImportedGraph) -> None:
        self.graph = graph
        self.refusals: dict[Op, NotCompilable] = {}
        self.requirements: dict[Size, None] = {}
        """Sizes that a call must keep at 0 or more, since the machine code checks none."""
        self.checks: dict[Op, list[tuple[Node, str]]] = {}
        """For each op that can fail: where it does, and the message."""
        self._nodes: dict[int, Node] = {}
        self._names = {id(x): name for name, x in graph.inputs.items()}
        self._tensors: dict[int, Any] = {
            id(x): value.const_value
            for value, x in graph.everywhere.items()
            if value.const_value is not None
        }
        self._sized_by_data = {id(graph.values[name]) for name, _ in graph.inner_symbols.values()}
        self.ops = self._working_ops()
        """In order. Those that only work out a size or a small constant are left out."""
        for op in self.ops:
            self._translate(op)

    def node(self, output: Output[Any]) -> Node:
        if id(output) not in self._nodes:
            self._nodes[id(output)] = self._leaf(output)
        return self._nodes[id(output)]

    def ancestors(self, outputs: Iterable[Output[Any]]) -> list[Op]:
        """The ops behind some values, even those of which they only need a shape."""
        return needed_ops(outputs, lambda x: id(x) in self._names)

    def _working_ops(self) -> list[Op]:
        found: set[Op] = set()
        pending = list(self.graph.outputs.values())
        for op in filter(self.graph.nodes.__contains__, self.ancestors(pending)):
            pending += (x for x in op._outputs if can_fail(op) or id(x) in self._sized_by_data)
        while pending:
            output = pending.pop()
            if not (is_known(output) or id(output) in self._names or output._op in found):
                found.add(output._op)
                pending += data_operands(output._op)
        return sorted(found, key=lambda op: op._serial)

    def _translate(self, op: Op) -> None:
        try:
            self._nodes[id(op._outputs[0])] = self._result(op)
        except NotCompilable as error:
            self.refusals[op] = error.with_traceback(None)
            for output in op._outputs:  # Stand-ins, to learn which later ops are refused too.
                dims = tuple(dim or 0 for dim in output._spec.dims or ())
                self._nodes[id(output)] = nodes.Input((), dims, output.dtype.numpy, output.name)

    def _result(self, op: Op) -> Node:
        primitive, result, inputs = op._primitive, op._outputs[0], data_operands(op)
        if isinstance(primitive, Opaque):
            is_undecided = any(x.rank is None for x in inputs) or "only a run" in primitive.reason
            raise (Undecided if is_undecided else NotCompilable)(primitive.reason)
        if isinstance(primitive, ManyResults):
            raise NotCompilable("control flow is not compiled")
        if isinstance(primitive, Weight):
            key = building.content_key(self._tensors.get(id(result), op))
            return building.constant(shape_of(result), result.dtype.numpy, primitive.compute, key)
        operands, source = [self.node(x) for x in inputs], self.graph.nodes.get(op)
        call = Operation(op, operands, describe(source) if source else op.name, self.node)
        if source and (product := self._quantized_product(call, source)):
            return product
        if _folds(call):
            key = building.content_key(primitive, call.shape, *map(shape_of, inputs), *operands)
            if isinstance(primitive, movement.Transpose) and [*primitive.axes] == [1, 0]:
                key = transposition_key(operands[0])
            return building.constant(call.shape, call.dtype, _reader(call), key)
        for output in (result, *inputs):
            check_type(output)
        node = translate(call)
        if source and isinstance(primitive, reductions.Reduce):
            node = range_end(source, primitive._kind, operands[0]) or node
        elif source and (keep_integers := _ON_INTEGERS.get(type(primitive))):
            node = keep_integers(call, source, node, lambda x: self.node(self.graph.everywhere[x]))
        if id(result) in self._sized_by_data:
            raise Undecided("its shape depends on the values of an input")
        self.requirements.update(call.requirements)
        if call.checks:
            self.checks[op] = call.checks
        return node

    def _quantized_product(self, call: Operation, source: ir.Node) -> Node | None:
        if not isinstance(call.primitive, layers.MatMul) or 0 in call.shape:
            return None
        x, weights = call.op._inputs
        if isinstance(call.operands[0], nodes.Constant) or weights.rank != 2 or (x.rank or 0) < 2:
            return None
        if not is_quantized(source):
            return None
        # A call may give a weight in place of the file's.
        if any(id(y) in self._names for op in self.ancestors([weights]) for y in op._inputs):
            return None
        for dim in call.shape:
            call.require(dim)
        self.requirements.update(call.requirements)
        return quantized_product(source, call.operands[0], call.shape)

    def _leaf(self, output: Output[Any]) -> Node:
        """A value that is given, or whose content is known."""
        shape, dtype = shape_of(output), output.dtype.numpy
        if (value := output._spec.value) is not None:
            if value.dtype.hasobject:
                raise NotCompilable(f"{output.dtype.name} is not compiled")
            return building.array_constant(value)
        if not is_known(output):
            return nodes.Input((), shape, dtype, self._names[id(output)])
        parts = tuple(map(building.size_value, sizes_of(output)))
        joined = nodes.Concat(parts, (len(parts),), INT64, -1) if parts[1:] else parts[0]
        return building.converted(building.reshaped(joined, shape), dtype)


def transposition_key(matrix: Node) -> Hashable:
    """The key of a constant's transpose, by which a layer is known to be tied to a table."""
    return building.content_key("transposed", matrix)


def check_type(output: Output[Any]) -> None:
    if output.dtype.numpy not in _TYPES or output.dtype.is_quantized:
        raise NotCompilable(f"{output.dtype.name} is not compiled")


def _folds(call: Operation) -> bool:
    """Whether to compute an op on constants ahead of time. A broadcast is cheaper as a view."""
    dims = call.op._outputs[0]._spec.dims
    return (
        bool(call.operands)
        and all(isinstance(x, nodes.Constant | nodes.Number) for x in call.operands)
        and dims is not None
        and all(isinstance(dim, int) for dim in dims)
        and not isinstance(call.primitive, movement.Expand | movement.Check)
    )


def _reader(call: Operation) -> Callable[[], Any]:
    primitive, operands, origin = call.primitive, call.operands, call.origin
    target = building.fixed_shape(call.shape)
    if isinstance(primitive, movement.Reshape):
        return lambda: building.array_of(operands[0]).reshape(target)
    shapes = [building.fixed_shape(shape_of(x)) for x in call.op._inputs]

    def read() -> Any:
        try:
            with np.errstate(all="ignore"):
                return primitive.compute(*map(np.reshape, map(building.array_of, operands), shapes))
        except (Error, IndexError, ValueError) as error:
            raise NotCompilable(f"{origin} fails on its constants ({error})") from error

    # A small result may have many readers. A large one would double the weights' memory.
    return cache(read) if math.prod(target) <= _MOST_ELEMENTS_KEPT else read
