"""The routes that applications call as they are: OpenAI's, Cohere's, and plain records."""

import base64
import re

import numpy as np
import pytest

import tensorwright as tw
from tests.sources.checkpoints import lookup_repository
from tests.support.models import parse
from tests.support.raw_inputs import photo, saved, text_models, write_json
from tests.support.serving import serving

TEXTS = ["a quiet film.", "", "loud films!"]
LONG = "a quiet film. " * 12


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("applications")
    write_json(folder / "rerank" / "tokenizer_config.json", model_max_length=40)
    models = text_models(folder)
    tw.load(models / "rerank.onnx", long_text="cut").save(models / "rerank.onnx")
    return models


@pytest.fixture(scope="module")
def server(models):
    with serving(models, name=None) as server:
        yield server


def expected(models, name, **inputs):
    with tw.Session(models / f"{name}.onnx") as session:
        return {key: x.numpy() for key, x in session.run(inputs).items()}


@pytest.mark.parametrize("copies", [1, 3000])
def test_embeddings(server, models, copies):
    vectors = np.tile(expected(models, "embed", text=TEXTS)["embedding"], (copies, 1))
    request = {"model": "embed", "input": TEXTS * copies, "user": "u", "dimensions": None}
    reply = server.request("/v1/embeddings", request)[1]
    np.testing.assert_allclose([x["embedding"] for x in reply["data"]], vectors, atol=1e-5)
    assert [x["index"] for x in reply["data"]] == list(range(3 * copies))
    assert reply["usage"] == dict.fromkeys(["prompt_tokens", "total_tokens"], 14 * copies)
    request |= {"input": TEXTS[0], "encoding_format": "base64", "dimensions": vectors.shape[1]}
    [entry] = server.request("/v1/embeddings", request)[1]["data"]
    found = np.frombuffer(base64.b64decode(entry["embedding"]), "<f4")
    np.testing.assert_allclose(found, vectors[0], atol=1e-5)


