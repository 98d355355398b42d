"""What each pass recognises, and the near misses that it must leave as they are."""

import math

import numpy as np
import pytest

import tensorwright as tw
from tensorwright._compiler.graph import nodes
from tensorwright._compiler.graph.traversal import ordered
from tensorwright._compiler.passes.memory import Need, plan_memory
from tests.compiler.support import assert_right, compiled, functions_in, network_of
from tests.compiler.transformers import ACTIVATIONS, Transformer
from tests.support.importing import assert_close, interpreted

X = np.random.default_rng(0).standard_normal((3, 6, 6), "float32") * 3


def model_of(function, shape=("rows", "tokens", 6)):
    """The output `z` has a product, without which a graph is not taken for a network."""
    with tw.Graph():
        x = tw.placeholder(tw.Float32, shape, "x")
        z = tw.stack([x, x], axis=-1) @ np.eye(2, dtype="float32")
        return tw.Model.from_outputs({"y": function(x), "z": z})


def checked_census(function, shape=("rows", "tokens", 6)):
    model = model_of(function, shape)
    assert_right(compiled(model), model, {"x": X})
    return network_of(model).census


def erf(x):
    return tw.onnx.op("Erf", x)[0].expect(tw.Float32)


def mean(x, axis=-1):
    return tw.mean(x, axis=axis, keepdims=True)


@pytest.mark.parametrize(
    ("activation", "name"),
    list(zip(ACTIVATIONS[:5], ["Gelu", "Gelu", "Gelu", "GeluTanh", "Silu"], strict=True)),
)
def test_activations_are_recognised_and_accurate(activation, name):
    model = model_of(Transformer(0, activation=activation).activated, ["n"])
    assert functions_in(model) == [name]
    run, x = compiled(model), np.linspace(-12, 12, 9001, dtype="float32")
    assert_right(run, model, {"x": x}, 1e-7)
    edges = run({"x": np.float32([np.nan, np.inf, -np.inf, 3e38, -3e38, 0])})["y"]
    np.testing.assert_allclose(edges, [np.nan, np.inf, np.nan, 3e38, 0, 0], 1e-6, 1e-8)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * (erf(x / 1.4) + 1) * 0.5,
        lambda x: x * (erf(x / math.sqrt(2)) + 1) * 0.4,
        lambda x: x * (erf(-x / math.sqrt(2)) + 1) * 0.5,
        lambda x: abs(x) * (erf(x / math.sqrt(2)) + 1) * 0.5,
        lambda x: 0.5 * x * (1 + tw.tanh(0.7978845608 * (x + 0.044715 * x**2))),
        lambda x: x * tw.nn.sigmoid(x + 1),
    ],
)
def test_near_misses_of_activations(function):
    checked_census(function)
    assert {"Gelu", "GeluTanh", "Silu"}.isdisjoint(functions_in(model_of(function)))


@pytest.mark.parametrize(
    ("function", "norms"),
    [
        (lambda x: (x - mean(x)) / tw.sqrt(mean((x - mean(x)) ** 2) + 0.1), 1),
        (lambda x: x * (0.1 + mean(x * x)) ** -0.5, 1),
        (lambda x: (x - mean(x, 1)) / tw.sqrt(mean((x - mean(x, 1)) ** 2) + 0.1), 1),
        (lambda x: (x - mean(x)) / tw.sqrt(mean(x * x) + 0.1), 0),
        (lambda x: x / tw.sqrt(mean(x * x, 1) + 0.1), 0),
        (lambda x: x / (tw.sqrt(mean(x * x)) + 0.1), 0),
        (lambda x: x / tw.sqrt(tw.sum(x * x, axis=-1, keepdims=True) / 5 + 0.1), 0),
    ],
)
def test_norms_and_their_near_misses(function, norms):
    assert checked_census(function)[nodes.Norm] == norms


def scores(x):
    return x @ tw.matrix_transpose(x) / 9


