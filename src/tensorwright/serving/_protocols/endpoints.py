"""How a protocol declares its HTTP routes and gRPC methods.

Each has a handler: a function from a request to a reply, or to a `Prediction` for the core to run.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple, NoReturn, TypeAlias

import orjson

from tensorwright.serving._codecs.documents import Document
from tensorwright.serving._core import Prediction, RequestContext, Servable
from tensorwright.serving._protocols import schemas
from tensorwright.serving._status import Status, not_offered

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


class JsonBodies(NamedTuple):
    """What the OpenAPI description says of a route's request and reply."""

    request_schema: Document
    reply_schema: Document
    example: Callable[[Servable], object | None]
    """Makes a request that the model accepts, or gives `None` if there is none to show."""


class ErrorFormat(NamedTuple):
    """How a route words a failure."""

    schema: Document
    document: Callable[[Status, str], Document]


PLAIN_ERRORS = ErrorFormat(
    schemas.object_of(["error"], error=schemas.STRING), lambda _, message: {"error": message}
)


class Route(NamedTuple):
    """An HTTP endpoint. In its path, `{model}` may be followed by `/versions/{version}`."""

    method: str
    path: str
    handler: Callable[[RequestContext, HttpRequest], HttpReply | Prediction[HttpReply]]
    """Its docstring is the endpoint's summary in the OpenAPI description."""
    protocol: str | None = None
    """The label of a prediction in metrics and logs."""
    public: bool = False
    """Whether it needs no token, as probes cannot send one."""
    bodies: JsonBodies | None = None
    errors: ErrorFormat = PLAIN_ERRORS


class Method(NamedTuple):
    """A gRPC endpoint, from serialized message to serialized message."""

    path: str
    handler: Callable[[RequestContext, bytes], bytes | Prediction[bytes]]
    protocol: str | None = None
    public: bool = False
    streamed: Callable[[bytes, str], bytes] | None = None
    """For a method that streams both ways: wraps a reply, or an error's text, as one item."""


def json_reply(document: object, status: int = 200) -> HttpReply:
    """A response of JSON."""
    return HttpReply(orjson.dumps(document), status)


def unimplemented(feature: str, instead: str) -> Callable[[RequestContext, object], NoReturn]:
    """A handler that says what is not offered, and what to do instead."""

    def refuse(context: RequestContext, request: object) -> NoReturn:
        raise not_offered(feature, instead)

    return refuse
