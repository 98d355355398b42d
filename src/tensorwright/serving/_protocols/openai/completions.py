"""OpenAI's `/v1/chat/completions` and `/v1/completions`."""

import json
import secrets
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import orjson

from tensorwright._base.cancellation import Cancellation
from tensorwright._runtime.generation.scheduler import wait
from tensorwright._runtime.generation.text import TextGenerator
from tensorwright.serving._codecs.documents import Document, member, read_document
from tensorwright.serving._core import Generation, RequestContext, Servable
from tensorwright.serving._core.servable import SEEDS
from tensorwright.serving._protocols.endpoints import (
    EVENT_HEADERS,
    HttpReply,
    HttpRequest,
    JsonBodies,
    event,
    json_reply,
)
from tensorwright.serving._protocols.schemas import STRING, array_of, object_of
from tensorwright.serving._protocols.text_models import OptionError, refuse_other_options

_MOST_CHOICES = 128
_MOST_STOPS, _MOST_STOP_CHARACTERS = 16, 1000
_COMPLETION_TOKENS = 16
"""OpenAI's default for `/v1/completions`. A chat has none."""

_SHARED = {
    "model": STRING,
    "max_tokens": {"type": "integer", "minimum": 1},
    "temperature": {"type": "number", "minimum": 0, "maximum": 2},
    "top_p": {"type": "number", "minimum": 0, "maximum": 1},
    "seed": {"type": "integer", "minimum": -(2**63), "maximum": 2**63 - 1},
    "n": {"type": "integer", "minimum": 1, "maximum": _MOST_CHOICES},
    "stop": {"oneOf": [STRING, array_of(STRING)]},
    "stream": {"type": "boolean"},
    "stream_options": object_of([], include_usage={"type": "boolean"}),
    "user": STRING,
}
_CHAT = _SHARED | {
    "messages": array_of(object_of(["role", "content"], role=STRING, content={})),
    "max_completion_tokens": _SHARED["max_tokens"],
    # Like `user`, these have no bearing on the answer.
    "metadata": {"type": "object"},
    "safety_identifier": STRING,
    "prompt_cache_key": STRING,
}
_TEXT = _SHARED | {"prompt": _SHARED["stop"]}
_SHARED_DEFAULTS: Document = {"frequency_penalty": 0, "presence_penalty": 0, "logit_bias": {}}
_CHAT_DEFAULTS = _SHARED_DEFAULTS | {
    "logprobs": False,
    "top_logprobs": 0,
    "response_format": {"type": "text"},
    "modalities": ["text"],
    "tools": [],
    "tool_choice": "none",
    "service_tier": "auto",
    "store": False,
}
_TEXT_DEFAULTS = _SHARED_DEFAULTS | {"best_of": 1, "echo": False, "suffix": ""}


def chat(context: RequestContext, request: HttpRequest) -> Generation[HttpReply]:
    """Reply to a conversation, as OpenAI's API does."""
    document = read_document(request.body, context.core.parse_limits)
    model = _admit(context, document)
    refuse_other_options(document, _CHAT, _CHAT_DEFAULTS)
    row = {"messages": json.dumps(member(document, "messages", list))}
    most = _number(document, "max_completion_tokens") or _number(document, "max_tokens")
    return _order(model, document, [row], most, is_chat=True)


def complete(context: RequestContext, request: HttpRequest) -> Generation[HttpReply]:
    """Go on from a text, with no chat template, as OpenAI's API does."""
    document = read_document(request.body, context.core.parse_limits)
    model = _admit(context, document)
    refuse_other_options(document, _TEXT, _TEXT_DEFAULTS)
    if not (prompts := _texts(document, "prompt")):
        raise OptionError("Expected 'prompt' to be a string, or a list of one or more.", "prompt")
    most = _number(document, "max_tokens") or _COMPLETION_TOKENS
    return _order(model, document, [{"prompt": text} for text in prompts], most, is_chat=False)


def _admit(context: RequestContext, document: Document) -> Servable:
    model = context.admit(member(document, "model", str, ""))
    if not _generates(model):
        message = f"Model {model.name!r} does not generate text: it is {model.signature}."
        raise OptionError(message, "model")
    return model


def _generates(model: Servable) -> bool:
    return isinstance(model.generator, TextGenerator)


def _order(
    model: Servable, document: Document, prompts: list[Document], most: int | None, *, is_chat: bool
) -> Generation[HttpReply]:
    count, seed = _number(document, "n") or 1, _number(document, "seed")
    if count * len(prompts) > _MOST_CHOICES:
        raise OptionError(f"A request may ask for {_MOST_CHOICES} choices at most.", "n")
    stop = _texts(document, "stop")
    if len(stop) > _MOST_STOPS or not all(0 < len(x) <= _MOST_STOP_CHARACTERS for x in stop):
        raise OptionError(
            f"Expected 'stop' to have at most {_MOST_STOPS} strings, each of 1 to "
            f"{_MOST_STOP_CHARACTERS:,} characters.",
            "stop",
        )
    given = {key: _number(document, key) for key in ("temperature", "top_p")} | {"max_tokens": most}
    settings = {key: value for key, value in given.items() if value is not None}
    first = secrets.randbelow(SEEDS) if seed is None else seed
    rows = [x | settings | {"seed": (first + n) % SEEDS} for x in prompts for n in range(count)]
    completion = _Completion(
        model,
        rows,
        count,
        stop,
        is_chat,
        member(document, "stream", bool, False),
        member(member(document, "stream_options", dict, {}), "include_usage", bool, False),
    )
    return Generation(model, completion.run)


