"""Cutting networks into the compiler's regions, and what runs between them."""

import math
import random
import tracemalloc

import numpy as np
import onnx
import pytest

import tensorwright as tw
from tensorwright._planning import routing
from tests.support.importing import (
    TINY,
    assert_close,
    feeds_for,
    merged_decoder_feeds,
    on_bare_onnxruntime,
)
from tests.support.models import parse, run, with_weights

RANDOM = np.random.default_rng(0)
WEIGHTS = RANDOM.standard_normal((512, 512), np.float32) / 23
EXPORTS = ["bert", "bert-dynamo", "bert-fused", "distilbert", "gpt2", "llama", "t5-encoder"]


def engines(session):
    return [part.engine for part in session.backend]


def arrays(results):
    return {name: tensor.numpy() for name, tensor in results.items()}


def kept_from_the_compiler(model, nodes):
    """A node that names a device stays with the engines, whatever the compiler learns to take."""
    for node in nodes:
        node.metadata_props.add(key="tensorwright.device", value="/device:CPU:0")
    return model


def dense(body, outputs="float[n, 512] y", inputs="float[n, 512] x", left="odd", imports=""):
    model = parse(f"({inputs}) => ({outputs}) {{ {body} }}", imports=imports)
    odd = [node for node in model.graph.node if node.name == left]
    return kept_from_the_compiler(with_weights(model, w=WEIGHTS), odd)


def check_cuts(name, seed):
    model, chance = onnx.load(TINY / f"{name}.onnx"), random.Random(seed)
    nodes = [node for node in model.graph.node if node.op_type != "Constant"]
    kept_from_the_compiler(model, chance.sample(nodes, chance.randint(1, 4)))
    with tw.Session(model, threads=1) as session:
        for batch, tokens in ((3, 6), (1, 1)):
            feeds = feeds_for(model, batch, tokens)
            assert_close(arrays(session.run(feeds)), on_bare_onnxruntime(model, feeds))
        explanation = session.explain()
        assert "another plan" not in explanation and "does not take" not in explanation
        assert "fused" in engines(session)


@pytest.mark.parametrize("name", ["bert", "gpt2"])
def test_a_transformer_can_be_cut_at_random_nodes(name):
    check_cuts(name, 0)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(1, 5))
@pytest.mark.parametrize("name", EXPORTS)
def test_every_transformer_can_be_cut_at_random_nodes(name, seed):
    check_cuts(name, seed)


def test_one_operator_in_the_middle_leaves_both_halves_compiled_by_rows():
    model = onnx.load(TINY / "bert.onnx")
    middle = [node for node in model.graph.node if node.op_type == "Erf"][:1]
    with tw.Session(kept_from_the_compiler(model, middle)) as session:
        assert engines(session) == ["fused", "onnxruntime", "fused"]
        first, between, last = session.backend
        assert between.nodes == (middle[0].name,)
        assert first.native.divides_rows and last.native.divides_rows
        assert session.explain().count(middle[0].name) == 1


def test_each_of_two_like_regions_says_its_precision():
    model = dense("a = MatMul(x, w)  [odd] b = Abs(a)  y = MatMul(b, w)", "float[n, 512] y")
    with tw.Session(model, precision="int16") as session:
        assert engines(session) == ["fused", "onnxruntime", "fused"]
        assert session.explain().count("in 1 dense layer") == 2


def test_what_is_left_before_and_after_a_network_does_not_split_it():
    model = dense(
        """[odd] a = Neg(x)  b = MatMul(a, w)  c = MatMul(x, w)  y = Add(b, c)
        [odd] z = Abs(y)  r = Relu(c)""",
        "float[n, 512] y, float[n, 512] z, float[n, 512] r",
    )
    x = RANDOM.standard_normal((3, 512), np.float32)
    with tw.Session(model) as session:
        assert engines(session) == ["onnxruntime", "fused", "onnxruntime"]
        found = arrays(session.run((x,)))
    np.testing.assert_allclose(found["r"], np.maximum(x @ WEIGHTS, 0), atol=1e-5)
    assert not found["z"].any()


def test_a_region_takes_rows_whose_number_depends_on_the_data():
    model = dense(
        "h = MatMul(x, w)  k = Compress<axis = 0>(h, keep)  y = MatMul(k, w)",
        "float[m, 512] y",
        "float[n, 512] x, bool[n] keep",
    )
    x = RANDOM.standard_normal((4, 512), np.float32)
    with tw.Session(model) as session:
        assert engines(session) == ["fused", "onnxruntime", "fused"]
        for keep in ([True, False, True, True], [False, True, False, False], [False] * 4):
            y = session.run((x, keep))["y"].numpy()
            np.testing.assert_allclose(y, x[keep] @ WEIGHTS @ WEIGHTS, atol=1e-4)


def test_strings_before_and_a_sort_after_run_on_an_engine():
    with tw.Graph():
        words = tw.placeholder(tw.String, ["rows"], "words")
        y = tw.constant(WEIGHTS)[tw.lookup(words, ["a", "b"], default=2)] @ WEIGHTS
        model = tw.Model.from_outputs({"y": y, "order": tw.argsort(y, axis=-1)})
    with tw.Session(model) as session:
        assert engines(session) == ["onnxruntime", "fused", "onnxruntime"]
        found = arrays(session.run({"words": ["b", "?"]}))
    np.testing.assert_allclose(found["y"], WEIGHTS[1:3] @ WEIGHTS, atol=1e-5)
    np.testing.assert_array_equal(found["order"], found["y"].argsort(kind="stable"))


