"""Working out the guards that keep a model inside what OpenVINO computes correctly.

What can be proved from constants and shapes costs nothing. What is asked of an input is tested
before the call. The rest becomes an assertion in the graph.
"""

import numpy as np
import onnx_ir as ir

from tensorwright._engines.openvino.capabilities import RULE_FOR
from tensorwright._engines.openvino.checks import Assertions, InputGuard, small_size
from tensorwright._engines.openvino.ranges import (
    INT32_MAX,
    Range,
    held_range,
    magnitude,
    result_range,
    stored_range,
    within,
)
from tensorwright._onnx import marks
from tensorwright._onnx.editing import Editor
from tensorwright._onnx.nodes import (
    attribute,
    constant,
    describe,
    dims,
    is_constant,
    is_heavy,
    operand,
)
from tensorwright._onnx.operators import words
from tensorwright._onnx.types import FLOATS, INTEGERS, T

_FLOAT_EXACT = (-(2**24) + 1, 2**24 - 1)
_THROUGH_FLOAT = words("Div Mod ReduceMax ReduceMin Relu Sign Pad")
_ACCUMULATING = words("ReduceSum ReduceL1 ReduceSumSquare ReduceProd CumSum MatMul")
_SAME_ELEMENTS = words("Identity Reshape Flatten Transpose Squeeze Unsqueeze")
_STAYS_FINITE = _SAME_ELEMENTS | words("""Tile Expand Slice Split Concat Where Gather GatherElements
    GatherND Neg Abs Min Max Relu Floor Ceil Round Sign Sigmoid Tanh Erf Sin Cos Softmax ReduceMax
    ReduceMin MaxPool""")
_STAYS_FILLED = (_STAYS_FINITE - words("Slice Split Tile Expand GatherND")) | words("""Cast Add Sub
    Mul Div Pow Sqrt Exp Log Clip LeakyRelu PRelu Gelu Elu MatMul Gemm Conv ConvTranspose Shape
    AveragePool GlobalAveragePool ReduceMean ReduceSum BatchNormalization InstanceNormalization
    LayerNormalization LSTM GRU RNN""")
_DIES_IF_EMPTY = words("LSTM GRU RNN InstanceNormalization")
_WRONG_IF_EMPTY = words("ReduceMax ReduceMin Flatten")
_OVERFLOWS_EARLY = {"Exp": (88.0, 89.0), "Gelu": (1e38, np.inf)}