@dataclass
class _Completion:
    """One request: a row of the model's inputs for each of its choices."""

    model: Servable
    rows: list[Document]
    choices_per_prompt: int
    stop: list[str]
    is_chat: bool
    is_streamed: bool
    streams_usage: bool
    identifier: str = field(default_factory=lambda: secrets.token_hex(12))
    created: int = field(default_factory=lambda: int(time.time()))

    def run(self, send: Callable[[bytes], None], cancellation: Cancellation) -> HttpReply:
        """The whole reply or, if it is streamed, its last events."""
        introduced: set[int] = set()

        def chunk(index: int, text: str, reason: str | None = None) -> bytes:
            choice = self._choice(index, text, reason, has_role=index not in introduced)
            introduced.add(index)
            return event(orjson.dumps(self._document([choice], None)))

        def on_text(index: int, text: str) -> None:
            send(chunk(index, text))

        generator = self.model.generator
        assert isinstance(generator, TextGenerator)
        futures = [
            generator.start(
                row,
                cancellation,
                stop=self.stop,
                raw=not self.is_chat,
                open_ended=True,
                on_text=partial(on_text, index) if self.is_streamed else None,
            )
            for index, row in enumerate(self.rows)
        ]
        results = [wait(future, cancellation) for future in futures]
        reasons = [result["finish_reason"].item().decode() for result in results]
        if not self.is_streamed:
            choices = [
                self._choice(index, result["text"].item().decode(), reasons[index], has_role=True)
                for index, result in enumerate(results)
            ]
            return json_reply(self._document(choices, self._usage(results)))
        last = [chunk(index, "", reason) for index, reason in enumerate(reasons)]
        if self.streams_usage:
            last.append(event(orjson.dumps(self._document([], self._usage(results)))))
        return HttpReply(b"".join([*last, event(b"[DONE]")]), headers=EVENT_HEADERS)

    def _choice(self, index: int, text: str, reason: str | None, *, has_role: bool) -> Document:
        choice = {"index": index, "logprobs": None, "finish_reason": reason}
        if not self.is_chat:
            return choice | {"text": text}
        if not self.is_streamed:
            return choice | {"message": {"role": "assistant", "content": text, "refusal": None}}
        delta = {"role": "assistant"} if has_role else {}
        return choice | {"delta": delta | ({"content": text} if text or has_role else {})}

    def _document(self, choices: list[Document], usage: Document | None) -> Document:
        kind = "chat.completion.chunk" if self.is_streamed else "chat.completion"
        return {
            "id": f"{'chatcmpl' if self.is_chat else 'cmpl'}-{self.identifier}",
            "object": kind if self.is_chat else "text_completion",
            "created": self.created,
            "model": self.model.name,
            "choices": choices,
        } | ({"usage": usage} if usage or self.streams_usage else {})

    def _usage(self, results: list[Any]) -> Document:
        read = sum(int(x["prompt_tokens"]) for x in results[:: self.choices_per_prompt])
        written = sum(int(x["completion_tokens"]) for x in results)
        return {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}


def _number(document: Document, key: str) -> Any:
    """An option within the bounds that its schema states, or `None`."""
    value, schema = document.get(key), _CHAT[key]
    low, high = schema["minimum"], schema.get("maximum", 2**31 - 1)
    kinds = (int,) if schema["type"] == "integer" else (int, float)
    if value is not None and not (type(value) in kinds and low <= value <= high):
        kind = "an integer" if kinds == (int,) else "a number"
        message = f"Expected {key!r} to be {kind} from {low} to {high}; got {value!r:.40}."
        raise OptionError(message, key)
    return value


def _texts(document: Document, key: str) -> list[str]:
    given = document.get(key)
    texts = [] if given is None else given if type(given) is list else [given]
    if any(type(text) is not str for text in texts):
        message = f"Expected {key!r} to be a string or a list of them. Token ids are not taken."
        raise OptionError(message, key)
    return texts


def _example(prompt: Document, model: Servable) -> object | None:
    fits = _generates(model) and prompt.keys() <= model.inputs.keys()
    return {"model": model.name, **prompt, "max_tokens": 8} if fits else None


_REPLY = object_of(["choices"], choices=array_of({"type": "object"}), usage={"type": "object"})
CHAT_BODIES = JsonBodies(
    object_of(["messages"], **_CHAT),
    _REPLY,
    partial(_example, {"messages": [{"role": "user", "content": "Describe a harbour."}]}),
)
TEXT_BODIES = JsonBodies(
    object_of(["prompt"], **_TEXT), _REPLY, partial(_example, {"prompt": "The harbour was"})
)
