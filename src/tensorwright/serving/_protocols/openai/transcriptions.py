"""OpenAI's `/v1/audio/transcriptions`."""

import html
from collections.abc import Callable
from typing import NamedTuple

from tensorwright._base.errors import listing
from tensorwright._runtime.generation.sound import duration
from tensorwright._tensor.incoming import object_array
from tensorwright.dtypes import String
from tensorwright.serving._codecs.forms import read_form
from tensorwright.serving._core import Prediction, RequestContext, Tensors
from tensorwright.serving._protocols.endpoints import HttpReply, HttpRequest, json_reply
from tensorwright.serving._protocols.text_models import OptionError, refuse_other_options

_OPTIONS = ("file", "model", "language", "response_format", "temperature")
_DEFAULTS = {"prompt": "", "stream": "false", "timestamp_granularities[]": "segment"}
_OUTPUTS = ("text", "detected_language", "start", "end", "segment", "count")


class _Segment(NamedTuple):
    start: float
    end: float
    text: str


class _Transcript(NamedTuple):
    text: str
    language: str
    recording: bytes
    segments: list[_Segment]


def transcribe(context: RequestContext, request: HttpRequest) -> Prediction[HttpReply]:
    """Transcribe the recording in a multipart form's `file`, as OpenAI's API does."""
    form, files = read_form(request.body, request.headers.get(b"content-type", b""))
    model = context.admit(form.get("model", ""))
    if "audio" not in model.inputs or not model.outputs.keys() >= {*_OUTPUTS}:
        message = f"Model {model.name!r} does not transcribe: it is {model.signature}."
        raise OptionError(message, "model")
    refuse_other_options(form | files, _OPTIONS, _DEFAULTS)
    if "file" not in files:
        raise OptionError("Expected a recording, as in curl --form file=@call.wav.", "file")
    if form.get("temperature", "").strip("0."):
        raise OptionError("This server honours 'temperature' only as 0.", "temperature")
    if (format := form.get("response_format") or "json") not in _FORMATS:
        message = f"Expected a response_format among {listing(_FORMATS)}; got {format!r:.40}."
        raise OptionError(message, "response_format")
    inputs = {"audio": files["file"]}
    if language := form.get("language"):
        inputs["language"] = language.encode()
    tensors: Tensors = {name: (String, object_array([cell])) for name, cell in inputs.items()}
    write = _FORMATS[format]
    return Prediction(model, tensors, _OUTPUTS, lambda x: write(_read(x, files["file"])))


def _read(outputs: Tensors, recording: bytes) -> _Transcript:
    text, language, starts, ends, texts, count = (outputs[name][1][0] for name in _OUTPUTS)
    segments = [
        _Segment(round(float(start), 3), round(float(end), 3), words.decode())
        for start, end, words in zip(starts[:count], ends[:count], texts[:count], strict=True)
    ]
    return _Transcript(text.decode(), language.decode(), recording, segments)


def _verbose(transcript: _Transcript) -> HttpReply:
    segments = [{"id": at, **x._asdict()} for at, x in enumerate(transcript.segments)]
    return json_reply(
        {
            "task": "transcribe",
            "language": transcript.language,
            "duration": duration(transcript.recording),
            "text": transcript.text,
            "segments": segments,
        }
    )


def _srt(transcript: _Transcript) -> HttpReply:
    cues = (
        f"{number}\n{_times(x, ',')}\n{_one_line(x.text).replace('-->', '->')}\n\n"
        for number, x in enumerate(transcript.segments, 1)
    )
    return _plain("".join(cues))


def _vtt(transcript: _Transcript) -> HttpReply:
    cues = (
        f"{_times(x, '.')}\n{html.escape(_one_line(x.text), quote=False)}\n\n"
        for x in transcript.segments
    )
    return _plain("".join(["WEBVTT\n\n", *cues]), b"text/vtt")


def _times(segment: _Segment, decimal_mark: str) -> str:
    def clock(seconds: float) -> str:
        minutes, milliseconds = divmod(round(seconds * 1000), 60_000)
        return f"{minutes // 60:02}:{minutes % 60:02}:{milliseconds / 1000:06.3f}"

    return f"{clock(segment.start)} --> {clock(segment.end)}".replace(".", decimal_mark)


def _one_line(text: str) -> str:
    """A blank line would end the cue."""
    return " ".join(text.split())


def _plain(text: str, kind: bytes = b"text/plain") -> HttpReply:
    return HttpReply(text.encode(), headers=((b"content-type", kind + b"; charset=utf-8"),))


_FORMATS: dict[str, Callable[[_Transcript], HttpReply]] = {
    "json": lambda transcript: json_reply({"text": transcript.text}),
    "text": lambda transcript: _plain(f"{transcript.text}\n"),
    "srt": _srt,
    "vtt": _vtt,
    "verbose_json": _verbose,
}
