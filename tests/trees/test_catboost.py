"""CatBoost's objects and files, against its own `predict`."""

import json

import catboost
import numpy as np
import pytest

import tensorwright as tw
from tests.trees.frames import agrees, classes_of, customers, outputs_of

QUICK = {"iterations": 4, "depth": 4, "verbose": False, "thread_count": 1}
QUICK |= {"allow_writing_files": False, "border_count": 32}
WHOLE, TARGET = customers(0, text="str")
FRAME, FRESH = (x.drop(columns="city") for x in (WHOLE, customers(1, text="str")[0]))


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"nan_mode": "Max"},
        {"grow_policy": "Lossguide"},
        *({"loss_function": x} for x in ["Poisson", "Tweedie:variance_power=1.5", "MAE"]),
        *({"loss_function": x} for x in ["RMSEWithUncertainty", "MultiQuantile:alpha=0.2,0.8"]),
    ],
    ids=str,
)
def test_regressors(options):
    agrees(
        catboost.CatBoostRegressor(**QUICK | options).fit(FRAME, np.abs(TARGET)), FRESH, None, 1e-7
    )


@pytest.mark.parametrize(
    ("classes", "options"),
    [
        (["stays", "leaves"], {}),
        ([False, True], {}),
        ([0.0, 1.0], {"loss_function": "CrossEntropy"}),
        ([7, -2, 30], {"grow_policy": "Depthwise"}),
        ([0.5, 1.0, 2.0], {"loss_function": "MultiClassOneVsAll"}),
    ],
)
def test_classifiers(classes, options):
    labels = np.array(classes)[classes_of(TARGET, len(classes))]
    agrees(catboost.CatBoostClassifier(**QUICK | options).fit(FRAME, labels), FRESH, None, 1e-7)


def test_a_ranker_many_labels_and_a_moved_threshold():
    groups = np.arange(len(FRAME)) // 40
    agrees(
        catboost.CatBoostRanker(**QUICK).fit(FRAME, classes_of(TARGET, 3), group_id=groups), FRESH
    )
    many = catboost.CatBoostClassifier(**QUICK, loss_function="MultiLogloss")
    agrees(many.fit(FRAME, np.c_[TARGET > 2, FRAME.member] * 1), FRESH, None, 1e-7)
    trained = catboost.CatBoostClassifier(**QUICK).fit(FRAME.to_numpy(float), (TARGET > 2) * 1)
    trained.set_probability_threshold(0.7)
    agrees(trained, FRESH.to_numpy(float), None, 1e-7)


@pytest.mark.parametrize("form", ["cbm", "json"])
def test_files(tmp_path, form):
    trained = catboost.CatBoostRegressor(**QUICK, loss_function="Poisson").fit(
        FRAME, np.abs(TARGET)
    )
    trained.save_model(path := tmp_path / f"model.{form}", format=form)
    agrees(trained, FRESH, path, 1e-7)
    path.write_bytes(path.read_bytes()[:-300])
    with pytest.raises(tw.ModelError):
        tw.load(path)


def test_categories_need_one_hot_splits_and_their_values(tmp_path):
    frame = WHOLE.fillna({"city": "none"})
    pool = catboost.Pool(frame, TARGET, cat_features=["city", "store"])
    with pytest.raises(tw.ModelError, match=r"statistics of categories.*one_hot_max_size"):
        tw.load(catboost.CatBoostRegressor(**QUICK).fit(pool))
    trained = catboost.CatBoostRegressor(**QUICK | {"iterations": 30}, one_hot_max_size=40).fit(
        pool
    )
    with pytest.raises(tw.ModelError, match=r"only hashes .* pool=training_pool"):
        tw.load(trained)
    trained.save_model(path := tmp_path / "model.json", format="json", pool=pool)
    agrees(trained, frame.replace({"city": {"Lima": "Bergen"}}), path)


@pytest.mark.parametrize("classes", [["stays", "leaves"], ["low", "middle", "high"]])
def test_classes_are_found_where_older_releases_kept_them(tmp_path, classes):
    labels = np.array(classes)[classes_of(TARGET, len(classes))]
    trained = catboost.CatBoostClassifier(**QUICK).fit(FRAME, labels)
    about = trained.get_metadata()
    stated = json.loads(about["class_params"])
    del about["class_params"], stated["class_label_type"]
    if len(classes) > 2:
        about["multiclass_params"] = json.dumps(stated)
    trained.save_model(path := tmp_path / "older.cbm")
    wanted = catboost.CatBoostClassifier().load_model(path).predict(FRESH).ravel().tolist()
    assert list(outputs_of(tw.load(path), FRESH)["label"]) == wanted and {*wanted} == {*classes}
