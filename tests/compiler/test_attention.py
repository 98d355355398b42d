"""Attention skips the keys that its mask hides, and nothing else changes."""

import numpy as np
import pytest

import tensorwright as tw
from tensorwright._compiler import network
from tensorwright._compiler.binary import Binary
from tensorwright._compiler.graph import nodes
from tensorwright._compiler.graph.traversal import ordered
from tensorwright._compiler.llvm import jit
from tensorwright._compiler.passes.visible_keys import bound_visible_keys
from tensorwright._primitives.sizes import evaluate
from tests.compiler.support import assert_right, compiled, network_of
from tests.support.importing import interpreted

LOWEST = np.finfo("float32").min
MASKS = {
    "window": lambda s, ahead, pad: s + tw.where(abs(ahead) <= 20, pad, -np.inf),
    "causal": lambda s, ahead, pad: s + tw.where(ahead <= 0, pad, LOWEST),
    "chosen": lambda s, ahead, pad: tw.where(abs(ahead - 70) < 9, s, -1e9) + pad,
    "capped": lambda s, ahead, pad: tw.where(ahead >= 0, tw.tanh(s / 3) * 3, -np.inf) + pad,
}


def attention(mask, queries="keys"):
    with tw.Graph():
        q = tw.placeholder(tw.Float32, ["rows", 2, queries, 8], "q")
        k, v = (tw.placeholder(tw.Float32, ["rows", 2, "keys", 8], name) for name in "kv")
        shown = tw.placeholder(tw.Float32, ["rows", "keys"], "mask")
        ahead = tw.arange(tw.shape(k)[2]) - tw.arange(tw.shape(q)[2])[:, None]
        scores, pad = q @ tw.matrix_transpose(k) / 3, (1 - shown)[:, None, None, :] * LOWEST
        y = tw.nn.softmax(MASKS[mask](scores, ahead, pad), axis=-1) @ v
        return tw.Model.from_outputs({"y": y})


def feeds(queries=300, keys=300):
    random = np.random.default_rng(0)
    sizes = {"q": queries, "k": keys, "v": keys}
    given = {name: random.standard_normal((3, 2, n, 8), "float32") for name, n in sizes.items()}
    return given | {"mask": (np.arange(keys) < np.c_[[keys, 130, 0]]).astype("float32")}


@pytest.mark.parametrize("mask", MASKS)
def test_skipping_hidden_keys_changes_no_bit(mask, monkeypatch):
    model = attention(mask)
    everything = ordered(network_of(model).roots.values())
    assert [len(x.operands) for x in everything if isinstance(x, nodes.Attention)] == [5]
    skipping = compiled(model)
    passes = tuple(x for x in network._NETWORK_PASSES if x is not bound_visible_keys)
    monkeypatch.setattr(network, "_NETWORK_PASSES", passes)
    plain = compiled(model)
    for name, value in [("q", 1), ("k", np.nan), ("v", np.inf), ("v", np.nan), ("k", 1e30)]:
        given = feeds()
        given[name][0, 1, 250, 3] = value
        np.testing.assert_array_equal(skipping(given)["y"], plain(given)["y"])


@pytest.mark.parametrize("queries", [1, 2, 100])
def test_a_window_over_a_cache(queries):
    model, given = attention("window", "queries"), feeds(queries)
    given["v"][0, 0, 299, 0] = np.nan
    found, wanted = compiled(model)(given)["y"], interpreted(model, given)["y"]
    assert 0 < np.isnan(wanted).mean() < 1
    np.testing.assert_allclose(found, wanted, atol=1e-5)


def test_a_window_stores_no_matrix_of_queries_by_keys():
    binary = Binary(network_of(attention("window")), jit.host(), None)
    sizes = [x.row_size for kernel in binary.kernels for x in kernel.buffers if x.space == "arena"]
    assert 0 < max(evaluate(size, {"keys": 1000}) for size in sizes) < 1000 * 100


def test_a_long_fixed_sequence_reads_its_keys_from_a_copy():
    x = tw.placeholder(tw.Float32, ["rows", 520, 3, 2, 8], "x")
    q, k, v = (tw.permute_dims(x[:, :, at], (0, 2, 1, 3)) for at in range(3))
    model = tw.Model.from_outputs({"y": tw.nn.softmax(q @ tw.matrix_transpose(k), axis=-1) @ v})
    assert Binary(network_of(model), jit.host(), None).kernels[-1].keys.stride(-2) == 8
    given = {"x": np.random.default_rng(0).standard_normal((2, 520, 3, 2, 8), "float32")}
    assert_right(compiled(model), model, given)
