"""LightGBM's objects and files, against its own `predict`."""

import lightgbm
import numpy as np
import pandas as pd
import pytest

import tensorwright as tw
from tests.trees.frames import CITIES, agrees, classes_of, customers, outputs_of

QUICK = {"n_estimators": 6, "n_jobs": 1, "verbose": -1, "min_child_samples": 4}
QUICK |= {"min_data_per_group": 3, "cat_smooth": 1}
FRAME, TARGET = customers(0)
FRESH = customers(1)[0]


def regressor(frame=FRAME, target=TARGET, fit=None, **options):
    return lightgbm.LGBMRegressor(**QUICK | options).fit(frame, target, **fit or {})


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"zero_as_missing": True},
        {"use_missing": False},
        {"linear_tree": True},
        {"boosting_type": "dart", "drop_rate": 0.5, "skip_drop": 0},
        {"boosting_type": "rf", "subsample": 0.6, "subsample_freq": 1, "objective": "poisson"},
        {"reg_sqrt": True},
        {"min_child_samples": 1000},
        *(
            {"objective": x}
            for x in ["l1", "huber", "fair", "quantile", "mape", "gamma", "tweedie"]
        ),
        *({"objective": x} for x in ["cross_entropy", "cross_entropy_lambda", "binary"]),
    ],
    ids=str,
)
def test_regressors(options):
    agrees(regressor(target=(TARGET - TARGET.min() + 1) / 20, **options), FRESH)


@pytest.mark.parametrize(
    ("classes", "options"),
    [
        (["stays", "leaves"], {"sigmoid": 0.7}),
        ([False, True], {"objective": "cross_entropy"}),
        ([7, -2, 30], {}),
        ([0.0, 1.0, 2.0], {"objective": "multiclassova", "sigmoid": 2}),
        (["a", "b", "c"], {"linear_tree": True}),
    ],
)
def test_classifiers(classes, options):
    labels = np.array(classes)[classes_of(TARGET, len(classes))]
    model = agrees(lightgbm.LGBMClassifier(**QUICK | options).fit(FRAME, labels), FRESH)
    assert model.signature.outputs["probabilities"].labels == tuple(sorted(classes))


def test_a_ranker():
    ranker = lightgbm.LGBMRanker(**QUICK).fit(FRAME, classes_of(TARGET, 4), group=[40] * 10)
    agrees(ranker, FRESH)


def test_the_signature_has_the_features_and_their_categories():
    inputs = tw.load(tw.load(regressor()).to_bytes()).signature.inputs
    assert [*inputs] == [*FRAME]
    assert [x.dtype for x in inputs.values()] == [tw.Float64, tw.String, *[tw.Float64] * 5]
    assert {*inputs["city"].categories} == {*CITIES}
    assert inputs["store"].categories == tuple(FRAME.store.cat.categories)


def test_an_unknown_category_is_missing():
    rows = FRESH.assign(city=FRESH.city.cat.rename_categories({"oslo": "Bergen"}))
    agrees(regressor(), rows.assign(store=rows.store.cat.rename_categories({0: 1})))


def test_an_unnamed_array_with_a_categorical_column():
    x = np.c_[FRAME.age, FRAME.store.cat.codes, FRAME.spent]
    trained = regressor(x, fit={"categorical_feature": [1]})
    x[:6, 1] = [-0.5, 3.7, -1, np.nan, 1e9, 40]
    x[6:10, 2] = [1e-35, -1e-35, float(np.float32(1e-35)), -float(np.float32(1e-35))]
    assert str(agrees(trained, x).signature.inputs["features"]) == "features: float64[rows, 3]"


def test_categories_past_float64_keep_their_values():
    def ids(frame):
        return frame.assign(store=frame.store.cat.rename_categories(lambda x: 2**60 + x))

    model = agrees(regressor(ids(FRAME)), ids(FRESH))
    assert model.signature.inputs["store"].dtype is tw.Int64


def test_an_ordered_category_is_found_by_its_range_or_refused():
    agrees(regressor(FRAME.assign(city=FRAME.city.cat.as_ordered())), FRESH)
    frame = pd.DataFrame({"a": FRAME.member, "b": pd.Categorical(TARGET > 2, ordered=True)})
    with pytest.raises(tw.ModelError, match="which of 'a', 'b' was a pandas category"):
        tw.load(regressor(frame))
    frame["b"] = frame.b.cat.as_unordered()
    agrees(regressor(frame), frame)


@pytest.mark.parametrize("saved_as", [bytes, lambda x: b"\xef\xbb\xbf" + x.replace(b"\n", b"\r\n")])
def test_a_file_stops_at_the_best_iteration(tmp_path, saved_as):
    noise = np.random.default_rng(0).permutation(TARGET)
    stopping = {
        "eval_X": FRAME,
        "eval_y": noise,
        "callbacks": [lightgbm.early_stopping(2, False, False)],
    }
    trained, path = regressor(fit=stopping), tmp_path / "model.txt"
    assert trained.best_iteration_ < 6
    trained.booster_.save_model(path)
    path.write_bytes(saved_as(path.read_bytes()))
    agrees(trained, FRESH, path)


def test_a_booster_of_two_classes_is_a_classifier():
    booster = lightgbm.LGBMClassifier(**QUICK).fit(FRAME, TARGET > 2).booster_
    found = outputs_of(tw.load(booster), FRESH)
    np.testing.assert_allclose(found["probabilities"][:, 1], booster.predict(FRESH), 1e-12)


def test_a_custom_objective_is_refused():
    trained = regressor(objective=lambda y, score: (score - y, np.ones_like(y)))
    with pytest.raises(tw.ModelError, match=r"Cannot load the LGBMRegressor.*'custom'"):
        tw.load(trained)


def test_empty_text_as_a_category_is_refused():
    with pytest.raises(tw.ModelError, match="the empty text"):
        tw.load(regressor(FRAME.assign(city=FRAME.city.cat.rename_categories({"Zug": ""}))))


def test_a_library_whose_meaning_changed_is_refused(monkeypatch):
    trained, predict = regressor(), lightgbm.Booster.predict

    def with_strict_comparisons(self, rows, **options):
        return predict(self, rows.assign(age=np.nextafter(rows.age, np.inf)), **options)

    monkeypatch.setattr(lightgbm.Booster, "predict", with_strict_comparisons)
    with pytest.raises(tw.ModelError, match="where our reading of it gives"):
        tw.load(trained)


def test_ids_that_no_input_could_hold_are_refused_until_they_are_text():
    ids = FRAME.store.cat.rename_categories(lambda x: 2**63 + 100 + x)
    with pytest.raises(tw.ModelError, match="Convert the column to text"):
        tw.load(regressor(FRAME.assign(store=ids)))
    frame = FRAME.assign(store=ids.cat.rename_categories(str))
    agrees(regressor(frame), frame)
