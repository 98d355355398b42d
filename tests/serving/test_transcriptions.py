"""OpenAI's route for recordings, and its forms of a transcript."""

import base64
import json

import pytest
import urllib3

import tensorwright as tw
from tests.support.cli import tensorwright
from tests.support.models import DIGITS
from tests.support.serving import ROOT, serving
from tests.support.sound import chirps, wav

WHISPER = ROOT / "tests" / "fixtures" / "whisper"
SOUND = wav(chirps(2)) + b"\r\n--\r\n"
SEGMENTS = [" One <b>\n\n& two", " --> three"]


def hear(inputs):
    if inputs["audio"]._array[0] != SOUND:
        raise tw.InputError("It is damaged.")
    return {
        "text": ["One, two, three"],
        "detected_language": inputs.get("language", ["en"]),
        "start": [[0, 59.9996]],
        "end": [[1.5, 3723.02]],
        "segment": [SEGMENTS],
        "count": [2],
    }


@pytest.fixture(scope="module")
def transcribe():
    inputs = [tw.Field(x, tw.String, ["n"], optional=x != "audio") for x in ("audio", "language")]
    lists = {"start": tw.Float32, "end": tw.Float32, "segment": tw.String}
    outputs = [
        *(tw.Field(name, tw.String, ["n"]) for name in ("text", "detected_language")),
        *(tw.Field(name, kind, ["n", "longest"], count="count") for name, kind in lists.items()),
        tw.Field("count", tw.Int64, ["n"]),
    ]
    function = tw.serving.Function(hear, tw.Signature(inputs, outputs))

    def post(edit=lambda body: body, **fields):
        given = {"model": "m", "file": ("a.wav", SOUND)} | fields
        body, kind = urllib3.encode_multipart_formdata({k: x for k, x in given.items() if x})
        return server.request("/v1/audio/transcriptions", edit(body), {"content-type": kind})

    with serving({"m": function, "digits": DIGITS}, name=None) as server:
        yield post


def test_each_form_of_a_transcript(transcribe):
    assert transcribe(temperature="0.0") == (200, {"text": "One, two, three"})
    assert transcribe(response_format="text")[1] == b"One, two, three\n"
    assert transcribe(response_format="srt")[1].decode() == (
        "1\n00:00:00,000 --> 00:00:01,500\nOne <b> & two\n\n"
        "2\n00:01:00,000 --> 01:02:03,020\n-> three\n\n"
    )
    assert transcribe(response_format="vtt")[1].decode() == (
        "WEBVTT\n\n00:00:00.000 --> 00:00:01.500\nOne &lt;b&gt; &amp; two\n\n"
        "00:01:00.000 --> 01:02:03.020\n--&gt; three\n\n"
    )
    reply = transcribe(response_format="verbose_json", language="fr")[1]
    assert (reply["language"], reply["duration"]) == ("fr", 2)
    assert reply["segments"][1] == {"id": 1, "start": 60, "end": 3723.02, "text": SEGMENTS[1]}


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"file": None}, "file=@"),
        ({"file": "a.wav"}, "file=@"),
        ({"file": ("a.wav", b"RIFF")}, "damaged"),
        ({"model": "digits"}, "does not transcribe"),
        ({"prompt": "Names"}, "'prompt'"),
        ({"temperature": "0.2"}, "'temperature'"),
        ({"timestamp_granularities[]": "word"}, 'only as "segment"'),
        ({"stream": "true"}, "'stream'"),
        ({"response_format": "diarized_json"}, "'srt'"),
        ({f"f{n}": "1" for n in range(100)}, "over 64 parts"),
        ({"edit": lambda body: body[:-5000]}, "cannot be read"),
        ({"edit": lambda body: b"{}"}, "cannot be read"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(transcribe, fields, words):
    status, reply = transcribe(**fields)
    assert (status, words in reply["error"]["message"]) == (400, True), reply


@pytest.mark.slow
def test_whisper_gives_one_text_by_every_way_in(tmp_path, caplog):
    (path := tmp_path / "a.WAV").write_bytes(recording := wav(chirps(2)))
    [text] = json.loads(tensorwright("run", WHISPER, f"audio={path}", "--json").out)["text"]
    form, kind = urllib3.encode_multipart_formdata({"file": ("a", recording), "language": ""})
    with serving(WHISPER) as server, server.client(transport="grpc") as client:
        replies = [
            server.request("/v1/audio/transcriptions", form, {"content-type": kind}),
            server.request("/models/m/predict", recording),
            server.request("/models/m/predict", form, {"content-type": kind}),
            server.request("/models/m/predict", {"audio": base64.b64encode(recording).decode()}),
        ]
        assert text and [reply["text"] for _, reply in replies] == [text] * 4
        assert client.run({"audio": [recording] * 3})["text"].tolist() == [text] * 3
        assert server.request("/models/m/predict", recording[:30])[0] == 400
    assert "not_warmed" not in caplog.text
