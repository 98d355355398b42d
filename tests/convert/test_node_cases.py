"""ONNX's node cases, through the importer and the interpreter."""

from collections import defaultdict
from pathlib import Path

import numpy as np
import onnx
import pytest

import tensorwright as tw
from tensorwright._convert.importing import import_model
from tensorwright._graph.interpreter import interpret
from tensorwright._primitives import sizes
from tests.support.conformance import WRONG, _plain, cases, compare

RECORD = Path(__file__).with_name("operators.txt")


def variant(case, *, open_sizes):
    """The case with its small integer operands stored, as exporters write them."""
    model, ((inputs, expected), *_) = onnx.ModelProto(), case.data_sets
    model.CopyFrom(case.model)
    feeds = {}
    for value, array in zip(list(model.graph.input), map(_plain, inputs), strict=False):
        if not isinstance(array, np.ndarray) or array.dtype.hasobject:
            return None
        if feeds and array.ndim < 2 and array.dtype.kind == "i":
            model.graph.input.remove(value)
            model.graph.initializer.append(onnx.numpy_helper.from_array(array, value.name))
            continue
        for axis, dim in enumerate(value.type.tensor_type.shape.dim if open_sizes else ()):
            dim.dim_param = f"{value.name}_{axis}"
        feeds[value.name] = array
    return tw.load(model), feeds, list(map(_plain, expected))


def check(case, *, open_sizes, may_assume):
    """Whether the case was imported whole. If it was, its values and sizes must be right."""
    if (found := variant(case, open_sizes=open_sizes)) is None:
        return False
    model, feeds, expected = found
    graph = import_model(model._ir, may_assume=may_assume)
    bindings = graph.bind((name, array.shape) for name, array in feeds.items())
    if unmet := graph.first_unmet(bindings):
        assert not unmet.necessary, unmet.message
        return False
    for output, wanted in zip(graph.outputs.values(), expected, strict=True):
        if isinstance(wanted, np.ndarray) and output._spec.dims is not None:
            for dim, size in zip(output._spec.dims, wanted.shape, strict=True):
                assert sizes.symbols(dim) - bindings.keys() or sizes.evaluate(dim, bindings) == size
    if graph.opaque_ops() or not all(isinstance(wanted, np.ndarray) for wanted in expected):
        return False
    given = {graph.inputs[name]: array for name, array in feeds.items()}
    for got, wanted in zip(interpret(list(graph.outputs.values()), given), expected, strict=True):
        if wanted.dtype.hasobject:
            wanted = tw.tensor(wanted)._array
        outcome = compare(got, wanted, case.rtol, case.atol)
        assert outcome.verdict != WRONG, outcome.detail
    return True


@pytest.mark.slow
@pytest.mark.parametrize("open_sizes", [False, True])
@pytest.mark.parametrize("may_assume", [False, True])
def test_imported_cases_are_right_and_cover_the_recorded_operators(open_sizes, may_assume):
    failures, counts = {}, defaultdict(lambda: [0, 0])
    for name, case in cases().items():
        try:
            is_covered = check(case, open_sizes=open_sizes, may_assume=may_assume)
        except (AssertionError, tw.Error, ValueError) as error:
            failures[name] = str(error)[:200]
            continue
        if len(case.model.graph.node) == 1:
            counts[case.model.graph.node[0].op_type][0] += is_covered
            counts[case.model.graph.node[0].op_type][1] += 1
    assert failures == {}
    if not open_sizes and may_assume:
        found = [f"{op} {done}/{total}" for op, (done, total) in sorted(counts.items())]
        assert found == RECORD.read_text().splitlines(), "\n".join(found)
