"""Single operators: ONNX's node cases, and each element-wise function inside a network."""

from inspect import signature

import numpy as np
import pytest

import tensorwright as tw
from tensorwright._compiler.geometry import Unfit
from tensorwright._compiler.graph.functions import FUNCTIONS
from tensorwright._compiler.graph.translation import Translation
from tensorwright._convert.importing import import_model
from tensorwright._graph.output import apply
from tensorwright._primitives import elementwise
from tests.compiler.support import compiled
from tests.convert.test_node_cases import variant
from tests.support import refusals
from tests.support.conformance import PASS, REFUSED, WRONG, Outcome, cases, compare
from tests.support.importing import interpreted


def outcome(model, feeds, expected, rtol):
    if Translation(import_model(model._ir)).refusals:
        return Outcome(REFUSED)
    try:
        results = compiled(model)(feeds).values()
    except Unfit:
        return Outcome("guarded")
    found = (compare(x, np.asarray(y), rtol, 1e-5) for x, y in zip(results, expected, strict=True))
    return next((x for x in found if x.verdict == WRONG), Outcome(PASS))


@pytest.mark.slow
def test_with_every_size_open_node_cases_are_right_or_their_refusal_is_on_record():
    """`test_conformance.py` runs them at their own sizes."""
    outcomes = {
        name: outcome(*found, max(case.rtol, 1e-4))
        for name, case in cases().items()
        if "expanded" not in name and (found := variant(case, open_sizes=True))
    }
    assert {name: x for name, x in outcomes.items() if x.verdict == WRONG} == {}
    refusals.check("compiler-open-sizes", outcomes)


def applied(primitive, operands):
    """The primitive on as many operands as it takes, of the first type that it accepts."""
    function = primitive._numpy
    count = getattr(function, "nin", None) or {"Clip": 3}.get(primitive.name)
    count = count or sum(x.default is x.empty for x in signature(function).parameters.values())
    same_type = next(x for x in operands if x[0].dtype in primitive._accepts.members)
    return apply(primitive, *same_type[:count]).cast(tw.Float32)


@pytest.mark.parametrize("before_a_product", [False, True])
def test_each_elementwise_function_compiles_alone_and_in_a_network(before_a_product):
    random = np.random.default_rng(0)
    feeds = {name: random.uniform(1, 5, (3, 20)).astype("float32") for name in "xyz"}
    with tw.Graph():
        floats = [tw.placeholder(tw.Float32, ["rows", 20], name) for name in feeds]
        operands = floats, [x.cast(tw.Int32) for x in floats], [x > 3 for x in floats]
        results = {
            x.name: applied(x, operands)
            for x in vars(elementwise).values()
            if isinstance(x, elementwise.Elementwise) and x.name in FUNCTIONS
        }
        if before_a_product:
            results = {name: x @ np.eye(20, dtype="float32") for name, x in results.items()}
        model = tw.Model.from_outputs(results)
    assert len(results) > 50
    found = compiled(model)(feeds)
    for name, wanted in interpreted(model, feeds).items():
        np.testing.assert_allclose(found[name], wanted, 1e-5, 1e-6, err_msg=name)


def test_a_network_keeps_a_small_sigmoid_and_every_nan():
    x = tw.placeholder(tw.Float32, ["rows", 2], "x")
    h = x @ np.eye(2, dtype="float32")
    functions = (tw.nn.sigmoid, tw.nn.relu, tw.nn.gelu, tw.tanh, tw.sign, tw.nn.softmax)
    outputs = {function.__name__: function(h) for function in functions}
    outputs |= {"max": tw.max(h, axis=1), "clip": tw.clip(h, 0, 1), "silu": h * tw.nn.sigmoid(h)}
    found = compiled(tw.Model.from_outputs(outputs))({"x": np.float32([[-30, -80], [np.nan, 0]])})
    np.testing.assert_allclose(found["sigmoid"][0], np.exp([-30, -80]), 1e-6)
    assert [name for name, y in found.items() if not np.isnan(y[1]).all()] == []


@pytest.mark.parametrize("axis", [0, 1, 2])
@pytest.mark.parametrize("name", ["argmax", "argmin"])
def test_the_first_extreme_or_nan_is_found(name, axis):
    data = np.random.default_rng(0).integers(-2, 3, (5, 19, 3)).astype("f4")
    data[1, 7:9, 1], data[2] = np.nan, -np.inf
    x = tw.placeholder(tw.Float32, ["n", "m", 3], "x")
    found = compiled(tw.Model.from_outputs({"y": getattr(tw, name)(x, axis=axis)}))({"x": data})
    np.testing.assert_array_equal(found["y"], getattr(np, name)(data, axis))
