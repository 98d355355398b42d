"""One-node models of each operator on each type, run on every pair of edge values."""

import itertools
import logging
import pkgutil

import numpy as np
from onnx import helper, numpy_helper

import tensorwright as tw
from tests.support import numpy_ops as ops

_MATMUL = ops.Op("MatMul", 1, lambda x: (x @ np.ones((2, 1), x.dtype)).astype(x.dtype))
_BITCAST = ops.Op("BitCast", 1, lambda x: x.view(f"i{x.itemsize}"))
OPS = {str(op): op for op in (*ops.ELEMENTWISE, *ops.SMOOTH, *ops.ALONG_ROWS, _MATMUL, _BITCAST)}
_BY_ROW = [*ops.ALONG_ROWS, _MATMUL]
_TYPES = {dtype.name: dtype for dtype in ops.BOOL + ops.NUMBERS}
_VECTOR_AND_TAIL = 19


def cells():
    """The names of each operator and type that the standard allows together."""
    return [
        (name, dtype.name)
        for (name, op), dtype in itertools.product(OPS.items(), _TYPES.values())
        if op.takes(dtype)
    ]


def run_cell(make_session, name, type_name):
    """Returns `("exact" | "guarded" | "refused" | "wrong", detail)`."""
    logging.getLogger("tensorwright").setLevel(logging.ERROR)
    op, dtype = OPS[name], _TYPES[type_name]
    operands = _operands(op, dtype)
    wanted = op(*operands)
    try:
        session = pkgutil.resolve_name(make_session)(_model(op, operands, wanted))
    except tw.ModelError as error:
        return "refused", str(error)

    def wrong(rows):
        got = session.run(tuple(operand[rows] for operand in operands))["y"].numpy()
        bad = np.flatnonzero(ops.mismatch(got, wanted[rows], exact=op.exact).any(1))
        return {
            f"{[x[rows][i].tolist() for x in operands]} gave {got[i]}, not {wanted[rows][i]}"
            for i in bad
        }

    with session:
        try:
            verdict, found = "exact", wrong(slice(None))
        except tw.RunError:
            verdict, found = "guarded", set()
            for row in range(
                len(wanted)
            ):  # A guard must stop only what it has to, and all of that.
                try:
                    found |= wrong([row] * _VECTOR_AND_TAIL)
                except tw.RunError:
                    continue
    return ("wrong", f"{len(found)}: " + "; ".join(sorted(found)[:4])) if found else (verdict, "")


def _operands(op, dtype):
    values = ops.edge_values(dtype)
    pairs = np.stack([np.repeat(values, len(values)), np.tile(values, len(values))], 1)
    if op in _BY_ROW:
        return [pairs]
    operands = [values[:, None]] if op.arity == 1 else [pairs[:, :1], pairs[:, 1:]]
    with np.errstate(all="ignore"):
        kept = np.broadcast_to(op.defined(*operands), operands[0].shape)[:, 0]
    operands = [operand[kept] for operand in operands]
    return [np.arange(kept.sum())[:, None] % 3 == 0, *operands] if op.arity == 3 else operands


def _model(op, operands, wanted):
    def declare(name, array):
        return helper.make_tensor_value_info(name, ops.code(array.dtype), ["n", array.shape[1]])

    stored = [np.ones((2, 1), wanted.dtype)] if op is _MATMUL else map(np.array, op.constants)
    constants = [numpy_helper.from_array(array, f"c{n}") for n, array in enumerate(stored)]
    inputs = [declare(f"x{n}", operand) for n, operand in enumerate(operands)]
    attributes = {"to": ops.code(wanted.dtype)} if op is _BITCAST else op.attributes
    node = helper.make_node(op.op_type, [v.name for v in inputs + constants], ["y"], **attributes)
    graph = helper.make_graph([node], "cell", inputs, [declare("y", wanted)], constants)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", ops.OPSET)])
