"""How a protocol declares its HTTP routes and gRPC methods.

Each has a handler: a function from a request to a reply, or to a `Prediction` for the core to run.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple, NoReturn, TypeAlias

from tensorwright.serving._codecs.documents import Document
from tensorwright.serving._codecs.streaming import Body, write_document
from tensorwright.serving._core import Handler, Prediction, RequestContext, Servable
from tensorwright.serving._protocols import schemas
from tensorwright.serving._status import message_of, not_offered

Headers: TypeAlias = tuple[tuple[bytes, bytes], ...]
JSON_HEADERS: Headers = ((b"content-type", b"application/json"),)
EVENT_HEADERS: Headers = (
    (b"content-type", b"text/event-stream"),
    (b"cache-control", b"no-cache"),
    (b"x-accel-buffering", b"no"),  # Or nginx would hold the events back.
)


@dataclass(slots=True)
class HttpRequest:
    """A request, with the parts of its path that name a model; those are empty if it has none."""

    model: str
    version: str
    headers: Mapping[bytes, bytes]
    body: bytes


@dataclass(slots=True)
class HttpReply:
    """A response. A body that is an iterator is made as the client reads it."""

    body: Body
    status: int = 200
    headers: Headers = JSON_HEADERS


class JsonBodies(NamedTuple):
    """What the OpenAPI description says of a route's request and reply."""

    request_schema: Document
    reply_schema: Document
    example: Callable[[Servable], object | None]
    """Makes a request that the model accepts, or gives `None` if there is none to show."""
    for_model: "Callable[[Servable], JsonBodies | None] | None" = None
    """Describes one model's bodies, under a path of its own."""


class ErrorFormat(NamedTuple):
    """How a route words a failure."""

    schema: Document
    document: Callable[[BaseException], Document]


PLAIN_ERRORS = ErrorFormat(
    schemas.object_of(["error"], error=schemas.STRING), lambda error: {"error": message_of(error)}
)


class Route(NamedTuple):
    """An HTTP endpoint. In its path, `{model}` may be followed by `/versions/{version}`."""

    method: str
    path: str
    handler: Handler[HttpRequest, HttpReply]
    """Its docstring is the endpoint's summary in the OpenAPI description."""
    protocol: str | None = None
    """The label of a prediction in metrics and logs."""
    public: bool = False
    """Whether it needs no token, as probes cannot send one."""
    bodies: JsonBodies | None = None
    errors: ErrorFormat = PLAIN_ERRORS
    is_slow: bool = False
    """Whether even a short request takes too long to decode on the event loop."""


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
    return HttpReply(write_document(document), status)


def event(line: bytes) -> bytes:
    """A server-sent event."""
    return b"data: %b\n\n" % line


def unimplemented(feature: str, instead: str) -> Callable[[RequestContext, object], NoReturn]:
    """A handler that says what is not offered, and what to do instead."""

    def refuse(context: RequestContext, request: object) -> NoReturn:
        raise not_offered(feature, instead)

    return refuse
