"""Lookup tables that a file stores as integers. Only the entries that are looked up are widened."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from tensorwright._base.mapping import release
from tensorwright._compiler.graph import building
from tensorwright._compiler.graph.building import apply, converted, number, reshaped
from tensorwright._compiler.graph.nodes import Constant, Gather, Node, Number, resized
from tensorwright._compiler.graph.operation import Operation
from tensorwright._compiler.llvm.types import FLOAT32, INT8, INT32, INTEGERS, UINT8
from tensorwright._onnx.nodes import attribute
from tensorwright._onnx.quantization import dequantizer_of

_NIBBLES = ("int4", "uint4")


def integer_lookup(
    call: Operation, source: ir.Node, plain: Node, node_of: Callable[[ir.Value], Node]
) -> Node:
    """What takes the place of `plain`, a translated lookup, if that would widen the table."""
    if not (isinstance(plain, Gather) and plain.sources == (None, -1)):
        return plain
    table, ids = plain.operands
    if len(table.shape) != 2 or ids.dim(-1) != 1:
        return plain
    if source.op_type == "GatherBlockQuantized":
        stored = call.op._inputs[0]._op._inputs[:1]  # The rule casts 4-bit integers to int8.
        if isinstance(table, Constant) and stored and stored[0].dtype.numpy.name in _NIBBLES:
            return converted(_entries(plain, call.node_of(stored[0])), INT8)
    if source.op_type != "Gather" or not (dequantizer := dequantizer_of(source, 0)):
        return plain
    values, *parameters = operands = [node_of(x) for x in dequantizer.inputs if x]
    is_integer = values.dtype in INTEGERS or values.dtype.name in _NIBBLES
    if not (is_integer and all(isinstance(x, Constant | Number) for x in operands)):
        return plain
    axis, block = attribute(dequantizer, "axis", 1) % 2, attribute(dequantizer, "block_size", 0)
    scales, *zeros = (_spread(plain, x, axis, block) for x in parameters)
    steps = converted(_entries(plain, values), INT32)
    steps = apply("Subtract", steps, converted(zeros[0], INT32)) if zeros else steps
    floats = apply("Multiply", converted(steps, FLOAT32), converted(scales, FLOAT32))
    return converted(floats, plain.dtype)


def _spread(lookup: Gather, parameter: Node, axis: int, block: int) -> Node:
    """The scales or the zero points of the values that are looked up."""
    (entries, width), ids = building.fixed_shape(lookup.operands[0].shape), lookup.operands[1]
    if parameter.dtype.name in _NIBBLES:
        array = building.array_of(parameter).astype(INT8)
        parameter = building.array_constant(array)
    if not parameter.shape or (axis == 1 and not block):
        return parameter
    columns: Node = number(0, ids.dtype)
    if axis == 1:
        columns = building.array_constant(np.arange(width) // block)
    elif block:
        columns, ids = building.array_constant(np.arange(width)), building.from_start(ids, entries)
        ids = apply("FloorDivide", ids, number(block, ids.dtype))
    count = -(-width // block) if axis == 1 else width if block else 1
    matrix = reshaped(parameter, (math.prod(building.fixed_shape(parameter.shape)) // count, count))
    shape = building.broadcast_shape(ids.shape, columns.shape)
    return Gather((matrix, ids, columns), shape, parameter.dtype, (None, None))


def _entries(lookup: Gather, table: Node) -> Node:
    """The same lookup in a table of integers. Those of 4 bits are held two to a byte."""
    ids = lookup.operands[1]
    if table.dtype.name not in _NIBBLES:
        return replace(lookup, operands=(table, ids), dtype=table.dtype)
    entries, width = building.fixed_shape(table.shape)
    half, dtype = -(-width // 2), INT8 if table.dtype.name == "int4" else UINT8

    def read() -> NDArray[Any]:
        """The low halves of an entry's bytes hold its first values, and the high ones the rest."""
        values = (stored := building.array_of(table)).view(UINT8)
        packed = values[:, :half] & 15
        packed[:, : width - half] |= values[:, half:] << 4
        release(stored)
        return packed.view(dtype)

    pairs = building.constant((entries, half), dtype, read, building.content_key("pairs", table))
    found = Gather((pairs, ids), resized(lookup.shape, -1, half), dtype, lookup.sources)
    four = number(4, dtype)
    halves = [apply("ShiftRight", x, four) for x in (apply("ShiftLeft", found, four), found)]
    return building.sliced(building.joined(halves, -1), -1, 0, width)
