"""What an adapter is: a function from a request to a reply or to a prediction, and its address."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple, NoReturn, TypeAlias

import orjson

from tensorwright.serving._core import Call, Prediction
from tensorwright.serving._status import not_offered

Headers: TypeAlias = tuple[tuple[bytes, bytes], ...]
JSON_HEADERS: Headers = ((b"content-type", b"application/json"),)


@dataclass(slots=True)
class HttpRequest:
    """A request, with the parts of its path that name a model; those are empty if it has none."""

    model: str
    version: str
    headers: Mapping[bytes, bytes]
    body: bytes


@dataclass(slots=True)
class HttpReply:
    """A whole response."""

    body: bytes
    status: int = 200
    headers: Headers = JSON_HEADERS


class Route(NamedTuple):
    """An HTTP endpoint. In its path, `{model}` may be followed by `/versions/{version}`."""

    method: str
    path: str
    adapter: Callable[[Call, HttpRequest], HttpReply | Prediction[HttpReply]]
    """Its docstring is the endpoint's summary in the OpenAPI description."""
    protocol: str | None = None
    """The label of a prediction in metrics and logs."""
    public: bool = False
    """Whether it needs no token, as probes cannot send one."""


class Method(NamedTuple):
    """A gRPC endpoint, from serialized message to serialized message."""

    path: str
    adapter: Callable[[Call, bytes], bytes | Prediction[bytes]]
    protocol: str | None = None
    public: bool = False
    streamed: Callable[[bytes, str], bytes] | None = None
    """For a method with streams both ways, makes an item of a reply or of an error's message."""


def json_reply(document: object, status: int = 200) -> HttpReply:
    """A response of JSON."""
    return HttpReply(orjson.dumps(document), status)


def unimplemented(feature: str, instead: str) -> Callable[[Call, object], NoReturn]:
    """An adapter that says what is not offered, and what to do instead."""

    def refuse(call: Call, request: object) -> NoReturn:
        raise not_offered(feature, instead)

    return refuse
