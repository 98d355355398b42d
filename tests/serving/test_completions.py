"""Generation over OpenAI's routes and the others."""

import contextlib
import json
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest

import tensorwright as tw
from tensorwright._cli.call_files import read_inputs
from tensorwright._runtime.session import core_of
from tests.serving.reciter import reciter
from tests.support.models import DIGITS
from tests.support.raw_inputs import text_repository
from tests.support.serving import WAYS, serving, wait_for

CHAT, TEXT = "/v1/chat/completions", "/v1/completions"


def asking(content, **options):
    return {"model": "m", "messages": [{"role": "user", "content": content}], **options}


def events(body):
    *lines, end = body.decode().split("\n\n")
    assert not end and all(line.startswith("data: ") for line in lines)
    return [line[6:] if line == "data: [DONE]" else json.loads(line[6:]) for line in lines]


@pytest.fixture(scope="module")
def session(tmp_path_factory):
    with tw.Session(reciter(tmp_path_factory.mktemp("reciter"))) as session:
        yield session


@pytest.fixture(scope="module")
def server(session):
    with serving({"m": session, "digits": DIGITS}, name=None) as server:
        yield server


@pytest.mark.parametrize(
    ("options", "text", "reason", "tokens"),
    [
        ({}, "bcdefghijklmnopqrstuvwxyz", "stop", 26),
        ({"max_tokens": 3}, "bcd", "length", 3),
        ({"max_completion_tokens": 2, "frequency_penalty": 0.0, "tools": []}, "bc", "length", 2),
        ({"stop": "ef"}, "bcd", "stop", 5),
        ({"stop": ["cx", "g"], "temperature": 0, "top_p": 1, "user": "u"}, "bcdef", "stop", 6),
    ],
)
def test_a_chat_whole_and_streamed(server, options, text, reason, tokens):
    usage = {"prompt_tokens": 2, "completion_tokens": tokens, "total_tokens": tokens + 2}
    reply = server.request(CHAT, asking("a", **options))[1]
    [choice] = reply["choices"]
    assert (choice["message"]["content"], choice["finish_reason"]) == (text, reason)
    assert (reply["object"], reply["usage"]) == ("chat.completion", usage)

    streamed = asking("a", **options, stream=True, stream_options={"include_usage": True})
    *chunks, last, done = events(server.request(CHAT, streamed)[1])
    choices = [chunk["choices"][0] for chunk in chunks]
    assert "".join(x["delta"].get("content", "") for x in choices) == text
    assert [x["finish_reason"] for x in choices] == [None] * (len(choices) - 1) + [reason]
    assert [x["delta"].get("role") for x in choices[:2]] == ["assistant", None]
    assert (last["choices"], last["usage"], done) == ([], usage, "[DONE]")
    assert len({chunk["id"] for chunk in (*chunks, last)}) == 1


def test_a_stream_of_no_text_still_has_its_role_and_its_end(server):
    chunk, done = events(server.request(CHAT, asking("z", stream=True))[1])
    [choice] = chunk["choices"]
    assert (choice["delta"]["role"], choice["finish_reason"]) == ("assistant", "stop")
    assert ("usage" in chunk, done) == (False, "[DONE]")


def test_a_text_is_continued_with_no_template(server):
    request = {"model": "m", "prompt": ["a", "vw"], "n": 2}
    reply = server.request(TEXT, request)[1]
    wanted = ["bcdefghijklmnopq"] * 2 + ["xyz"] * 2
    assert [(x["index"], x["text"]) for x in reply["choices"]] == list(enumerate(wanted))
    assert reply["usage"] == {"prompt_tokens": 3, "completion_tokens": 40, "total_tokens": 43}
    texts = [""] * 4
    for chunk in events(server.request(TEXT, request | {"stream": True})[1])[:-1]:
        texts[chunk["choices"][0]["index"]] += chunk["choices"][0]["text"]
    assert texts == wanted


