"""Working out the guards that keep a model inside what OpenVINO computes correctly.

What can be proved from constants and shapes costs nothing. What is asked of an input is tested
before the call. The rest becomes an assertion in the graph.
"""

import numpy as np
import onnx_ir as ir

from tensorwright._engines.graphs.editing import Editor
from tensorwright._engines.graphs.nodes import (
    attribute,
    constant,
    describe,
    dims,
    is_constant,
    is_heavy,
    operand,
    words,
)
from tensorwright._engines.graphs.types import FLOATS, INTEGERS, T
from tensorwright._engines.openvino.capabilities import RULE_FOR
from tensorwright._engines.openvino.checks import Assertions, InputGuard
from tensorwright._engines.openvino.ranges import (
    INT32_MAX,
    Range,
    held_range,
    magnitude,
    result_range,
    stored_range,
    within,
)

_FLOAT_EXACT = (-(2**24) + 1, 2**24 - 1)
_THROUGH_FLOAT = words("Div Mod ReduceMax ReduceMin ArgMax ArgMin TopK Clip Relu Sign Range Pad")
_ACCUMULATING = words("ReduceSum ReduceL1 ReduceSumSquare ReduceProd CumSum MatMul")
_SAME_ELEMENTS = words("Identity Reshape Flatten Transpose Squeeze Unsqueeze")
_STAYS_FINITE = _SAME_ELEMENTS | words("""Tile Expand Slice Split Concat Where Gather GatherElements
    GatherND Neg Abs Min Max Relu Floor Ceil Round Sign Sigmoid Tanh Erf Sin Cos Softmax ReduceMax
    ReduceMin MaxPool""")
_NEEDS_ELEMENTS = words("MatMul Gemm")
_EXP_FAULT = (88.0, 89.0)


