"""What a row's answer holds: its own list, nothing of its neighbours, and named categories."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tensorwright as tw
from tensorwright.serving._protocols.kserve.codec import INFERENCE_SERVICE, MESSAGES
from tests.support.serving import ROOT, WAYS, serving, wait_for

LISTS = tw.Signature(
    [tw.Field("x", tw.Int64, ["n"])],
    [
        tw.Field("below", tw.Int64, ["n", "longest"], count="count"),
        tw.Field("word", tw.String, ["n", "longest"], count="count"),
        tw.Field("count", tw.Int64, ["n"]),
    ],
)


def count_down(inputs):
    x = inputs["x"].numpy()
    below = np.maximum(x[:, None] - np.arange(x.max()), 0)
    return {"below": below, "word": np.where(below > 0, "w", ""), "count": x}


@pytest.fixture(scope="module")
def lists():
    with serving(tw.serving.Function(count_down, LISTS), batch=True) as server:
        yield server


@pytest.mark.parametrize("way", WAYS, ids="-".join)
def test_as_tensors_lists_are_padded_to_the_longest(lists, way):
    with lists.client("m", *way, signature=LISTS) as client:
        assert {name: x.tolist() for name, x in client.run({"x": [2, 0, 1]}).items()} == {
            "below": [[2, 1], [0, 0], [1, 0]],
            "word": [["w", "w"], ["", ""], ["w", ""]],
            "count": [2, 0, 1],
        }
        empty = client.run({"x": [0, 0]})
        assert empty["below"].shape == empty["word"].shape == tw.Shape([2, 0])


def test_as_rows_each_list_has_its_own_length(lists):
    wanted = [([2, 1], ["w", "w"]), ([], []), ([1], ["w"])]
    predictions = lists.request("/v1/models/m:predict", {"instances": [2, 0, 1]})[1]["predictions"]
    records = lists.request("/models/m/predict", [{"x": x} for x in (2, 0, 1)])[1]
    for rows in (predictions, records):
        assert [(row["below"], row["word"]) for row in rows] == wanted


@pytest.mark.parametrize("outputs", [None, ["below"]])
def test_a_requests_lists_are_as_wide_in_a_batch_as_alone(gate, outputs):
    def held(inputs):
        gate(inputs)
        return count_down(inputs)

    with (
        serving(tw.serving.Function(held, LISTS), batch=True) as server,
        server.client() as client,
        ThreadPoolExecutor(3) as pool,
    ):
        pool.submit(client.run, {"x": [0]})
        wait_for(lambda: gate.calls)
        calls = [pool.submit(client.run, {"x": [x]}, outputs=outputs) for x in (1, 3)]
        wait_for(lambda: server.metric("queue_length") == 2)
        gate.opened.set()
        assert [call.result()["below"].tolist() for call in calls] == [[[1]], [[3, 2, 1]]]
        assert server.request("/v2/models/m")[1]["outputs"][0]["parameters"] == {"count": "count"}


def test_entities_are_served_as_a_session_finds_them():
    path = ROOT / "tests" / "fixtures" / "host-ops-2-entities.onnx"
    texts = ["a quiet film. " * 30, "", "loud films!"]
    with tw.Session(path) as session, serving(path) as server:
        wanted = session.run({"text": texts})
        assert wanted["count"].numpy().any()
        for way in WAYS:
            with server.client("m", *way) as client:
                assert client.run({"text": texts}) == wanted
        records = server.request("/models/m/predict", [{"text": text} for text in texts])[1]
        rows = session.map({"text": text} for text in texts)
        assert [x["end"] for x in records] == [row["end"].tolist() for row in rows]


def scaled():
    x = tw.placeholder(tw.Float32, ["n"], "x")
    return tw.Model.from_outputs({"y": x / tw.max(x, axis=0)})


def test_a_model_that_mixes_rows_is_not_batched():
    with pytest.raises(tw.ModelError, match="Without --batch"), serving(scaled(), batch=True):
        pass
    records = [{"x": 1}, {"x": 4}]
    with serving(scaled()) as server:
        status, reply = server.request("/models/m/predict", records)
        assert (status, "--no-batchable" in reply["error"]) == (400, True)
        assert server.request("/v1/models/m:predict", {"inputs": [1, 4]})[1]["outputs"] == [0.25, 1]
    for batch in (False, True):
        with serving(scaled(), batch=batch, batchable=False) as server:
            assert server.request("/models/m/predict", records)[1] == [{"y": 1}, {"y": 1}]
            reply = server.request("/v1/models/m:predict", {"inputs": [1, 4]})[1]
            assert reply["outputs"] == [0.25, 1]


def test_metadata_and_the_openapi_page_name_features_and_categories():
    signature = tw.Signature(
        [
            tw.Field("plan", tw.String, ["n"], categories=["basic", "équipe"]),
            tw.Field("x", tw.Float64, ["n", 2]),
        ],
        [tw.Field("p", tw.Float64, ["n", 2], labels=["stay", "go"])],
    )
    function = tw.serving.Function(lambda inputs: {"p": inputs["x"]}, signature)
    with serving(function, inputs={"x": ["age", "income"]}) as server:
        metadata = server.request("/v2/models/m")[1]
        assert metadata["inputs"][0]["parameters"] == {"categories": ["basic", "équipe"]}
        assert metadata["outputs"][0]["parameters"] == {"labels": ["stay", "go"]}
        request = MESSAGES.write("ModelRequest", name="m")
        data = server.call(f"{INFERENCE_SERVICE}ModelMetadata", request)[1]
        plan = MESSAGES.read("ModelMetadataResponse", data).inputs[0]
        assert json.loads(plan.parameters["categories"].string_param) == ["basic", "équipe"]

        operation = server.request("/openapi.json")[1]["paths"]["/models/m/predict"]["post"]
        body = operation["requestBody"]["content"]["application/json"]
        keys = body["schema"]["oneOf"][0]["properties"]
        assert list(keys) == ["plan", "age", "income"]
        assert {"enum": ["basic", "équipe"]} in keys["plan"]["anyOf"]
        example = body["examples"]["m"]["value"]
        status, reply = server.request("/models/m/predict", example)
        assert status == 200
        replies = operation["responses"]["200"]["content"]["application/json"]
        described = replies["schema"]["oneOf"][0]["properties"]
        assert (described.keys(), described["p"]["maxItems"]) == (reply.keys(), 2)
