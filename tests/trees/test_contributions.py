"""TreeSHAP values, against the libraries' own and against the definition."""

import itertools
import math
import pickle

import catboost
import lightgbm
import numpy as np
import pytest
import xgboost
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import tensorwright as tw
from tensorwright._compiler.llvm import jit
from tensorwright.trees import with_contributions
from tests.compiler.support import PROCESSORS, RUNNABLE
from tests.trees.frames import classes_of, customers, outputs_of

QUICK = {"n_estimators": 6, "n_jobs": 1, "verbose": -1, "min_child_samples": 2}
QUICK |= {"min_data_per_group": 3, "cat_smooth": 1}
FRAME, TARGET = customers(0)
FRESH = customers(1, 70)[0]


def contributions(trained, rows):
    model = with_contributions(tw.load(tw.load(trained).to_bytes()))
    return outputs_of(tw.load(model.to_bytes()), rows)["contributions"]


@pytest.mark.parametrize(
    ("classes", "options"),
    [
        (2, {"num_leaves": 150}),
        (3, {"zero_as_missing": True}),
        (2, {"boosting_type": "rf", "subsample": 0.6, "subsample_freq": 1}),
        (2, {"min_child_samples": 1000}),
    ],
)
def test_lightgbm(classes, options):
    trained = lightgbm.LGBMClassifier(**QUICK | options).fit(FRAME, classes_of(TARGET, classes))
    found = contributions(trained, FRESH)
    assert found.shape == ((70, 3, 8) if classes == 3 else (70, 8))
    wanted = trained.predict(FRESH, pred_contrib=True)
    np.testing.assert_allclose(found.reshape(70, -1), wanted, atol=1e-11)


@pytest.mark.parametrize("processor", RUNNABLE)
def test_each_instruction_set(processor, monkeypatch):
    monkeypatch.setattr(jit, "host", lambda: PROCESSORS[processor])
    trained = lightgbm.LGBMRegressor(**QUICK, num_leaves=70).fit(FRAME, TARGET)
    found = outputs_of(with_contributions(tw.load(trained)), FRESH)
    np.testing.assert_allclose(found["prediction"], trained.predict(FRESH), 1e-12)
    wanted = trained.predict(FRESH, pred_contrib=True)
    np.testing.assert_allclose(found["contributions"], wanted, atol=1e-11)


@pytest.mark.parametrize(("classes", "booster"), [(2, "dart"), (3, "gbtree")])
def test_xgboost(classes, booster):
    trained = xgboost.XGBClassifier(
        n_estimators=5, n_jobs=1, enable_categorical=True, booster=booster
    )
    trained.fit(FRAME, classes_of(TARGET, classes))
    matrix = xgboost.DMatrix(FRESH, enable_categorical=True)
    wanted = trained.get_booster().predict(matrix, pred_contribs=True)
    np.testing.assert_allclose(contributions(trained, FRESH), wanted, atol=3e-6)


def test_catboost():
    x = FRAME[["age", "spent", "joined", "member"]]
    trained = catboost.CatBoostClassifier(4, depth=4, verbose=False, allow_writing_files=False)
    trained.fit(x, classes_of(TARGET, 3))
    wanted = trained.get_feature_importance(catboost.Pool(x[:50]), type="ShapValues")
    np.testing.assert_allclose(contributions(trained, x[:50]), wanted, atol=1e-9)


def test_a_feature_gets_the_sum_over_its_one_hot_columns():
    columns = make_column_transformer((OneHotEncoder(), ["city"]), (StandardScaler(), ["age"]))
    trained = make_pipeline(columns, lightgbm.LGBMRegressor(**QUICK)).fit(FRAME, TARGET)
    rows = columns.transform(FRESH)
    own = trained[-1].predict(
        rows.toarray() if hasattr(rows, "toarray") else rows, pred_contrib=True
    )
    wanted = np.c_[own[:, -2], own[:, :-2].sum(axis=1), own[:, -1]]
    np.testing.assert_allclose(contributions(trained, FRESH), wanted, atol=1e-11)
    field = with_contributions(tw.load(trained)).signature.outputs["contributions"]
    assert field.labels == ("age", "city", "bias")


def test_a_forest_against_the_definition():
    x = np.random.default_rng(0).integers(0, 9, (400, 3)) * 1.0
    forest = RandomForestClassifier(3, max_depth=5, random_state=0).fit(x, classes_of(TARGET, 3))

    def mean(tree, row, known, at=0):
        left, right = tree.children_left[at], tree.children_right[at]
        if left < 0:
            return tree.value[at, 0]
        if tree.feature[at] in known:
            return mean(
                tree, row, known, left if row[tree.feature[at]] <= tree.threshold[at] else right
            )
        covers = tree.weighted_n_node_samples
        return sum(covers[n] * mean(tree, row, known, n) for n in (left, right)) / covers[at]

    def worth(row, known):
        return np.mean([mean(member.tree_, row, known) for member in forest], axis=0)

    for row, found in zip(x[:3], contributions(forest, x[:20]), strict=False):
        wanted = np.zeros((3, 4))
        wanted[:, 3] = worth(row, ())
        for order, at in itertools.product(itertools.permutations(range(3)), range(3)):
            gain = worth(row, order[: at + 1]) - worth(row, order[:at])
            wanted[:, order[at]] += gain / math.factorial(3)
        np.testing.assert_allclose(found, wanted, atol=1e-12)


def test_models_that_have_none():
    x = FRAME[["joined"]]
    with pytest.raises(tw.InputError, match="one set of trees"):
        with_contributions(tw.load(Ridge().fit(x, TARGET)))
    with pytest.raises(tw.InputError, match="linear leaves"):
        with_contributions(
            tw.load(lightgbm.LGBMRegressor(**QUICK, linear_tree=True).fit(x, TARGET))
        )


def test_a_trained_object_needs_no_loading_first():
    trained = lightgbm.LGBMRegressor(**QUICK).fit(FRAME, TARGET)
    wanted = trained.predict(FRESH, pred_contrib=True)
    for model, options in ((with_contributions(trained), {}), (trained, {"contributions": True})):
        with pickle.loads(pickle.dumps(tw.batch.Predictor(model, **options))) as predictor:
            found = predictor.predict(FRESH).filter(like="contributions_")
        np.testing.assert_allclose(found, wanted, atol=1e-9)
