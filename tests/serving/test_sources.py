"""What a server can be given: pretrained folders, several sources, and options for them."""

import pytest

import tensorwright as tw
from tests.support.cli import tensorwright
from tests.support.raw_inputs import text_repository, update_json
from tests.support.serving import adder, publish, serve_command, serving, wait_for

TEXT = "a quiet film. loud films!"


def names(server):
    return {entry["id"] for entry in server.request("/v1/models")[1]["data"]}


def embedded(server, model):
    status, reply = server.request("/v1/embeddings", {"model": model, "input": TEXT})
    assert status == 200, reply
    return reply["data"][0]["embedding"]


def embedding(folder, text=TEXT, **options):
    with tw.Session(tw.pretrained(folder, **options)) as session:
        return pytest.approx(session.run({"text": [text]})["embedding"].numpy()[0], abs=1e-5)


def test_a_pretrained_folder_is_one_model_and_follows_its_files(tmp_path):
    folder = text_repository(tmp_path / "mini")
    with serving(folder, name=None) as server:
        assert embedded(server, "mini") == embedding(folder)
        update_json(
            folder / "1_Pooling" / "config.json",
            pooling_mode_mean_tokens=False,
            pooling_mode_cls_token=True,
        )
        changed = embedding(folder)
        wait_for(lambda: embedded(server, "mini") == changed)


@pytest.mark.slow
def test_a_folder_of_models_may_hold_pretrained_ones(tmp_path):
    plain = text_repository(tmp_path / "plain")
    versioned = text_repository(tmp_path / "versioned" / "3")
    (versioned / "onnx").mkdir()
    (versioned / "model.onnx").rename(versioned / "onnx" / "model.onnx")
    text_repository(tmp_path / "tensors" / "1")
    update_json(tmp_path / "config.json", owner="some other program")
    with serving(tmp_path, name=None) as server:
        assert names(server) == {"plain", "versioned", "tensors"}
        assert embedded(server, "plain") == embedded(server, "versioned") == embedding(plain)
        inputs = server.request("/v2/models/tensors")[1]["inputs"]
        assert "input_ids" in [entry["name"] for entry in inputs]


def test_several_sources_and_an_option_for_one_of_them(tmp_path):
    folder = text_repository(tmp_path / "mini")
    publish(tmp_path / "add" / "1", adder(1))
    sources = {"e": folder, "disk": tmp_path / "add", "held": tw.load(adder(5))}
    with serving(sources, name=None, pooling="cls") as server:

        def answer(name):
            return server.request(f"/models/{name}/predict", {"x": 0})[1]["y"]

        assert embedded(server, "e") == embedding(folder, pooling="cls") != embedding(folder)
        for version in (2, 3):
            publish(tmp_path / "add" / str(version), adder(version))
            wait_for(lambda version=version: answer("disk") == version)
        assert (answer("held"), names(server)) == (5, set(sources))


def test_prompts_and_dimensions_go_to_the_embedder_alone(tmp_path):
    folder = text_repository(tmp_path / "mini")
    classifier = text_repository(tmp_path / "mood", "classification")
    with serving([folder, classifier], name=None, prompts={"q": "loud "}, dimensions=5) as server:
        request = {"model": "mini", "input": "film", "prompt_name": "q"}
        [entry] = server.request("/v1/embeddings", request)[1]["data"]
        assert entry["embedding"] == embedding(folder, "loud film", dimensions=5)
        error = server.request("/v1/embeddings", request | {"prompt_name": "d"})[1]["error"]
        assert (error["param"], "'q'" in error["message"]) == ("prompt_name", True)
        assert server.request("/models/mood/predict", {"text": "a"})[1]["label"] in ("bad", "good")


def test_a_model_that_appears_later_cannot_take_anothers_name(tmp_path, caplog):
    (tmp_path / "a.onnx").write_bytes(adder(1))
    with serving([tmp_path, tw.load(adder(5))], name=None) as server:
        publish(tmp_path / "model" / "1", adder(9))
        publish(tmp_path / "z" / "1", adder(9))
        wait_for(lambda: "z" in names(server) and "another source's model" in caplog.text)
        assert server.request("/models/model/predict", {"x": 0})[1] == {"y": 5}


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("a.onnx old/a.onnx", "NAME=SOURCE"),
        ("a.onnx b=old/a.onnx --name c", "--name is for a single source"),
        ("a.onnx b=old/a.onnx --pooling cls", "(--pooling) applies to a pretrained"),
        ("a.onnx absent.onnx", "no such file"),
        ("a.onnx empty", "There is no model in"),
        ("a.onnx broken.onnx", "broken.onnx"),
        ("=a.onnx", "a model's name"),
    ],
)
def test_a_mistake_in_any_source_stops_the_start(tmp_path, monkeypatch, arguments, words):
    monkeypatch.chdir(tmp_path)
    for folder in ("old", "empty"):
        (tmp_path / folder).mkdir()
    for name, content in {"a": adder(1), "old/a": adder(2), "broken": b"no"}.items():
        (tmp_path / f"{name}.onnx").write_bytes(content)
    finished = tensorwright("serve", *arguments.split(), "--http-port", 0, "--grpc-port", 0)
    assert (finished.status, words in finished.err) == (1, True), finished.err


@pytest.mark.slow
def test_the_command_names_its_sources_and_sends_options_to_workers(tmp_path):
    folder = text_repository(tmp_path / "mini")
    (tmp_path / "k=1.onnx").write_bytes(adder(1))
    arguments = "e=mini", "k=1.onnx", "--pooling", "cls", "--workers", 2
    with serve_command(*arguments, cwd=tmp_path) as server:
        assert names(server) == {"e", "k=1"}
        assert embedded(server, "e") == embedding(folder, pooling="cls")