def test_by_name_the_compiler_refuses_what_it_would_leave():
    with pytest.raises(tw.ModelError, match="Neg node 'odd': it names a device"):
        tw.Session(dense("h = MatMul(x, w)  [odd] y = Neg(h)"), "fused")


STUMP = """y = ai.onnx.ml.TreeEnsembleRegressor<n_targets = 1, nodes_treeids = [0, 0, 0],
    nodes_nodeids = [0, 1, 2], nodes_featureids = [7, 0, 0], nodes_values = [0.0, 0.0, 0.0],
    nodes_modes = ["BRANCH_LEQ", "LEAF", "LEAF"], nodes_truenodeids = [1, 0, 0],
    nodes_falsenodeids = [2, 0, 0], target_treeids = [0, 0], target_nodeids = [1, 2],
    target_ids = [0, 0], target_weights = [-1.0, 1.0]>(h)"""


@pytest.mark.parametrize("engine", ["auto", "fused"])
def test_a_dense_layer_in_front_of_trees_is_compiled_and_takes_precision(engine, caplog):
    outputs = "float[n, 1] y, float[n, 512] h"
    model = dense(f"h = MatMul(x, w)  {STUMP}", outputs, imports=', "ai.onnx.ml": 3')
    x = RANDOM.standard_normal((50, 512), np.float32)
    with tw.Session(model, engine, precision="int16") as session:
        assert engines(session) == ["fused", "fused"]
        assert "int16" in session.explain() and not caplog.text
        found = arrays(session.run((x,)))
    assert 1e-5 < abs(found["h"] - x @ WEIGHTS).max() < 1e-2
    np.testing.assert_array_equal(found["y"][:, 0], np.sign(found["h"][:, 7]))


def test_each_branch_of_a_merged_decoder_is_compiled_when_a_call_takes_it():
    path = TINY / "t5-merged.onnx"
    with tw.Session(path) as session:
        first = engines(session)
        assert "fused" in first
        for is_cached in (False, True, False):
            feeds = merged_decoder_feeds(path, is_cached)
            assert_close(arrays(session.run(feeds)), on_bare_onnxruntime(path, feeds))
        assert "fused" in engines(session)[len(first) :]
        assert "unusual" not in session.explain()
        assert "Calls with use_cache_branch=True take another plan" in session.explain()


BRANCHES = """y = If(flag) <
    then_branch = t () => (float[n, 512] a) { a = MatMul(x, w) },
    else_branch = e () => (float[n, 512] b) { h = MatMul(x, w)  b = Neg(h) }>"""


def test_a_flag_with_a_default_chooses_by_it():
    model = dense(BRANCHES, inputs="float[n, 512] x, bool flag = {1}")
    x = RANDOM.standard_normal((2, 512), np.float32)
    with tw.Session(model) as session:
        for flag, sign in ((None, 1), (False, -1), (True, 1)):
            np.testing.assert_allclose(session.run((x, flag))["y"], sign * x @ WEIGHTS, atol=1e-5)
        assert set(engines(session)) == {"fused"}


def test_both_branches_share_their_packed_weights():

    model = tw.load(dense(BRANCHES, inputs="float[n, 512] x, bool flag"))
    x = np.ones((1, 512), np.float32)
    with tw.Session(model) as warm:  # So that the code is compiled, and the modules loaded.
        warm.run((x, True))
    with tw.Session(model) as session:
        session.run((x, False))
        tracemalloc.start()
        session.run((x, True))
        held = tracemalloc.take_snapshot().filter_traces([tracemalloc.Filter(True, "*/kernels/*")])
        tracemalloc.stop()
    assert sum(trace.size for trace in held.traces) < WEIGHTS.nbytes / 2


def test_by_name_the_compiler_takes_shapes_and_ranks_from_each_call():
    model = parse("(float[] x, int64[n] s) => (float[] y) { r = Reshape(x, s)  y = Neg(r) }")
    with tw.Session(model, "fused") as session:
        for shape in ([6], [2, 3], [3, 1, 2]):
            x = np.arange(6, dtype=np.float32).reshape(shape[::-1])
            assert session.run((x, shape))["y"] == tw.tensor(-x.reshape(shape))
        assert set(engines(session)) == {"fused"}


@pytest.mark.parametrize("seed", range(12))
def test_random_graphs_are_right_wherever_they_are_cut(seed, monkeypatch):
    monkeypatch.setattr(routing, "CUT_COST", -math.inf)
    chance, names, lines = random.Random(seed), ["x", "z"], []
    forms = ["Add({}, {})", "Mul({}, {})", "Max({}, {})", "Neg({})", "Identity({})", "Tanh({})"]
    for at in range(14):
        a, b = chance.choice(names[-4:]), chance.choice(names)
        label = "[odd]" if chance.random() < 0.25 else ""
        if chance.random() < 0.2:
            lines.append(f"s{at} = Shape({b})  {label} v{at} = Reshape({a}, s{at})")
        else:
            lines.append(f"{label} v{at} = {chance.choice(forms).format(a, b)}")
        names.append(f"v{at}")
    outputs = ", ".join(f"float[n, 3] {name}" for name in ["v13", *chance.sample(names[2:-1], 2)])
    model = dense("  ".join(lines), outputs, "float[n, 3] x, float[n, 3] z")
    feeds = {name: RANDOM.standard_normal((5, 3), np.float32) for name in "xz"}
    with tw.Session(model) as session:
        assert_close(arrays(session.run(feeds)), run(model, feeds, "reference"))
        assert "does not take" not in session.explain()