def test_a_seed_is_drawn_unless_one_is_given(server, session):
    options = {"temperature": 2, "max_tokens": 30}

    def chat(**more):
        choices = server.request(CHAT, asking("?", **options, **more))[1]["choices"]
        return tuple(choice["message"]["content"] for choice in choices)

    def record(**more):
        return server.request("/models/m/predict", {"prompt": "?"} | options | more)[1]["text"]

    def tensors():
        with server.client() as client:
            return client.run({"prompt": ["?"], **options})["text"].item()

    wanted = session.run({"prompt": ["?"] * 2, "seed": [7, 8], **options})["text"].tolist()
    assert chat(seed=7, n=2) == tuple(wanted) == (record(seed=7), record(seed=8))
    assert chat(seed=-1) == chat(seed=-1)
    for ask in (chat, record, tensors):
        assert len({ask() for _ in range(12)}) > 1


@pytest.mark.parametrize(
    ("path", "change", "param", "words"),
    [
        (CHAT, {"tools": [{"type": "function"}]}, "tools", "only as []"),
        (CHAT, {"response_format": {"type": "json_object"}}, "response_format", "only as"),
        (CHAT, {"logprobs": True}, "logprobs", "only as false"),
        (CHAT, {"use_beam_search": True}, "use_beam_search", "cannot honour"),
        (CHAT, {"temperature": -1}, "temperature", "from 0 to 2"),
        (CHAT, {"max_tokens": 0}, "max_tokens", "from 1"),
        (CHAT, {"max_tokens": 1.5}, "max_tokens", "an integer"),
        (CHAT, {"stop": [""]}, "stop", "1 to"),
        (CHAT, {"model": "digits"}, "model", "does not generate"),
        (CHAT, {"messages": [], "stream": True}, None, "one or more messages"),
        (CHAT, {"messages": [{"role": "tool", "content": "1"}]}, None, "'tool'"),
        (TEXT, {"prompt": [1, 2]}, "prompt", "Token ids"),
        (TEXT, {"prompt": ["a"] * 65, "n": 2}, "n", "128 choices"),
        (TEXT, {"logprobs": 0}, "logprobs", "cannot honour"),
        (TEXT, {"prompt": "a" * 500_000, "stream": True}, None, "context of 500,000"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(server, path, change, param, words):
    request = asking("a") if path == CHAT else {"model": "m", "prompt": "a"}
    status, reply = server.request(path, request | change)
    assert (status, reply["error"]["param"]) == (400, param)
    assert words in reply["error"]["message"]


@contextlib.contextmanager
def endless(server):
    """A stream that has begun."""
    with contextlib.closing(server.connection()) as link:
        link.request("POST", CHAT, json.dumps(asking("0", stream=True)))
        with link.getresponse() as response:
            assert response.headers["content-type"] == "text/event-stream"
            assert json.loads(response.readline()[6:])["choices"][0]["delta"]["content"] == "1"
            yield response


def test_others_are_answered_beside_a_stream_and_its_client_can_leave(server):
    before = server.metric("request_seconds_count", code="CANCELLED")

    def ask(letter):
        return server.request(CHAT, asking(letter))[1]["choices"][0]["message"]["content"]

    with endless(server), ThreadPoolExecutor(8) as pool:
        assert list(pool.map(ask, "rstuvwxy")) == ["stuvwxyz"[at:] for at in range(8)]
    wait_for(lambda: server.metric("request_seconds_count", code="CANCELLED") == before + 1)


def test_the_queue_is_bounded(session):
    with serving(session, concurrency=1, max_queue=0) as server:
        with endless(server):
            assert server.request(CHAT, asking("a"))[0] == 429
        wait_for(lambda: server.request(CHAT, asking("a"))[0] == 200)


def test_a_failure_in_a_stream_is_its_last_event(session):
    with serving(session, drain_timeout=60) as server, endless(server) as response:
        generator = core_of(session).generator
        [sequence] = generator.scheduler._running
        sequence.advance = lambda logits: 1 / 0
        last = events(response.read()[1:])[-1]
    assert (last["error"]["type"], "the id" in last["error"]["message"]) == ("server_error", True)


@pytest.mark.parametrize("way", WAYS, ids="-".join)
def test_other_protocols_take_it_as_any_model(server, way):
    with server.client("m", *way) as client:
        result = client.run({"prompt": list("axy") * 3, "max_tokens": [2] * 9})
    assert result["text"].tolist() == ["bc", "yz", "z"] * 3
    assert result["finish_reason"].tolist() == ["length", "length", "stop"] * 3


def test_records_and_the_examples_of_the_description(server):
    records = [{"prompt": "w"}, {"messages": json.dumps(asking("a")["messages"]), "max_tokens": 1}]
    assert [x["text"] for x in server.request("/models/m/predict", records)[1]] == ["xyz", "b"]
    paths = server.request("/openapi.json")[1]["paths"]
    for path in (CHAT, TEXT):
        examples = paths[path]["post"]["requestBody"]["content"]["application/json"]["examples"]
        assert [server.request(path, x["value"])[0] for x in examples.values()] == [200]


def test_a_conversation_may_be_a_list_of_messages_by_every_way_in(session, server, tmp_path):
    rows = [{"messages": asking(letter)["messages"]} for letter in "xw"]
    chats, wanted = [row["messages"] for row in rows], ["yz", "xyz"]
    assert session.run({"messages": chats})["text"].tolist() == wanted
    assert "".join(session.stream(rows[0])) == wanted[0]
    assert [x["text"] for x in server.request("/models/m/predict", rows)[1]] == wanted
    with tw.batch.Predictor(session) as predictor, pickle.loads(pickle.dumps(predictor)) as copy:
        for each in (predictor, copy):
            assert each.predict({"messages": chats})["text"].tolist() == wanted
    (tmp_path / "in.jsonl").write_text("\n".join(map(json.dumps, rows)))
    tw.batch.run(session, tmp_path / "in.jsonl", out := tmp_path / "out.jsonl")
    assert [json.loads(line)["text"] for line in out.read_text().splitlines()] == wanted
    given = read_inputs([f"messages={json.dumps(chats[0])}"], session.signature)
    assert session.run(given)["text"].tolist() == wanted[:1]


def test_openais_client_is_told_of_a_missing_v1(server):
    status, reply = server.request("/chat/completions", asking("a"), {"x-stainless-lang": "python"})
    assert (status, reply["error"]["code"]) == (404, "unknown_url")
    assert f"mean {CHAT!r}" in reply["error"]["message"]


def test_a_default_seed_is_refused_since_the_server_draws_its_own():
    with pytest.raises(tw.InputError, match="draws a seed"):
        tw.serving.serve(DIGITS, defaults={"seed": 1})


def test_each_default_goes_to_the_models_that_have_its_input(tmp_path):
    (tmp_path / "reciter").mkdir()
    embedder = tw.pretrained(text_repository(tmp_path / "mini"), prompts={"q": "loud "})
    sources = {"m": reciter(tmp_path / "reciter"), "e": embedder, "digits": DIGITS}
    defaults = {"prompt_name": "q", "max_tokens": 3}
    with serving(sources, name=None, defaults=defaults) as server:
        assert server.request(CHAT, asking("a"))[1]["choices"][0]["message"]["content"] == "bcd"
        records = [{"text": "film"}, {"text": "film", "prompt_name": "q"}]
        unnamed, named = server.request("/models/e/predict", records)[1]
        assert unnamed["embedding"] == pytest.approx(named["embedding"], abs=1e-6)
    refusal = pytest.raises(tw.InputError, match="cannot set 'language'")
    with refusal, serving(sources, name=None, defaults=defaults | {"language": "fr"}):
        pass
