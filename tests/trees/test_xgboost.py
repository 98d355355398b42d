"""XGBoost's objects and files, against its own `predict`."""

from functools import partial

import numpy as np
import pytest
import xgboost
from packaging.version import Version

import tensorwright as tw
from tests.trees import frames
from tests.trees.frames import classes_of, customers, feeds_of, outputs_of

QUICK = {"n_estimators": 5, "n_jobs": 1, "enable_categorical": True}
FRAME, TARGET = customers(0)
FRESH = customers(1)[0]
NUMBERS = ["age", "spent", "joined", "member"]
agrees = partial(frames.agrees, tolerance=5e-6)


def regressor(frame=FRAME, target=TARGET, fit=None, **options):
    return xgboost.XGBRegressor(**QUICK | options).fit(frame, target, **fit or {})


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"booster": "dart", "rate_drop": 0.5},
        {"num_parallel_tree": 3, "subsample": 0.6},
        {"max_cat_to_onehot": 100, "grow_policy": "lossguide", "base_score": 0.3},
        {"objective": "reg:quantileerror", "quantile_alpha": [0.1, 0.5, 0.9]},
        *({"objective": f"reg:{x}"} for x in ["squaredlogerror", "logistic", "pseudohubererror"]),
        *({"objective": f"reg:{x}"} for x in ["absoluteerror", "gamma", "tweedie"]),
        *({"objective": x} for x in ["count:poisson", "survival:cox", "binary:logitraw"]),
    ],
    ids=str,
)
def test_regressors(options):
    trained = regressor(target=(TARGET - TARGET.min() + 1) / 20, **options)
    agrees(trained, FRESH)


@pytest.mark.parametrize("strategy", ["one_output_per_tree", "multi_output_tree"])
def test_many_targets(strategy):
    targets = np.c_[TARGET, -TARGET, TARGET**2]
    agrees(regressor(FRAME[NUMBERS], targets, multi_strategy=strategy), FRESH[NUMBERS])


@pytest.mark.parametrize(
    ("classes", "objective"),
    [(2, f"binary:{x}") for x in ("logistic", "hinge", "logitraw")]
    + [(4, "multi:softprob"), (3, "multi:softmax")],
)
def test_classifiers(classes, objective):
    trained = xgboost.XGBClassifier(**QUICK, objective=objective)
    agrees(trained.fit(FRAME, classes_of(TARGET, classes)), FRESH)
    assert tw.load(trained.get_booster()).signature.inputs.keys() == {*FRAME}


def test_many_labels_a_ranker_and_survival():
    labels = np.c_[TARGET > 2, FRAME.member, TARGET > 3]
    agrees(xgboost.XGBClassifier(**QUICK).fit(FRAME, labels), FRESH)
    agrees(xgboost.XGBRanker(**QUICK).fit(FRAME, classes_of(TARGET, 4), group=[40] * 10), FRESH)
    bounds = {f"label_{side}_bound": np.exp(TARGET) for side in ("lower", "upper")}
    matrix = xgboost.DMatrix(FRAME, enable_categorical=True, **bounds)
    booster = xgboost.train({"objective": "survival:aft", "nthread": 1}, matrix, 4)
    found = outputs_of(tw.load(booster), FRAME)["prediction"]
    np.testing.assert_allclose(found, booster.predict(matrix), 1e-5)


def test_another_value_for_missing():
    agrees(regressor(FRAME[NUMBERS], missing=0.0), FRESH[NUMBERS])
    agrees(regressor(missing=-0.1), FRESH)
    with pytest.raises(tw.ModelError, match="drops the category"):
        tw.load(regressor(missing=0.0))


def test_pruned_trees_and_the_linear_booster():
    x = FRAME[["age", "spent"]]
    agrees(regressor(x, tree_method="exact", gamma=8, enable_categorical=False), x)
    agrees(regressor(x, booster="gblinear", enable_categorical=False), x)


def test_an_unnamed_array_with_a_categorical_column():
    x = np.c_[FRAME.age, FRAME.store.cat.codes]
    trained = regressor(x, feature_types=["q", "c"])
    x[:6, 1] = [-0.5, 3.7, -1, np.nan, 1e9, 4 - 1e-12]
    agrees(trained, x)


@pytest.mark.parametrize("name", ["model.json", "model.ubj"])
def test_a_file_gives_the_answers_of_what_saved_it(tmp_path, name):
    noise = np.random.default_rng(0).permutation(TARGET)
    stopping = {"eval_set": [(FRAME, noise)], "verbose": False}
    trained, path = regressor(fit=stopping, early_stopping_rounds=2), tmp_path / name
    booster = trained.get_booster()
    assert trained.best_iteration + 1 < booster.num_boosted_rounds()
    trained.save_model(path)
    agrees(trained, FRESH, path)
    booster.save_model(path)
    found = outputs_of(tw.load(path), FRESH)["prediction"]
    np.testing.assert_allclose(found, booster.inplace_predict(FRESH), 1e-5)


def test_an_unknown_category_is_refused_as_the_library_refuses_it():
    trained = regressor()
    rows = FRESH.assign(city=FRESH.city.cat.rename_categories({"oslo": "zzz"}))
    with pytest.raises(xgboost.core.XGBoostError):
        trained.predict(rows)
    with tw.Session(model := tw.load(trained)) as session, pytest.raises(tw.InputError) as raised:
        session.run(feeds_of(model, rows))
    assert raised.match(r"'city' .* one of the categories .* got 'zzz'")


def test_categories_beyond_ascii_are_refused_where_the_library_damages_them():
    frame = FRAME.assign(city=FRAME.city.cat.rename_categories({"Zug": "Zürich"}))
    if Version(xgboost.__version__) >= Version("3.4"):
        agrees(regressor(frame), frame)
        return
    with pytest.raises(tw.ModelError, match="categories of 'city' cannot be recovered"):
        tw.load(regressor(frame))


def test_a_custom_objective_is_refused():
    with pytest.raises(tw.ModelError, match="custom objective"):
        tw.load(regressor(objective=lambda y, score: (score - y, np.ones_like(y))))
