"""Who may call the server, and what its replies and messages give away."""

import json
import pickle
import sys
from pathlib import Path

import pytest

import tensorwright as tw
from tensorwright.serving import Client, Function, serve
from tensorwright.serving._core.access import check_exposure
from tensorwright.serving._protocols.kserve.codec import INFERENCE_SERVICE, MESSAGES
from tensorwright.serving._server.server import Server
from tests.support.models import DIGITS
from tests.support.serving import WAYS, adder, logged, options, publish, serve_command, serving

DATABASE = "postgresql://app:hunter2@db/customers"


def fail(inputs):
    raise ConnectionError(f"cannot reach {DATABASE}")


@pytest.fixture(scope="module")
def failing():
    query, text = (tw.Field(name, tw.String, ["n"]) for name in ("query", "text"))
    optional = tw.Field("query", tw.String, ["n"], optional=True)
    models = {
        "m": tw.Signature([text, optional], [tw.Field("embedding", tw.Float32, ["n", 2])]),
        "rerank": tw.Signature([query, text], [tw.Field("score", tw.Float32, ["n"])]),
    }
    with (
        serving(Function(fail, models["m"])) as embedder,
        serving(Function(fail, models["rerank"])) as reranker,
    ):
        yield embedder, reranker


def check_only_the_log_knows(caplog, told):
    assert "ConnectionError" not in told and "postgresql" not in told
    assert "cannot reach postgresql://app:***@db" in logged(caplog, told)["error"]
    assert "in fail" in caplog.text and "hunter2" not in caplog.text


@pytest.mark.parametrize("way", WAYS)
def test_a_failure_gives_a_client_an_id_and_the_log_the_details(failing, caplog, way):
    with failing[0].client("m", *way) as client, pytest.raises(tw.RunError) as caught:
        client.run({"text": ["a"]})
    check_only_the_log_knows(caplog, str(caught.value))


def test_so_does_one_on_an_applications_route_or_a_stream(failing, caplog):
    embedder, reranker = failing
    for status, reply in (
        embedder.request("/v1/embeddings", {"input": "a"}),
        embedder.request("/models/m/predict", {"text": "a"}),
        reranker.request("/v2/rerank", {"query": "a", "documents": ["b"]}),
    ):
        assert status == 500
        check_only_the_log_knows(caplog, json.dumps(reply))
    tensor = {"name": "text", "datatype": "BYTES", "shape": [1]}
    request = MESSAGES.write("ModelInferRequest", inputs=[tensor], raw_input_contents=[bytes(4)])
    with embedder.channel() as channel:
        [item] = channel.stream_stream(f"{INFERENCE_SERVICE}ModelStreamInfer")(iter([request]))
    check_only_the_log_knows(caplog, MESSAGES.read("ModelStreamInferResponse", item).error_message)


@pytest.mark.parametrize("engine", ["auto", "onnxruntime"])
def test_a_callers_mistake_shows_no_source_line(engine):
    table = tw.constant([10, 20])
    model = tw.Model.from_outputs({"y": table[tw.placeholder(tw.Int64, ["n"], "i")]})
    with tw.Session(model, engine) as session, serving(session) as server:
        with pytest.raises(tw.InputError, match=Path(__file__).name):
            session.run({"i": [7]})
        status, reply = server.request("/v1/models/m:predict", {"inputs": [7]})
    assert (status, reply["error"]) == (
        400,
        "Input 'i' is out of range for the model: it has 7, and the values go from 0 to 1.",
    )


def test_a_broken_version_shows_no_path(tmp_path, caplog):
    publish(tmp_path / "1", adder(1))
    publish(tmp_path / "2", b"damaged")
    with serving(tmp_path) as server:
        replies = [
            server.request("/v1/models/m"),
            server.request("/v2/repository/index", {}),
            server.request("/v2/models/m/versions/2/infer", {}),
        ]
    for reply in map(json.dumps, replies):
        assert tmp_path.name not in reply
        assert str(tmp_path) in logged(caplog, reply)["error"]


@pytest.mark.parametrize(
    ("origin", "is_answered"),
    [
        ("http://localhost:3000", True),
        ("https://app.localhost", True),
        ("http://127.0.0.1:8000", True),
        ("http://[::1]:8000", True),
        ("https://other.example", False),
        ("http://localhost.other.example", False),
        ("http://127.0.0.1.other.example", False),
        ("http://[", False),
        ("null", False),
    ],
)
def test_with_no_token_only_this_machines_pages_are_answered(digits, origin, is_answered):
    assert digits.request("/v2", headers={"origin": origin})[0] == (200 if is_answered else 403)
    code, _ = digits.call(f"{INFERENCE_SERVICE}ServerMetadata", b"", metadata=[("origin", origin)])
    assert code == ("OK" if is_answered else "PERMISSION_DENIED")


def test_with_a_token_any_page_that_has_it_is_answered():
    with serving(DIGITS, token="secret") as server:
        headers = {"origin": "https://other.example"}
        assert server.request("/v2", headers=headers)[0] == 401
        assert server.request("/v2", headers=headers | {"authorization": "Bearer secret"})[0] == 200


def test_serve_takes_its_token_from_the_environment(monkeypatch):
    tokens = []
    monkeypatch.setenv("TENSORWRIGHT_TOKEN", "secret\n")
    monkeypatch.setattr(Server, "run", lambda server, _: tokens.append(server._options.token))
    for token in (None, "given"):
        serve(DIGITS, http_port=0, grpc_port=0, token=token)
    assert tokens == ["secret", "given"]
    with pytest.raises(tw.InputError, match="contradicts"):
        serve(DIGITS, http_port=0, grpc_port=0, no_token=True)


@pytest.mark.parametrize("address", ["0.0.0.0", "::", "192.0.2.1"])
def test_listening_beyond_loopback_needs_a_token_or_a_waiver(address):
    with pytest.raises(tw.InputError, match="--no-token"):
        check_exposure(address, options(host=address))
    for way_on in ({"token": "secret"}, {"no_token": True}):
        check_exposure(address, options(host=address, **way_on))


@pytest.mark.parametrize(
    "url", ["http://:hunter2@localhost", "ftp://me:hunter2@localhost", "grpc://me:a/hunter2@[::1"]
)
def test_no_message_holds_a_password(url):
    with pytest.raises(tw.InputError) as caught:
        Client(url, "m")
    assert b"hunter2" not in pickle.dumps(caught.value)


@pytest.mark.parametrize(
    ("given", "shown"),
    [
        ("s3://key:se/cr@t@bucket/a", "s3://key:***@bucket/a"),
        (
            "https://host/a?x=1&X-Amz-Signature=abc&y=2",
            "https://host/a?x=1&X-Amz-Signature=***&y=2",
        ),
        ("hf://owner/repo@v2 http://host:80/a@b", "hf://owner/repo@v2 http://host:80/a@b"),
    ],
)
def test_only_the_secret_parts_of_a_url_are_blanked(given, shown):
    assert str(tw.InputError(given)) == shown


@pytest.mark.slow
def test_workers_run_none_of_the_working_folders_code(tmp_path):
    (tmp_path / "signal.py").write_text("open('ran', 'w').close()")
    program = [Path(sys.executable).with_name("tensorwright")]  # `python -m` adds the folder.
    with serve_command(DIGITS, "--workers", 2, program=program, cwd=tmp_path) as server:
        assert server.request("/v2/health/ready")[0] == 200
    assert not (tmp_path / "ran").exists()