@pytest.mark.parametrize(
    ("function", "count"),
    [
        (lambda x: tw.nn.softmax(scores(x), axis=-1) @ x, 1),
        (lambda x: tw.nn.softmax(tw.where(scores(x) > 1, 1.0, scores(x)), axis=-1) @ x, 1),
        (lambda x: tw.nn.softmax(scores(x), axis=-2) @ x, 0),
        (lambda x: tw.nn.log_softmax(scores(x), axis=-1) @ x, 0),
        (lambda x: tw.nn.softmax(scores(x) + scores(x + 1), axis=-1) @ x, 0),
        (lambda x: (tw.nn.softmax(scores(x), axis=-1) + 1) @ x, 0),
    ],
)
def test_attention_and_its_near_misses(function, count):
    assert checked_census(function)[nodes.Attention] == count


@pytest.mark.parametrize(
    ("function", "is_independent"),
    [
        (lambda x: tw.reshape(tw.reshape(x, [-1, 6]) @ X[0], tw.shape(x)), True),
        (lambda x: tw.moveaxis(tw.cumulative_sum(tw.moveaxis(x, 0, 1), axis=0), 1, 0), True),
        (lambda x: x[tw.arange(tw.shape(x)[0]), (x[:, 0, 0] > 0).cast(tw.Int64)], True),
        (lambda x: x[(rows := tw.arange(tw.shape(x)[0])), rows], False),
        (lambda x: x - mean(x, 0), False),
        (lambda x: x[::-1], False),
        (lambda x: x + x[0], False),
        (lambda x: x * tw.shape(x)[0].cast(tw.Float32), False),
        (lambda x: x + tw.arange(tw.shape(x)[0]).cast(tw.Float32)[:, None, None], False),
        (lambda x: tw.reshape(tw.moveaxis(x, 0, 1), tw.shape(x)), False),
        (lambda x: x[(x[:, 0, 0] > 0).cast(tw.Int64)], False),
    ],
)
def test_rows_are_split_only_if_they_are_independent(function, is_independent):
    checked_census(function)
    assert (network_of(model_of(function)).batch is not None) == is_independent


@pytest.mark.parametrize(
    ("mask", "pooling", "is_skipped"),
    [
        ("additive", "first", True),
        ("where", "mean", True),
        ("causal", "first", True),
        ("soft cap", "mean", True),
        ("additive", "none", False),
        ("additive", "last", False),
        ("window", "first", True),
        ("none", "mean", False),
    ],
)
def test_padding_is_skipped_only_if_it_cannot_matter(mask, pooling, is_skipped):
    network = Transformer(2, mask=mask, pooling=pooling, cached=False, head=8, layers=1)
    assert (network_of(network.model).padding is not None) == is_skipped
    feeds = network.feeds([30, 4, 17, 12])
    feeds["mask"][2, 5] = 0
    # In float32 a huge mask absorbs the scores, so that is the type to compare in.
    assert_close(compiled(network.model)(feeds), interpreted(network.model, feeds))


def test_a_classifier_computes_one_token_of_its_last_layer():
    chosen = {"mask": "additive", "pooling": "first", "cached": False, "gated": False}
    network = network_of(Transformer(4, layers=2, head=8, inner=64, width=16, **chosen).model)
    layers = [x for x in ordered(network.roots.values()) if isinstance(x, nodes.Dense)]
    # The first layer's four, with its projections merged, and the last one's keys and values.
    assert sum("tokens" in layer.shape for layer in layers) == 5


def test_buffers_share_memory_only_when_their_lives_do_not_overlap():
    random = np.random.default_rng(0)
    needs = {at: Need(at % 2, int(random.choice([4, 8, 100, 640]))) for at in range(60)}
    uses = [[at, *random.integers(max(at - 6, 0), at + 1, 2).tolist()] for at in needs]
    offsets, regions = plan_memory(uses, needs)
    for step in needs:
        live = {x for used in uses[step:] for x in used if x <= step}
        cells = [(needs[x].extent, offsets[x] + at) for x in live for at in range(needs[x].units)]
        assert len(set(cells)) == len(cells)
    assert sum(regions.values()) < sum(need.units for need in needs.values()) / 3
