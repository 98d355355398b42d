"""OpenAI's and Cohere's own clients call our server, on loopback."""

from pathlib import Path

import numpy as np
import pytest

import tensorwright as tw
from tests.serving.reciter import reciter
from tests.support.peers import peer
from tests.support.raw_inputs import text_models
from tests.support.serving import ROOT, serving
from tests.support.sound import chirps, wav

DOCUMENTS = ["film", "quiet quiet", "quiet"]


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    models = text_models(tmp_path_factory.mktemp("applications"))
    reciter(models / "chat")
    (models / "whisper").symlink_to(ROOT / "tests" / "fixtures" / "whisper")
    return models


@pytest.fixture(scope="module")
def call(models):
    with (
        serving(models, name=None, token="secret") as server,
        peer("clients", Path(__file__).with_name("clients.py")) as clients,
    ):
        yield lambda kind, method, token="secret", strict=False, **options: clients(
            "call", kind, server.http, token, method, options, strict
        )


def test_openai(call, models):
    with tw.Session(models / "embed.onnx") as session:
        expected = session.run({"text": DOCUMENTS})["embedding"].numpy()
    for options in ({}, {"encoding_format": "float"}):
        reply = call("OpenAI", "embeddings.create", model="embed", input=DOCUMENTS, **options)
        np.testing.assert_allclose([x["embedding"] for x in reply["data"]], expected, atol=1e-5)
        assert reply["usage"]["prompt_tokens"] == 10
    assert "embed" in [model["id"] for model in call("OpenAI", "models.list")["data"]]
    assert call("OpenAI", "models.retrieve", model="embed")["id"] == "embed"
    assert call("OpenAI", "models.retrieve", model="absent")[0] == "NotFoundError"
    reply = call("OpenAI", "embeddings.create", model="embed", input="a", dimensions=2)
    assert len(reply["data"][0]["embedding"]) == 2
    kind, body = call("OpenAI", "embeddings.create", model="embed", input="film " * 50)
    assert (kind, body["param"]) == ("BadRequestError", "input")
    assert call("OpenAI", "embeddings.create", model="absent", input="a")[0] == "NotFoundError"
    assert call("OpenAI", "models.list", "wrong")[0] == "AuthenticationError"


def test_openai_chats_and_completes(call):
    """`strict` has the client check each reply against OpenAI's own schema."""
    asked = {"model": "chat", "strict": True, "stop": "y"}
    chat = asked | {"messages": [{"role": "user", "content": "t"}]}
    reply = call("OpenAI", "chat.completions.create", **chat)
    [choice] = reply["choices"]
    assert (choice["message"]["content"], reply["usage"]["total_tokens"]) == ("uvwx", 7)
    streamed = {"stream": True, "stream_options": {"include_usage": True}}
    *chunks, last = call("OpenAI", "chat.completions.create", **chat, **streamed)
    assert "".join(x["choices"][0]["delta"]["content"] or "" for x in chunks) == "uvwx"
    assert last["usage"] == reply["usage"]
    chat["messages"] += [choice["message"], {"role": "user", "content": "v"}]
    reply = call("OpenAI", "chat.completions.create", **chat)
    assert reply["choices"][0]["message"]["content"] == "wx"
    tools = [{"type": "function", "function": {"name": "f"}}]
    kind, body = call("OpenAI", "chat.completions.create", **chat, tools=tools, stream=True)
    assert (kind, body["param"]) == ("BadRequestError", "tools")

    assert call("OpenAI", "completions.create", prompt="t", **asked)["choices"][0]["text"] == "uvwx"
    # The client's schema has no null finish_reason, which OpenAI's own chunks have too.
    chunks = call("OpenAI", "completions.create", prompt="t", stream=True, model="chat")
    assert "".join(x["choices"][0]["text"] for x in chunks) == "uvwxyz"


def test_openai_transcribes(call, models):
    recording = wav(chirps(2))
    with tw.Session(models / "whisper") as session:
        [wanted] = session.map([{"audio": recording}])

    def transcribe(**options):
        file = "a.wav", recording
        return call("OpenAI", "audio.transcriptions.create", model="whisper", file=file, **options)

    assert transcribe(strict=True, temperature=0)["text"] == wanted["text"].item()
    assert transcribe(response_format="text") == f"{wanted['text'].item()}\n"
    for format in ("srt", "vtt"):
        assert transcribe(response_format=format).count(" --> ") == wanted["count"].item()
    verbose = transcribe(response_format="verbose_json", timestamp_granularities=["segment"])
    assert [x["text"] for x in verbose["segments"]] == wanted["segment"].tolist()
    assert transcribe(language="xx")[0] == "BadRequestError"


@pytest.mark.parametrize("kind", ["Client", "ClientV2"])
def test_cohere(call, kind):
    request = {"model": "rerank", "query": "a", "documents": DOCUMENTS, "top_n": 2}
    defaults = {
        "Client": {"max_chunks_per_doc": 10, "rank_fields": ["text"], "return_documents": False},
        "ClientV2": {"max_tokens_per_doc": 4096, "priority": 0},
    }
    results = call(kind, "rerank", **request, **defaults[kind])["results"]
    assert [(x["index"], round(x["relevance_score"], 2)) for x in results] == [(1, 0.5), (2, 0.27)]
    error, body = call(kind, "rerank", model="embed", query="a", documents=DOCUMENTS)
    assert (error, "does not rerank" in body["message"]) == ("BadRequestError", True)