@pytest.mark.parametrize(
    ("change", "status", "param", "words"),
    [
        ({"input": [[101, 7]]}, 400, "input", "check_embedding_ctx_length"),
        ({"input": [101, 7]}, 400, "input", "token ids"),
        ({"input": []}, 400, "input", "one or more"),
        ({"input": ["a", None]}, 400, "input", "a string"),
        ({"dimensions": 5000}, 400, "dimensions", "at most the model's"),
        ({"dimensions": 0}, 400, "dimensions", "1 or more"),
        ({"dimensions": True}, 400, "dimensions", "an integer"),
        ({"prompt_name": "query"}, 400, "prompt_name", "--prompt NAME=PREFIX"),
        ({"encoding_format": "int8"}, 400, "encoding_format", "base64"),
        ({"truncate": False}, 400, "truncate", "cannot honour"),
        ({"model": "digits"}, 400, "model", "does not embed"),
        ({"model": "text-embedding-3-small"}, 404, None, "'embed'"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(server, change, status, param, words):
    found, reply = server.request("/v1/embeddings", {"model": "embed", "input": "a"} | change)
    assert (found, reply["error"]["param"]) == (status, param)
    assert words in reply["error"]["message"]


def test_openais_route_refuses_long_text_unless_told_to_cut(server, models):
    request = {"model": "embed", "input": ["a film", LONG]}
    status, reply = server.request("/v1/embeddings", request)
    assert (status, reply["error"]["param"]) == (400, "input")
    assert re.search("Row 1.* 40 tokens.*--long-text cut", reply["error"]["message"])
    with serving(models, name=None, long_text="cut") as cutting:
        reply = cutting.request("/v1/embeddings", request)[1]
        assert reply["usage"]["prompt_tokens"] == 4 + 40
        wanted = expected(models, "embed", text=[LONG])["embedding"][0]
        np.testing.assert_allclose(reply["data"][1]["embedding"], wanted, atol=1e-5)
        assert cutting.metric("cut_texts_total", model="embed") == 1


@pytest.mark.parametrize("copies", [1, pytest.param(1500, marks=pytest.mark.slow)])
def test_other_routes_cut_as_the_models_library_does_and_count_it(server, copies):
    texts = [LONG, "a film", LONG] * copies
    for model, path, body in [
        ("rerank", "/v2/rerank", {"model": "rerank", "query": "a", "documents": texts}),
        ("embed", "/v1/models/embed:predict", {"instances": texts}),
        ("embed", "/models/embed/predict", [{"text": text} for text in texts]),
    ]:
        before = server.metric("cut_texts_total", model=model)
        assert server.request(path, body)[0] == 200
        assert server.metric("cut_texts_total", model=model) - before == 2 * copies


def test_every_route_refuses_long_text_when_told_to(models):
    with serving(models / "rerank.onnx", long_text="refuse") as server:
        status, reply = server.request("/v2/rerank", {"query": "a", "documents": ["a", LONG]})
        assert (status, "--long-text cut" in reply["message"]) == (400, True)


def test_fewer_dimensions_keep_a_unit_vectors_length(server, models):
    first = expected(models, "embed", text=TEXTS)["embedding"][:, :3]
    request = {"model": "embed", "input": TEXTS, "dimensions": 3}
    found = [x["embedding"] for x in server.request("/v1/embeddings", request)[1]["data"]]
    np.testing.assert_allclose(found, first / np.linalg.norm(first, axis=1)[:, None], atol=1e-5)
    fields = [tw.Field("text", tw.String, ["n"])], [tw.Field("embedding", tw.Float32, ["n", None])]
    unscaled = tw.serving.Function(lambda _: {"embedding": [[3, 4, 5]]}, tw.Signature(*fields))
    with serving(unscaled) as other:
        reply = other.request("/v1/embeddings", {"input": "a", "dimensions": 2})[1]
        assert reply["data"][0]["embedding"] == [3, 4]
        assert other.request("/v1/embeddings", {"input": "a", "dimensions": 4})[0] == 400


def test_one_path_describes_a_model_for_openai_and_tensorflow(server):
    assert "embed" in [entry["id"] for entry in server.request("/v1/models")[1]["data"]]
    assert list(server.request("/v1/models/embed")[1]) == ["model_version_status"]
    for headers in ({"User-Agent": "OpenAI/Go 1.0"}, {"Authorization": "Bearer unused"}):
        assert server.request("/v1/models/embed", headers=headers)[1]["id"] == "embed"


def test_a_request_overrides_a_default_query(tmp_path):
    lookup_repository(tmp_path, "ForSequenceClassification", {"": [0], "a": [1], "loud": [9]}, "s")
    with serving(tmp_path, task="rerank", defaults={"query": "loud"}) as server:
        [found] = server.request("/v2/rerank", {"query": "a", "documents": ["film"]})[1]["results"]
    with tw.Session(tmp_path, task="rerank") as session:
        score = session.run({"query": "a", "text": ["film"]})["score"].item()
    assert found["relevance_score"] == pytest.approx(score)


@pytest.mark.parametrize("path", ["/v1/rerank", "/v2/rerank"])
def test_reranking(server, path):
    request = {"model": "rerank", "query": "a", "documents": ["film", "quiet quiet", "quiet"]}
    results = server.request(path, request | {"top_n": 2, "return_documents": True})[1]["results"]
    assert [(x["index"], x["document"]["text"]) for x in results] == [
        (1, "quiet quiet"),
        (2, "quiet"),
    ]
    assert [x["relevance_score"] for x in results] == pytest.approx([0.5, 1 / (1 + np.e)])
    defaults = {"max_tokens_per_doc": 4096, "max_chunks_per_doc": 10, "priority": 0}
    assert server.request(path, request | defaults | {"rank_fields": ["text"]})[0] == 200
    for option in ({"max_tokens_per_doc": 5}, {"top_n": 0}, {"rank_fields": ["title"]}):
        status, reply = server.request(path, request | option)
        assert (status, next(iter(option)) in reply["message"]) == (400, True)


def test_a_picture_is_sent_as_bytes_or_in_base64(server, models):
    data = saved(photo().resize((64, 48)), "JPEG")
    wanted = expected(models, "pictures", image=[data])
    text = base64.b64encode(data).decode()
    for body in (data, {"image": text}, {"Image": {"b64": text}}):
        reply = server.request("/models/pictures/predict", body)[1]
        assert reply["label"] == wanted["label"][0]
        np.testing.assert_allclose(reply["probabilities"], wanted["probabilities"][0], atol=1e-5)
    status, reply = server.request("/models/pictures/predict", data[:300])
    assert (status, "damaged" in reply["error"]) == (400, True)


def test_records_bind_as_a_table_does():
    x, city = (
        tw.placeholder(tw.Float32, ["n", 3], "x"),
        tw.placeholder(tw.String, ["n"], "home_city"),
    )
    model = tw.Model.from_outputs({"y": x * 2, "where": tw.where(city == "", "?", city)})
    rows = [
        {"f10": 3, "f2": "2", "f1": 20000001, "Home City": "Paris", "note": [1, {}]},
        {"f1": None, "f2": float("nan"), "f10": 0.5, "home_city": float("nan")},
    ]
    with serving(model, inputs={"x": ["f*"]}) as server:
        assert server.request("/models/m/predict", rows)[1] == [
            {"y": [4e7, 4, 6], "where": "Paris"},
            {"y": ["NaN", "NaN", 1], "where": "?"},
        ]
        assert server.request("/models/m/predict", rows[0])[1]["where"] == "Paris"
        assert server.request("/models/m/predict", []) == (200, [])
        many = server.request("/models/m/predict", rows * 10_000)[1]
        assert (len(many), many[-2]["where"]) == (20_000, "Paris")
        for body, words in [
            ([rows[0], rows[0] | {"f2": "two"}], "Record 1, key 'f2'"),
            ({"f1": 1, "f2": 2, "f3": 3}, "no column 'home_city'"),
            ({"f1": 1, "f2": 2, "home_city": ""}, "3 values, but 2 columns"),
            ([[1, 2]], "Expected a record"),
        ]:
            status, reply = server.request("/models/m/predict", body)
            assert (status, words in reply["error"]) == (400, True), reply


def test_rows_of_different_lengths_in_one_request_are_padded():
    model = tw.load(parse("(int64[n, t] x) => (int64[n, t] y) { y = Neg(x) }"))
    rows, negated = [[1, 2, 3], [4]], [[-1, -2, -3], [-4]]
    with serving(model, batch=True, pad={"x": 0}) as server:
        assert (
            server.request("/v1/models/m:predict", {"instances": rows})[1]["predictions"] == negated
        )
        assert (
            server.request("/v1/models/m:predict", {"inputs": {"x": rows}})[1]["outputs"] == negated
        )
        records = server.request("/models/m/predict", [{"x": row} for row in rows])[1]
        assert [record["y"] for record in records] == negated


def test_each_example_in_the_description_is_answered(server):
    paths = server.request("/openapi.json")[1]["paths"]
    for path in ("/v1/embeddings", "/v2/rerank", "/models/{model}/predict"):
        examples = paths[path]["post"]["requestBody"]["content"]["application/json"]["examples"]
        statuses = {
            server.request(path.format(model=n), x["value"])[0] for n, x in examples.items()
        }
        assert statuses == {200}
    for protocol in ("openai", "cohere", "records"):
        assert server.metric("request_seconds_count", protocol=protocol, code="OK")
