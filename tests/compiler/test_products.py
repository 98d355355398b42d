"""Products that read or compute less than the graph says, with the same bits."""

import ml_dtypes
import numpy as np
import pytest

import tensorwright as tw
from tensorwright._compiler import network
from tensorwright._compiler.graph import nodes
from tensorwright._compiler.graph.traversal import ordered
from tensorwright._compiler.kernels.formats import Format, choose_format
from tensorwright._compiler.passes.looked_up_columns import bound_looked_up_columns
from tests.compiler.support import PROCESSORS, RUNNABLE, assert_right, compiled, network_of
from tests.compiler.test_precision import dense
from tests.support.models import parse

OLDER = [pytest.param(name, marks=pytest.mark.slow) for name in RUNNABLE]


def floats(*shape):
    return np.random.default_rng(0).standard_normal(shape, "float32")


def nodes_of(model, kind):
    return [x for x in ordered(network_of(model).roots.values()) if isinstance(x, kind)]


def half_of(weights, processor="avx2"):
    [layer] = nodes_of(dense(weights), nodes.Dense)
    return choose_format("float32", PROCESSORS[processor], layer).held


@pytest.mark.parametrize("processor", [None, *OLDER])
@pytest.mark.parametrize("half", [np.float16, ml_dtypes.bfloat16])
def test_weights_held_in_16_bits_give_the_same_bits(half, processor):
    weights = (floats(421, 70) * np.logspace(-8, 3, 70)).astype(half)
    assert half_of(weights) == half
    model = dense(weights)
    narrow = compiled(model, processor)
    wide = compiled(model, processor, format_of=lambda _: Format("float32", 421))
    for rows in (1, 5, 6, 7, 23, 150):
        feeds = {"x": floats(rows, 421)}
        np.testing.assert_array_equal(narrow(feeds)["y"], wide(feeds)["y"])
    assert_right(narrow, model, feeds)


@pytest.mark.parametrize("odd", [1 + 2.0**-11, 2.0**16, 3 * 2.0**-25, np.inf, np.nan])
def test_one_weight_that_16_bits_would_change_keeps_the_layer_wide(odd):
    weights = floats(300, 300).astype(np.float16).astype(np.float32)
    weights[0, :2] = 65504, 2.0**-24
    assert half_of(weights) == np.float16
    assert half_of(weights, "sse") is None
    weights[-1, -1] = odd
    assert half_of(weights) is None


def test_a_table_is_read_from_the_16_bit_layer_that_is_tied_to_it():
    table = floats(8200, 128).astype(np.float16).astype(np.float32)
    with tw.Graph():
        ids, stored = tw.placeholder(tw.Int64, ["n", "t"], "ids"), tw.constant(table)
        x = tw.take(stored, ids, axis=0)
        model = tw.Model.from_outputs({"x": x, "y": x @ tw.matrix_transpose(stored)})
    feeds, run = {"ids": np.array([[0, 63, 64, 8199, -1]])}, compiled(model)
    np.testing.assert_array_equal(run(feeds)["x"], table[feeds["ids"]])
    assert_right(run, model, feeds)


def looked_up(also=""):
    return parse(f"""
        (float[n, 2, t, 8] a, float[n, 2, 8, 300] b, int64[n, 2, t, k] at)
        => (float[n, 2, t, k] y{also}) {{
            product = MatMul(a, b)
            y = GatherElements <axis = -1> (product, at)
        }}""")


def test_only_the_columns_that_are_looked_up_are_computed(monkeypatch):
    model = looked_up()
    assert [len(x.operands) for x in nodes_of(model, nodes.MatMul)] == [4]
    bounded = compiled(model)
    passes = tuple(x for x in network._NETWORK_PASSES if x is not bound_looked_up_columns)
    monkeypatch.setattr(network, "_NETWORK_PASSES", passes)
    plain, random, lines = compiled(model), np.random.default_rng(0), (3, 2, 200, 1)
    band = np.arange(200)[:, None] + np.arange(70) + np.zeros(lines, int)
    scattered = [random.integers(-300, 298, lines) + np.arange(k) for k in (0, 1, 3)]
    for at in (band, band - 130, *scattered, np.full(lines, 63), np.full(lines, 64)):
        # New values each time, so that a column left from the call before would show.
        feeds = {"a": random.random((3, 2, 200, 8), "f"), "b": floats(3, 2, 8, 300), "at": at}
        np.testing.assert_array_equal(bounded(feeds)["y"], plain(feeds)["y"])
        assert_right(bounded, model, feeds)
    with pytest.raises(tw.Error, match="out of range"):
        bounded(feeds | {"at": np.full(lines, 300)})


def test_a_product_that_is_read_in_another_way_is_computed_whole():
    model = looked_up(also=", float[n, 2, t, 300] product")
    assert [len(x.operands) for x in nodes_of(model, nodes.MatMul)] == [2]
