"""Tree models are served from their libraries' own files, with those libraries' answers."""

import json

import numpy as np
import pytest
import xgboost
from catboost import CatBoostClassifier
from lightgbm import LGBMClassifier

from tests.support.cli import tensorwright
from tests.support.serving import WAYS, adder, serving
from tests.trees.frames import CITIES, classes_of, customers, feeds_of

FRAME, TARGET = customers(0)
RECORDS = json.loads(FRAME[:40].to_json(orient="records", double_precision=15))


@pytest.fixture(scope="module")
def trained():
    classes = classes_of(TARGET, 2)
    settings = {"n_estimators": 5, "n_jobs": 1}
    return {
        "xgb": xgboost.XGBClassifier(enable_categorical=True, **settings).fit(FRAME, classes),
        "lgb": LGBMClassifier(verbose=-1, **settings).fit(FRAME, classes),
    }


@pytest.fixture(scope="module")
def folder(trained, tmp_path_factory):
    folder = tmp_path_factory.mktemp("trees")
    trained["xgb"].save_model(folder / "xgb.ubj")
    (folder / "lgb" / "2").mkdir(parents=True)
    trained["lgb"].booster_.save_model(folder / "lgb" / "2" / "model.txt")
    (folder / "lgb" / "2" / "README.txt").write_text("tree model for churn")
    (folder / "notes.json").write_text("{}")
    (folder / "add.onnx").write_bytes(adder(1))
    trained["xgb"].save_model(folder / "add.json")
    return folder


@pytest.fixture(scope="module")
def server(folder):
    with serving(folder, name=None, contributions=True) as server:
        yield server


@pytest.mark.parametrize("name", ["xgb", "lgb"])
def test_records_get_the_librarys_scores_and_reasons(server, trained, name):
    replies = server.request(f"/models/{name}/predict", RECORDS)[1]
    wanted = trained[name].predict_proba(FRAME[:40])
    np.testing.assert_allclose([x["probabilities"] for x in replies], wanted, atol=1e-6)
    margins = [sum(x["contributions"]) for x in replies]
    np.testing.assert_allclose(margins, np.log(wanted[:, 1] / wanted[:, 0]), atol=1e-5)
    assert server.request(f"/models/{name}/predict", RECORDS[3])[1] == replies[3]


@pytest.mark.parametrize("way", [way for way in WAYS if "hydrosphere" not in way[0]], ids="-".join)
def test_so_do_tensors(server, trained, way):
    with server.client("xgb", *way) as client:
        found = client.run(feeds_of(client, FRAME[:40]))["probabilities"]
    np.testing.assert_allclose(found, trained["xgb"].predict_proba(FRAME[:40]), atol=1e-6)


def test_features_and_their_categories_are_published(server):
    assert {x["id"] for x in server.request("/v1/models")[1]["data"]} == {"xgb", "lgb", "add"}
    assert server.request("/models/add/predict", {"x": 1})[1] == {"y": 2}
    paths = server.request("/openapi.json")[1]["paths"]
    for name in ("xgb", "lgb"):
        inputs = server.request(f"/v2/models/{name}")[1]["inputs"]
        assert [x["name"] for x in inputs] == list(FRAME)
        assert set(inputs[1]["parameters"]["categories"]) == set(CITIES)
        body = paths[f"/models/{name}/predict"]["post"]["requestBody"]["content"]
        schema, examples = body["application/json"].values()
        assert set(schema["oneOf"][0]["properties"]["city"]["anyOf"][0]["enum"]) == set(CITIES)
        assert server.request(f"/models/{name}/predict", examples[name]["value"])[0] == 200


def test_a_category_that_the_library_refuses_is_the_callers_mistake(server):
    status, reply = server.request("/models/xgb/predict", [RECORDS[0], RECORDS[1] | {"city": "Ur"}])
    assert (status, "Record 1" in reply["error"]) == (400, True), reply


def test_a_file_or_a_trained_object_is_a_source_too(folder, trained, server, caplog):
    wanted = server.request("/models/xgb/predict", RECORDS[0])[1]
    with serving([folder / "xgb.ubj", trained["xgb"]], name=None, contributions=True) as other:
        for name in ("xgb", "model"):
            assert other.request(f"/models/{name}/predict", RECORDS[0])[1] == wanted
    assert "not_warmed" not in caplog.text


def test_the_other_commands_take_contributions(folder):
    shown = tensorwright("inspect", folder / "xgb.ubj", "--contributions").out
    assert "'bias'" in shown and "'New York'" in shown
    assert tensorwright("inspect", folder / "add.onnx", "--contributions").status == 1


def test_a_tensor_of_another_type_gets_advice_for_the_wire(server):
    inputs = [{"name": next(iter(FRAME)), "datatype": "BOOL", "shape": [1], "data": [True]}]
    status, reply = server.request("/v2/models/xgb/infer", {"inputs": inputs})
    assert status == 400 and reply["error"].endswith("float64, with 1 for true and 0 for false.")


@pytest.mark.parametrize("format", ["cbm", "json"])
def test_catboosts_files_are_served(tmp_path, format):
    numbers, path = FRAME.select_dtypes("number"), tmp_path / f"model.{format}"
    trained = CatBoostClassifier(5, verbose=0, thread_count=1, allow_writing_files=False)
    trained.fit(numbers, classes_of(TARGET, 2)).save_model(str(path), format)
    with serving(path) as server:
        found = [x["probabilities"] for x in server.request("/models/m/predict", RECORDS)[1]]
    np.testing.assert_allclose(found, trained.predict_proba(numbers[:40]), atol=1e-12)
