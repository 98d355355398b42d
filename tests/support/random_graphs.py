"""Seeded graphs of exactly defined operators, with edge values, and what NumPy makes of them."""

import logging
import pkgutil
from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

import tensorwright as tw
from tests.support import numpy_ops as ops

# 16-bit floats are left out: an engine may keep such intermediates wider.
_TYPES = [dtype for dtype in ops.BOOL + ops.NUMBERS if dtype not in ops.HALVES]
_COMMON = [np.dtype(name) for name in ("float32", "float32", "int64", "int32")]
_OPS = [
    op
    for op in ops.ELEMENTWISE + ops.ALONG_ROWS
    if op.exact and op.attributes.get("to") not in map(ops.code, ops.HALVES)
]
# What optimisers fuse, reorder or drop is drawn more often.
_WEIGHTS = np.array([{"Add": 6, "Sub": 4, "Mul": 6, "Div": 5}.get(op.op_type, 1) for op in _OPS])
_SUMS = ("ReduceSum", "ReduceProd", "CumSum")
_EITHER_ZERO = ("Min", "Max", "Relu", "Sign", "Mod", "ReduceMax", "ReduceMin")


class Case(NamedTuple):
    model: onnx.ModelProto
    inputs: dict
    outputs: dict


def random_case(seed):
    """A graph of up to a dozen nodes. Most are chains, on values that pass OpenVINO's guards."""
    random = np.random.default_rng(seed)
    rows, columns = int(random.choice([1, 3, 19])), int(random.choice([1, 2, 5, 17]))
    limit = float(random.choice([50, 50, 5e4, 2e9, np.inf]))
    opset = int(random.choice([21, 21, ops.OPSET]))
    values, nodes, fed, stored, unsigned_zero = {}, [], [], [], set()

    def leaf(dtype, kind):
        pool = ops.edge_values(dtype)
        if limit < np.inf:
            size = np.abs(pool.astype(np.float64))
            pool = pool[(size <= limit) & ((size > 1e-9) | (size == 0))]
        shapes = [(rows, columns)] if kind is fed else [(), (), (columns,), (1, 1)]
        name = f"{'x' if kind is fed else 'c'}{len(values)}"
        values[name] = np.asarray(random.choice(pool, shapes[random.integers(len(shapes))]))
        kind.append(name)
        return name

    def other(dtype):
        earlier = [n for n in values if values[n].dtype == dtype and n not in stored]
        earlier = [n for n in earlier if values[n].shape[1] in (1, columns)]
        draw = random.random()
        if earlier and draw < 0.35:
            return earlier[random.integers(len(earlier))]
        return leaf(dtype, fed if draw < 0.55 else stored)

    pool = _COMMON if random.random() < 0.6 else _TYPES
    last, length = leaf(pool[random.integers(len(pool))], fed), random.integers(2, 13)
    for _ in range(200):
        op, dtype = _OPS[random.choice(len(_OPS), p=_WEIGHTS / _WEIGHTS.sum())], values[last].dtype
        if len(nodes) == length or not _suits(op, dtype, opset):
            continue
        if op.op_type == "Gather" and columns != 2:
            continue
        names = [last, *([other(dtype)] if op.arity > 1 else [])][:: random.choice([1, 1, -1])]
        names = [other(ops.BOOL[0]), *names] if op.arity == 3 else names
        operands = [values[name] for name in names]
        divides = op.op_type in ("Div", "Reciprocal") and names[-1] in unsigned_zero
        with np.errstate(all="ignore"):
            if not np.all(op.defined(*operands)) or (divides and not operands[-1].all()):
                continue
        last = f"v{len(values)}"
        values[last] = op(*operands)
        if op.op_type in _EITHER_ZERO or not unsigned_zero.isdisjoint(names):
            unsigned_zero.add(last)
        for content in op.constants:
            names.append(f"c{len(values)}")
            values[names[-1]] = np.array(content)
            stored.append(names[-1])
        nodes.append(helper.make_node(op.op_type, names, [last], **op.attributes))

    dynamic = random.random() < 0.5
    used = {name for node in nodes for name in node.input}
    results = dict.fromkeys([last, nodes[random.integers(len(nodes))].output[0]][: 1 + seed % 2])

    def declare(name):
        shape = ["rows" if dynamic else rows, values[name].shape[1]]
        return helper.make_tensor_value_info(name, ops.code(values[name].dtype), shape)

    inputs = [name for name in fed if name in used]
    constants = [numpy_helper.from_array(values[name], name) for name in stored if name in used]
    graph = helper.make_graph(
        nodes, f"seed{seed}", list(map(declare, inputs)), list(map(declare, results)), constants
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)])
    return Case(model, {n: values[n] for n in inputs}, {n: values[n] for n in results})


def _suits(op, dtype, opset):
    if op.op_type in _SUMS and dtype in ops.FLOATS:
        return False  # The order of a sum is the engine's to choose.
    if op.op_type == "Mod" and dtype in ops.FLOATS and not op.attributes and opset < ops.OPSET:
        return False
    return op.takes(dtype, opset)


def run_seed(make_session, seed):
    """Returns `("exact" | "guarded" | "refused" | "wrong", detail)`."""
    logging.getLogger("tensorwright").setLevel(logging.ERROR)
    model, inputs, outputs = random_case(seed)
    try:
        with pkgutil.resolve_name(make_session)(model) as session:
            results = session.run(inputs)
    except tw.ModelError as error:
        return "refused", str(error)
    except tw.RunError as error:
        return "guarded", str(error)
    for name, wanted in outputs.items():
        got = results[name].numpy()
        if (bad := ops.mismatch(got, wanted, exact=True)).any():
            found = f"{name} is {got[bad][:3].tolist()}, not {wanted[bad][:3].tolist()}"
            return "wrong", f"{found}, in {onnx.printer.to_text(model.graph)}"
    return "exact", ""