class Guards:
    """Adds to `model` the assertions that it needs, and lists the tests for its inputs."""

    def __init__(self, model: ir.Model, *, watch_loaded: bool) -> None:
        graph = model.graph
        self.inputs = {value: InputGuard(value.name or "") for value in graph.inputs}
        self.assertions = Assertions()
        self.kept: list[ir.Value] = []
        """Assertions that nothing reads, which must become outputs."""
        self._ranges: dict[ir.Value, Range] = {}
        self._finite: set[ir.Value] = set()
        self._filled: set[ir.Value] = set()
        # Watching every activation of a network would cost more than OpenVINO gains.
        self._trusts_loaded = not watch_loaded and any(map(is_heavy, graph))
        self._traced = model.producer_name == "tensorwright"
        for value in graph.inputs:
            if value.dtype in INTEGERS:
                limits = np.iinfo(value.dtype.numpy())
                self._ranges[value] = limits.min, limits.max
                self._limit_input(value, held_range(value.dtype), "it holds integers in 32 bits")
        for node in list(graph):
            self._guard(Editor(node))

    def _guard(self, op: Editor) -> None:
        node = op.node
        name, operands = node.op_type, [value for value in node.inputs if value is not None]
        if not RULE_FOR[name].keeps_nan and not (
            name == "Cast" and node.outputs[0].dtype in FLOATS
        ):
            for value in operands:
                if value.dtype in FLOATS:
                    self._require_finite(op, value)
        if name in _THROUGH_FLOAT and operands[0].dtype in INTEGERS:
            for value in operands:
                self._require(op, value, _FLOAT_EXACT, f"it computes {describe(node)} in float32")
        for output in node.outputs:
            if output.dtype in INTEGERS:
                self._ranges[output] = self._integer_result(op, output)
        if special := _SPECIAL.get(name):
            special(self, op)

    def _range(self, value: ir.Value) -> Range:
        if value not in self._ranges:
            stored = constant(value)
            self._ranges[value] = (
                held_range(value.dtype) if stored is None else stored_range(stored)
            )
        return self._ranges[value]

    def _assert(self, op: Editor, broken: ir.Value, message: str) -> None:
        self.kept.append(self.assertions.add(op, broken, message))

    def _assert_before(self, op: Editor, broken: ir.Value, message: str, position: int) -> None:
        """Assert, and have the node wait for it, since it would read outside a buffer."""
        value = op.node.inputs[position]
        assert value is not None
        zero = op.cast(self.assertions.add(op, broken, message), value.dtype)
        op.node.replace_input_with(position, op("Add", value, zero))

    def _fed(self, value: ir.Value) -> ir.Value | None:
        """The model's input that has the same elements as `value`, if there is one."""
        while node := value.producer():
            source = node.inputs[0] if node.inputs else None
            widens = node.op_type == "Cast" and source is not None and source.dtype in INTEGERS
            if source is None or not (widens or node.op_type in _SAME_ELEMENTS):
                return None
            value = source
        return value if value in self.inputs and value.const_value is None else None

    def _limit_input(self, value: ir.Value, wanted: Range, why: str) -> None:
        guard, (low, high) = self.inputs[value], self._ranges[value]
        if wanted[0] > low:
            guard.low = wanted[0], why
        if wanted[1] < high:
            guard.high = wanted[1], why
        self._ranges[value] = max(low, wanted[0]), min(high, wanted[1])

    def _require(self, op: Editor, value: ir.Value, wanted: Range, why: str) -> None:
        low, high = self._range(value)
        if within((low, high), wanted):
            return
        narrowed = max(low, wanted[0]), min(high, wanted[1])
        if source := self._fed(value):
            self._limit_input(source, wanted, why)
        else:
            message = f"{value.name!r} leaves the range {wanted[0]} to {wanted[1]}, and {why}"
            self._assert(op, _outside(op, op.cast(value, T.INT64), wanted, T.INT64), message)
        self._ranges[value] = narrowed

    def _integer_result(self, op: Editor, output: ir.Value) -> Range:
        """The output's range, once it is sure to be one that OpenVINO holds exactly."""
        node, held = op.node, held_range(output.dtype)
        operands = [value for value in node.inputs if value is not None]
        overflow = f"{describe(node)} gives an integer too large for it to compute exactly"
        if node.op_type == "Cast" and operands[0].dtype in INTEGERS:
            self._require(op, operands[0], held, f"it does not wrap in {describe(node)}")
            return self._range(operands[0])
        # Estimates in float32 are off by some hundreds near 2**31, so they stay well below it.
        safe = (max(held[0], -(2**30)), min(held[1], 2**30))
        if node.op_type == "Cast" and operands[0].dtype in FLOATS:
            self._assert(op, _outside(op, op.cast(operands[0], T.FLOAT), safe, T.FLOAT), overflow)
            return safe
        exact = result_range(output, self._range)
        if node.op_type in _ACCUMULATING:
            limit = min(held[1], _FLOAT_EXACT[1])
            if magnitude(exact) <= limit:
                return exact
            data = operands if node.op_type == "MatMul" else operands[:1]
            bound = op.again(*(op("Abs", op.cast(value, T.FLOAT)) for value in data))[0]
            self._assert(op, _outside(op, bound, (0, limit), T.FLOAT), overflow)
            return max(exact[0], held[0], -limit), min(exact[1], limit)
        if within(exact, held) or node.op_type not in _OVERFLOWING:
            return max(exact[0], held[0]), min(exact[1], held[1])
        estimate = op.again(*(op.cast(value, T.FLOAT) for value in operands))[0]
        self._assert(op, _outside(op, estimate, safe, T.FLOAT), overflow)
        slack = 2**10 * (held[1] == INT32_MAX)
        return max(exact[0], held[0], safe[0] - slack), min(exact[1], safe[1] + slack)

    def _require_finite(self, op: Editor, wanted: ir.Value) -> None:
        why = f"it mishandles those in {describe(op.node)}"
        pending = [wanted]
        while pending:
            value = pending.pop()
            if value in self._finite:
                continue
            self._finite.add(value)
            node = value.producer()
            if value in self.inputs:
                self.inputs[value].finite = why
            elif node is None or is_constant(value):
                continue
            elif self._trusts(node) or _stays_finite(node):
                pending += [v for v in node.inputs if v is not None and v.dtype in FLOATS]
            else:
                limit = op.constant(np.inf, value.dtype)
                broken = op("Not", op("Less", op("Abs", value), limit))
                self._assert(op, broken, f"{value.name!r} holds NaN or an infinity, and {why}")

    def _trusts(self, node: ir.Node) -> bool:
        loaded = not self._traced or "tensorwright.loaded" in node.metadata_props
        return loaded and self._trusts_loaded

    def _divisor(self, op: Editor) -> None:
        divisor = op.node.inputs[1]
        if divisor is None or divisor.dtype not in INTEGERS:
            return
        stored, (low, high) = constant(divisor), self._range(divisor)
        if not (low > 0 or high < 0 or (stored is not None and stored.all())):
            broken = op("Equal", divisor, op.constant(0, divisor.dtype))
            self._assert_before(op, broken, f"{describe(op.node)} divides an integer by zero", 1)

    def _indices(self, op: Editor) -> None:
        node, (data, indices) = op.node, op.node.inputs
        assert data is not None and indices is not None
        axis, shape, source = attribute(node, "axis", 0), dims(data), data.producer()
        size = shape[axis] if shape and -len(shape) <= axis < len(shape) else None
        if size is not None and (is_constant(indices) or self._fed(indices)):
            why = f"{describe(node)} has only {size} entries to gather from"
            if not is_constant(indices) or within(self._range(indices), (-size, size - 1)):
                self._require(op, indices, (-size, size - 1), why)
                return
        elif is_constant(indices) and source is not None and source.op_type == "Shape":
            return  # No input can change a rank.
        length = op("Gather", op("Shape", data), op.constant(axis))
        wide = op.cast(indices, T.INT64)
        broken = op("Or", op("Less", wide, op("Neg", length)), op("Not", op("Less", wide, length)))
        self._assert_before(op, broken, f"{describe(node)} has an index out of range", 1)

    def _pads(self, op: Editor) -> None:
        pads = operand(op.node, 1)
        if pads is not None and self._range(pads)[0] < 0:
            message = f"{describe(op.node)} has a negative pad, which can kill the process"
            self._assert_before(op, op("Less", pads, op.constant(0)), message, 1)

    def _exponent(self, op: Editor) -> None:
        x = op.node.inputs[0]
        assert x is not None
        start, stop = (op.constant(end, x.dtype) for end in _EXP_FAULT)
        broken = op("And", op("Greater", x, start), op("Less", x, stop))
        self._assert(op, broken, f"it overflows too early in {describe(op.node)}")


_OVERFLOWING = words("Add Sub Mul Neg Abs Sum Div")
_SPECIAL = {
    "Div": Guards._divisor,
    "Mod": Guards._divisor,
    "Gather": Guards._indices,
    "Pad": Guards._pads,
    "Exp": Guards._exponent,
}


def _outside(op: Editor, value: ir.Value, wanted: Range, dtype: ir.DataType) -> ir.Value:
    """Where `value` is out of range, or NaN."""
    low, high = (op.constant(end, dtype) for end in wanted)
    inside = op("And", op("GreaterOrEqual", value, low), op("LessOrEqual", value, high))
    return op("Not", inside)


def _stays_finite(node: ir.Node) -> bool:
    floats = [value for value in node.inputs if value is not None and value.dtype in FLOATS]
    if node.op_type == "Cast":
        return node.outputs[0].dtype == T.FLOAT
    stored = (content for value in floats if (content := constant(value)) is not None)
    return node.op_type in _STAYS_FINITE and all(np.isfinite(content).all() for content in stored)