class Guards:
    """Adds to `model` the assertions that it needs, and lists the tests for its inputs."""

    def __init__(self, model: ir.Model, *, watch_loaded: bool) -> None:
        graph = model.graph
        self.inputs = {value: InputGuard(value.name or "") for value in graph.inputs}
        self.assertions = Assertions()
        self._ranges: dict[ir.Value, Range] = {}
        self._finite: set[ir.Value] = set()
        # Testing every activation of a network would cost more than OpenVINO gains.
        self._trusts_loaded = not watch_loaded and any(map(is_heavy, graph))
        self._traced = model.producer_name == marks.PRODUCER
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
        is_integer_product = name == "MatMul" and node.outputs[0].dtype in INTEGERS
        if name in _DIES_IF_EMPTY | _WRONG_IF_EMPTY or is_integer_product:
            for position in range(3 if name in _DIES_IF_EMPTY else 1):
                self._require_filled(op, position, stop=name in _DIES_IF_EMPTY)
        if name.startswith("Reduce") and (axes := operand(node, 1)) and not is_constant(axes):
            rank = len(dims(operands[0]) or ())
            self._require(op, axes, (-rank, rank - 1), f"{describe(node)} has {rank} axes")
        if special := _SPECIAL.get(name):
            special(self, op)

    def _range(self, value: ir.Value) -> Range:
        if value not in self._ranges:
            stored = constant(value)
            self._ranges[value] = (
                held_range(value.dtype) if stored is None else stored_range(stored)
            )
        return self._ranges[value]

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
            self.assertions.watch(op, value, wanted, message)
        self._ranges[value] = narrowed

    def _integer_result(self, op: Editor, output: ir.Value) -> Range:
        """The output's range, once it is sure to be one that OpenVINO holds exactly."""
        node, held = op.node, held_range(output.dtype)
        operands = [value for value in node.inputs if value is not None]
        overflow = f"{describe(node)} gives an integer too large for it to compute exactly"
        if node.op_type == "Cast" and operands[0].dtype in INTEGERS:
            self._require(op, operands[0], held, f"it does not wrap in {describe(node)}")
            return self._range(operands[0])
        # Overflow is found by computing again in float32, which is coarse near 2**31.
        safe = (max(held[0], -(2**30)), min(held[1], 2**30))
        if node.op_type == "Cast" and operands[0].dtype in FLOATS:
            self.assertions.report(op, _outside(op, op.cast(operands[0], T.FLOAT), safe), overflow)
            return safe
        exact = result_range(output, self._range)
        if node.op_type in _ACCUMULATING:
            limit = min(held[1], _FLOAT_EXACT[1])
            if magnitude(exact) <= limit:
                return exact
            data = operands if node.op_type == "MatMul" else operands[:1]
            bound = op.again(*(op("Abs", op.cast(value, T.FLOAT)) for value in data))[0]
            self.assertions.report(op, _outside(op, bound, (0, limit)), overflow)
            return max(exact[0], held[0], -limit), min(exact[1], limit)
        if not within(exact, held) and node.op_type in _OVERFLOWING and held[1] == INT32_MAX:
            exact = self._watch_sizes(op, exact, overflow)
        if within(exact, held) or node.op_type not in _OVERFLOWING:
            return max(exact[0], held[0]), min(exact[1], held[1])
        estimate = op.again(*(op.cast(value, T.FLOAT) for value in operands))[0]
        self.assertions.report(op, _outside(op, estimate, safe), overflow)
        slack = 2**10 if held[1] == INT32_MAX else 0
        return max(exact[0], held[0], safe[0] - slack), min(exact[1], safe[1] + slack)

    def _watch_sizes(self, op: Editor, exact: Range, overflow: str) -> Range:
        """Narrow arithmetic on a few numbers by watching them, which is cheaper than estimates."""
        output, operands = op.node.outputs[0], [v for v in op.node.inputs if v is not None]
        if op.node.op_type == "Mul" and all(small_size(value) == 1 for value in operands):
            limits = max(exact[0], -(2**29)), min(exact[1], 2**29)
            self.assertions.watch_product(op, operands, limits, overflow)
            return limits
        wide = {v: _FLOAT_EXACT for v in operands if not within(self._range(v), _FLOAT_EXACT)}
        narrowed = result_range(output, lambda value: wide.get(value) or self._range(value))
        few = all(small_size(value) and not is_constant(value) for value in wide)
        if not (few and within(narrowed, held_range(output.dtype))):
            return exact
        for value in wide:
            self._require(op, value, _FLOAT_EXACT, f"{describe(op.node)} could overflow")
        return result_range(output, self._range)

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
                self.assertions.report(
                    op, broken, f"{value.name!r} holds NaN or an infinity, and {why}"
                )

    def _trusts(self, node: ir.Node) -> bool:
        loaded = not self._traced or marks.LOADED in node.metadata_props
        return loaded and self._trusts_loaded

    def _require_filled(self, op: Editor, position: int, *, stop: bool) -> None:
        wanted, why = op.node.inputs[position], f"it mishandles that in {describe(op.node)}"
        assert wanted is not None
        pending, seen = [wanted], {wanted}
        while pending:
            value = pending.pop()
            node, sizes = value.producer(), dims(value)
            if is_constant(value) or (sizes is not None and all(sizes)):
                continue
            if value in self.inputs:
                self.inputs[value].filled = why
            elif node is not None and node.op_type in _STAYS_FILLED:
                fresh = {v for v in node.inputs if v is not None} - seen
                seen |= fresh
                pending += fresh
            else:
                break
        else:
            return
        empty = op("Equal", op("Shape", wanted), op.constant(0))
        message = f"{wanted.name!r} is empty, and {why}"
        if stop:  # The node reads a full slice whose start is the check, so the check runs first.
            start = self.assertions.stop(op, empty, message)
            whole = op("Slice", wanted, start, op.constant([INT32_MAX]), op.constant([0]))
            op.node.replace_input_with(position, whole)
        else:
            self.assertions.report(op, empty, message)

    def _replace_broken(
        self, op: Editor, broken: ir.Value, stand_in: ir.Value, message: str
    ) -> None:
        """Report the broken elements of the second input, and keep them from the node."""
        value = op.node.inputs[1]
        assert value is not None
        self.assertions.report(op, broken, message)
        op.node.replace_input_with(1, op("Where", broken, stand_in, value))

    def _divisor(self, op: Editor) -> None:
        divisor = op.node.inputs[1]
        if divisor is None or divisor.dtype not in INTEGERS:
            return
        stored, (low, high) = constant(divisor), self._range(divisor)
        if not (low > 0 or high < 0 or (stored is not None and stored.all())):
            zero = op("Equal", divisor, op.constant(0, divisor.dtype))
            message = f"{describe(op.node)} divides an integer by zero"
            self._replace_broken(op, zero, op.constant(1, divisor.dtype), message)

    def _indices(self, op: Editor) -> None:
        node, (data, indices) = op.node, op.node.inputs
        assert data is not None and indices is not None
        axis, shape, source = attribute(node, "axis", 0), dims(data), data.producer()
        size = shape[axis] if shape and -len(shape) <= axis < len(shape) else None
        if size is None and is_constant(indices) and source and source.op_type == "Shape":
            return  # No input can change a rank.
        if size is not None and is_constant(indices):
            if within(self._range(indices), (-size, size - 1)):
                return
        elif size is not None and self._fed(indices):
            why = f"{describe(node)} has only {size} entries to gather from"
            self._require(op, indices, (-size, size - 1), why)
            return
        length = op("Gather", op("Shape", data), op.constant([axis]))
        length.type, length.shape = ir.TensorType(T.INT64), ir.Shape([1])
        message = f"{describe(node)} has an index out of range"
        if is_constant(indices) and data.dtype in FLOATS:  # A bad index only gives zeros.
            low, high = self._range(indices)
            self.assertions.watch(op, length, (max(-low, high + 1), INT32_MAX), message)
            return
        length = op("Squeeze", length)
        wide = op.cast(indices, T.INT64)
        broken = op("Or", op("Less", wide, op("Neg", length)), op("Not", op("Less", wide, length)))
        self._replace_broken(op, broken, op.constant(0, indices.dtype), message)
        if size is None and data.dtype not in FLOATS:  # Even index 0 would be read unchecked.
            self._require_filled(op, 0, stop=True)

    def _pads(self, op: Editor) -> None:
        pads = operand(op.node, 1)
        if pads is not None and self._range(pads)[0] < 0:
            message = f"{describe(op.node)} has a negative pad, which can kill the process"
            self.assertions.watch(op, pads, (0, INT32_MAX), message)
            op.node.replace_input_with(1, op("Max", pads, op.constant(0)))

    def _direction(self, op: Editor) -> None:
        start, limit, step = op.node.inputs
        assert start is not None and limit is not None and step is not None
        whole = step.dtype in INTEGERS
        if whole and self._range(step)[0] > 0 and self._range(start)[1] <= self._range(limit)[0]:
            return
        zero = op.constant(0, step.dtype)
        up = op("And", op("Greater", step, zero), op("Not", op("Greater", start, limit)))
        down = op("And", op("Less", step, zero), op("Not", op("Less", start, limit)))
        message = f"{describe(op.node)} steps away from its limit, and it ignores the step's sign"
        # Unchecked, it could allocate more than memory holds.
        self._replace_broken(op, op("Not", op("Or", up, down)), start, message)

    def _extreme(self, op: Editor) -> None:
        """It reduces a row of infinities to a finite number, and networks mask rows with them."""
        dtype = op.node.outputs[0].dtype
        if dtype in FLOATS and self._trusts(op.node):
            largest = op.constant(dtype.max, dtype)
            broken = op("Not", op("Less", op("Abs", op.again()[0]), largest))
            self.assertions.report(
                op, broken, f"it turns an infinity finite in {describe(op.node)}"
            )

    def _early_overflow(self, op: Editor) -> None:
        x = op.node.inputs[0]
        if (
            x is None
            or x.dtype == T.FLOAT16
            or (op.node.op_type != "Exp" and self._trusts(op.node))
        ):
            return
        start, stop = (op.constant(end, x.dtype) for end in _OVERFLOWS_EARLY[op.node.op_type])
        broken = op("And", op("Less", start, x), op("Less", x, stop))
        self.assertions.report(op, broken, f"it overflows too early in {describe(op.node)}")


_OVERFLOWING = words("Add Sub Mul Neg Abs Sum Div")
_SPECIAL = {
    "Div": Guards._divisor,
    "Mod": Guards._divisor,
    "Gather": Guards._indices,
    "Pad": Guards._pads,
    "Range": Guards._direction,
    "ReduceMax": Guards._extreme,
    "ReduceMin": Guards._extreme,
    "Exp": Guards._early_overflow,
    "Gelu": Guards._early_overflow,
}


def _outside(op: Editor, value: ir.Value, wanted: Range) -> ir.Value:
    """Where a float32 `value` is NaN, or truncates to an integer that is out of range."""
    below, above = op.constant(wanted[0] - 1, T.FLOAT), op.constant(wanted[1] + 1, T.FLOAT)
    return op("Not", op("And", op("Less", below, value), op("Less", value, above)))


def _stays_finite(node: ir.Node) -> bool:
    floats = [value for value in node.inputs if value is not None and value.dtype in FLOATS]
    widens = node.op_type == "Cast" and node.outputs[0].dtype == T.FLOAT
    stored = (content for value in floats if (content := constant(value)) is not None)
    keeps = widens or node.op_type in _STAYS_FINITE
    return keeps and all(np.isfinite(content).all() for content in stored)
