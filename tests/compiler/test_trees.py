"""Tree ensembles, against the specification and against the libraries that train them."""

import catboost
import lightgbm
import numpy as np
import onnxmltools
import pytest
import skl2onnx
import xgboost
from llvmlite import binding
from onnxmltools.convert.common.data_types import FloatTensorType
from sklearn import ensemble
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import tensorwright as tw
from tensorwright._compiler.llvm import jit
from tensorwright._compiler.llvm.assembly import module_text
from tensorwright._compiler.llvm.types import FLOAT64
from tensorwright._compiler.trees.blocks import Block
from tensorwright._compiler.trees.contributions import explaining_kernel
from tensorwright._compiler.trees.sweeps import sweep_kernel
from tensorwright._compiler.trees.walks import walk_kernel
from tests.compiler.forests import RandomForest, ensemble_model
from tests.compiler.support import PROCESSORS, RUNNABLE
from tests.support.models import run, wrapped


def check(forest, method):
    x = forest.rows(700)
    with tw.Session(forest.model(), threads=2) as session:
        assert method in session.explain()
        whole = session.run({"x": x})["y"].numpy()
        np.testing.assert_allclose(whole, list(map(forest.expected, x.tolist())), 1e-6, 2e-5)
        for count in (0, 1, 13, 17):
            np.testing.assert_array_equal(session.run({"x": x[:count]})["y"], whole[:count])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("is_new", [False, True])
@pytest.mark.parametrize("seed", range(6))
def test_every_row_reaches_its_leaf(seed, is_new, dtype):
    check(RandomForest(seed, depth=6, is_new=is_new, dtype=dtype), "across the vector lanes")
    if seed < 2:
        check(RandomForest(seed, depth=11, is_new=is_new, dtype=dtype), "by interleaved walks")


@pytest.mark.parametrize("processor", RUNNABLE)
def test_each_instruction_set(processor, monkeypatch):
    monkeypatch.setattr(jit, "host", lambda: PROCESSORS[processor])
    forest = RandomForest(9, depth=0, is_new=False, dtype="float32")
    forest.trees = [
        forest.grown(5, [], 0) for _ in range(90)
    ]  # More thresholds than a byte counts.
    check(forest, "across the vector lanes")


def test_the_kernels_compile_for_arm():
    jit.host()
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    for kernel in (walk_kernel, sweep_kernel, explaining_kernel):
        text = module_text({"kernel": Block(PROCESSORS["neon"], FLOAT64, "add").for_each(kernel)})
        code = jit.compilation(text, PROCESSORS["neon"]).object_file()
        assert code[18] == 183  # ELF's number for AArch64.


STUMP = {
    "nodes_treeids": [0, 0, 0],
    "nodes_nodeids": [0, 1, 2],
    "nodes_modes": ["BRANCH_LEQ", "LEAF", "LEAF"],
    "nodes_featureids": [1, 0, 0],
    "nodes_values": [0.0, 0.0, 0.0],
    "nodes_truenodeids": [1, 0, 0],
    "nodes_falsenodeids": [2, 0, 0],
}
VOTES = {"treeids": [0, 0], "nodeids": [1, 2], "ids": [0, 0], "weights": [0.25, 0.75]}
X = np.float32([[0, -1], [0, 1]])


def stump(kind="Regressor", features=2, **changes):
    prefix = "class" if kind == "Classifier" else "target"
    attributes = STUMP | {f"{prefix}_{name}": value for name, value in VOTES.items()}
    attributes |= {} if kind == "Classifier" else {"n_targets": 1}
    return ensemble_model(f"TreeEnsemble{kind}", "float32", features, **attributes | changes)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"nodes_truenodeids": [0, 0, 0]}, "cycle"),
        (
            {
                "nodes_modes": ["BRANCH_LEQ"] * 3,
                "nodes_truenodeids": [1, 2, 1],
                "nodes_falsenodeids": [2, 2, 1],
            },
            "cycle",
        ),
        ({"nodes_falsenodeids": [7, 0, 0]}, "node 7 of tree 0, which does not exist"),
        ({"nodes_nodeids": [0, 1, 1]}, "the same id"),
        ({"nodes_featureids": [2, 0, 0]}, "feature 2 of only 2"),
        ({"nodes_featureids": [-1, 0, 0]}, "feature -1"),
        ({"nodes_values": [0.0]}, "nodes_values has 1 entries"),
        ({"nodes_modes": ["BRANCH_ODD", "LEAF", "LEAF"]}, "not a mode"),
        ({"target_ids": [0, 1]}, "none of its 1 targets"),
        ({"target_nodeids": [1, 5]}, "a vote names node 5"),
        ({"post_transform": "SQUARE"}, "no post_transform"),
    ],
)
def test_a_malformed_ensemble_is_refused(changes, cause):
    with pytest.raises(tw.ModelError, match=cause):
        tw.Session(stump(**changes))


def test_exact_false_still_needs_a_named_engine():
    with pytest.raises(tw.InputError, match="name it"):
        tw.Session(stump(), exact=False)


def test_a_lower_precision_leaves_trees_as_they_are_and_says_so(caplog):
    with tw.Session(stump(), precision="int8") as session:
        assert "not at int8" in session.explain()
        np.testing.assert_array_equal(session.run({"x": X})["y"], run(stump(), {"x": X})["y"])
    assert "made of trees" in caplog.text


@pytest.mark.parametrize("rows", [1, 5000])
def test_numpys_settings_for_errors_do_not_reach_a_link(rows):
    model = stump(post_transform="LOGISTIC", target_weights=[-500.0, 500.0])
    with tw.Session(model) as session, np.errstate(all="raise"):
        for _ in range(3):  # Once a call has been quick, later ones take a shorter way.
            assert not session.run({"x": X[:1].repeat(rows, 0)})["y"].numpy().any()


def test_too_few_features_in_a_call_is_an_error():
    with pytest.raises(tw.RunError, match="at least 2 features"):
        run(stump(features="width"), {"x": X[:, :1]})


@pytest.mark.parametrize("transform", ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"])
def test_transforms_agree_with_onnxruntime(transform):
    votes = {"target_treeids": [0] * 4, "target_nodeids": [1, 1, 2, 2], "target_ids": [0, 1, 0, 1]}
    votes["target_weights"] = [0.25, 0.5, 0.75, 0.125]
    model = stump(n_targets=3, base_values=[0.125, 0.0625, 0.0], post_transform=transform, **votes)
    wanted = run(model, {"x": X}, "onnxruntime")["y"]
    # ONNX Runtime approximates the probit.
    np.testing.assert_allclose(
        run(model, {"x": X})["y"], wanted, 3e-3 if transform == "PROBIT" else 1e-6
    )


def test_a_target_with_no_vote_keeps_its_base_value():
    model = stump(n_targets=2, target_ids=[0, 1], base_values=[1.0, 2.0])
    assert run(model, {"x": X})["y"].tolist() == [[1.25, 2], [1, 2.75]]
    with pytest.raises(tw.ModelError, match="drops the base value"):
        tw.Session(model, "onnxruntime")


def test_a_margin_is_a_margin_even_if_every_leaf_is_positive():
    model = stump("Classifier", classlabels_int64s=[5, 9], post_transform="LOGISTIC")
    found, second = run(model, {"x": X}), 1 / (1 + np.exp([-0.25, -0.75]))
    assert found["label"].tolist() == [9, 9]
    np.testing.assert_allclose(found["y"], np.c_[1 - second, second], 1e-6)


RANDOM = np.random.default_rng(0)
TABLE = np.c_[RANDOM.normal(size=(900, 4)), RANDOM.integers(0, 12, 900)].astype("float32")
TARGET = np.sin(TABLE[:, 0] * 2) + TABLE[:, 1] * TABLE[:, 2] + TABLE[:, 4] % 3
HOLES = np.where(RANDOM.random(TABLE.shape) < [0.1, 0.1, 0, 0, 0], np.nan, TABLE)
TYPES = [("x", FloatTensorType([None, 5]))]


def trained(library, kind, y, folder):
    """The fitted model, its table, and its ONNX."""
    if library == "lightgbm":
        model = getattr(lightgbm, f"LGBM{kind}")(n_estimators=15, n_jobs=1, verbose=-1)
        model.fit(HOLES, y, categorical_feature=[4])
        return model, HOLES, onnxmltools.convert_lightgbm(model, initial_types=TYPES)
    if library == "xgboost":
        model = getattr(xgboost, f"XGB{kind}")(n_estimators=15, n_jobs=1).fit(HOLES, y)
        return model, HOLES, onnxmltools.convert_xgboost(model, initial_types=TYPES)
    if library == "catboost":
        options = {"verbose": False, "thread_count": 1, "allow_writing_files": False}
        model = getattr(catboost, f"CatBoost{kind}")(15, **options).fit(HOLES, y)
        model.save_model(folder / "model.onnx", format="onnx")
        return model, HOLES, folder / "model.onnx"
    model, x = getattr(ensemble, f"{library}{kind}")(n_estimators=9, random_state=0), TABLE
    if library == "GradientBoosting":
        model, x = make_pipeline(SimpleImputer(), StandardScaler(), model), HOLES
    return model.fit(x, y), x, skl2onnx.to_onnx(model, x[:1])


@pytest.mark.parametrize("classes", [0, 2, 3])
@pytest.mark.parametrize(
    "library", ["lightgbm", "xgboost", "catboost", "RandomForest", "GradientBoosting"]
)
def test_converted_models_agree_with_their_own_predict(library, classes, tmp_path):
    y = np.digitize(TARGET, [0.8, 2][: classes - 1]) if classes else TARGET
    if classes and library != "xgboost":
        y = np.array([4, 7, 8] if library == "lightgbm" else ["no", "so-so", "yes"])[y]
    model, x, source = trained(library, "Classifier" if classes else "Regressor", y, tmp_path)
    for form in (source, wrapped(source)):
        with tw.Session(form) as session:
            assert "fused" in [part.engine for part in session.backend], session.explain()
            first, *others = (tensor.numpy() for tensor in session.run((x,)).values())
        if classes:
            np.testing.assert_allclose(others[0], model.predict_proba(x), atol=2e-6)
            is_clear = np.ptp(np.sort(others[0])[:, -2:], axis=1) > 1e-5
            assert (first.ravel() == model.predict(x).ravel())[is_clear].all()
        else:
            np.testing.assert_allclose(first.ravel(), model.predict(x), atol=1e-5)


@pytest.mark.parametrize("transform", ["SOFTMAX", "SOFTMAX_ZERO", "LOGISTIC"])
def test_a_row_has_the_same_bits_alone_and_in_a_batch(transform):
    weights = np.random.default_rng(0).normal(size=80).tolist()
    votes = {"target_treeids": [0] * 80, "target_nodeids": [1] * 40 + [2] * 40}
    votes |= {"target_ids": [*range(40)] * 2, "target_weights": weights}
    with tw.Session(stump(n_targets=40, post_transform=transform, **votes)) as session:
        whole = session.run({"x": np.tile(X, (40, 1))})["y"].numpy()
        for row, wanted in zip(X, whole, strict=False):
            np.testing.assert_array_equal(session.run({"x": row[None]})["y"].numpy()[0], wanted)
