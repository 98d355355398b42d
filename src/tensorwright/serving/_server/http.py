"""The HTTP transport: an ASGI application, and uvicorn set up to run it."""

import asyncio
import contextlib
import functools
import logging
import os
import re
import zlib
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from typing import Any, TypeAlias
from urllib.parse import unquote

import uvicorn

from tensorwright._base.errors import DecodeError, TimeoutError
from tensorwright.serving._adapters import ROUTES
from tensorwright.serving._adapters.endpoints import HttpReply, HttpRequest, Route, json_reply
from tensorwright.serving._core import Call, Core
from tensorwright.serving._core.calls import LARGE_BYTES
from tensorwright.serving._server.connection import Connection
from tensorwright.serving._status import Refusal, Status, message_of, status_of

_Event: TypeAlias = dict[str, Any]
_Receive: TypeAlias = Callable[[], Coroutine[Any, Any, _Event]]

_BODY_SECONDS = 120
# Longer than the 60 s of the usual load balancers, which must be the ones to close.
_KEEP_ALIVE_SECONDS = 75
_FAILURE_HEADERS = {
    Status.UNAUTHENTICATED: ((b"www-authenticate", b"Bearer"),),
    Status.RESOURCE_EXHAUSTED: ((b"retry-after", b"1"),),
}
_MODEL = r"(?P<model>[^/]+?)(?:/versions/(?P<version>[^/]+?))?"
_PATTERNS = [
    (
        re.compile(re.escape(route.path).replace(r"\{model\}", _MODEL).replace(r"\{rest\}", ".+")),
        route,
    )
    for route in ROUTES
]


class Application:
    """Finds a request's route, reads its body within limits, and writes the reply or the error."""

    def __init__(self, core: Core) -> None:
        self._core = core

    async def __call__(
        self, scope: _Event, receive: _Receive, send: Callable[[_Event], Awaitable[None]]
    ) -> None:
        core, call, failure = self._core, None, None
        try:
            route, model, version = _find_route(scope["method"], scope["raw_path"])
            call, headers = Call(core, route.protocol), dict(scope["headers"])
            if not route.public:
                core.authorize(headers.get(b"authorization", b""))
            body = await self._read(call, headers, receive) if route.method == "POST" else b""
            request = HttpRequest(model, version, headers, body)
            reply = await call.answer(route.adapter, request, len(body) >= LARGE_BYTES, receive)
        except (Exception, asyncio.CancelledError) as error:
            reply, failure = _failure(error), error
        if call:
            call.finish(failure)
        failure = None  # Its traceback holds this frame, and so the body.
        fields = [*reply.headers, (b"content-length", b"%d" % len(reply.body))]
        if core.draining:
            fields.append((b"connection", b"close"))
        await send({"type": "http.response.start", "status": reply.status, "headers": fields})
        await send({"type": "http.response.body", "body": reply.body})

    async def _read(self, call: Call, headers: dict[bytes, bytes], receive: _Receive) -> bytes:
        limit = self._core.options.max_message_bytes
        declared = int(headers.get(b"content-length", limit))
        if declared > limit:
            raise _too_large(limit)
        # Nearly every small body is here already, and a timer would cost more than reading it.
        event = await (receive() if declared < LARGE_BYTES else _within_time(receive()))
        body: bytes = _chunk(call, event, limit)
        if event["more_body"]:
            body = await _within_time(_read_rest(call, body, receive, limit))
        encoding = headers.get(b"content-encoding", b"identity").lower()
        if encoding != b"identity":
            body = await call.aside(_decompressed, body, encoding, limit)
            call.hold(len(body))
        return body


async def _within_time(reading: Awaitable[Any]) -> Any:
    try:
        return await asyncio.wait_for(reading, _BODY_SECONDS)
    except OSError:
        raise TimeoutError(f"The body did not arrive within {_BODY_SECONDS} s.") from None


async def _read_rest(call: Call, first: bytes, receive: _Receive, limit: int) -> bytes:
    body, more = bytearray(first), True
    while more:
        event = await receive()
        body += _chunk(call, event, limit, len(body))
        more = event["more_body"]
    return bytes(body)


def _chunk(call: Call, event: _Event, limit: int, earlier: int = 0) -> bytes:
    if event["type"] == "http.disconnect":
        raise Refusal(Status.CANCELLED, "The client left before its request was complete.")
    chunk: bytes = event["body"]
    if earlier + len(chunk) > limit:
        raise _too_large(limit)
    call.hold(len(chunk))
    return chunk


def _decompressed(body: bytes, encoding: bytes, limit: int) -> bytes:
    if encoding not in (b"gzip", b"deflate"):
        shown = encoding[:40].decode("latin-1")
        raise DecodeError(f"Expected content-encoding gzip or deflate, or none; got {shown!r}.")
    inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)  # Either kind of header.
    try:
        content = inflater.decompress(body, limit + 1)
    except zlib.error as error:
        raise DecodeError(f"The body is not valid {encoding.decode()}: {error}.") from None
    if len(content) > limit:
        raise _too_large(limit)
    if not inflater.eof or inflater.unused_data:
        raise DecodeError(f"The body is not one whole {encoding.decode()} stream.")
    return content


def _too_large(limit: int) -> Refusal:
    message = f"The request is over the limit of {limit:,} bytes, the server's max_message_bytes."
    return Refusal(Status.TOO_LARGE, message)


@functools.lru_cache(maxsize=256)
def _find_route(method: str, raw_path: bytes) -> tuple[Route, str, str]:
    """A route, with the model and version in its path. They are unquoted only after matching."""
    path = raw_path.decode("latin-1").removesuffix("/")
    matches = [(route, found) for pattern, route in _PATTERNS if (found := pattern.fullmatch(path))]
    # "name:predict" would also do as a name, so the first path that fits is the one meant.
    for route, found in matches:
        if route.path == matches[0][0].path and route.method == method.replace("HEAD", "GET"):
            parts = found.groupdict("")
            return route, unquote(parts.get("model", "")), unquote(parts.get("version", ""))
    if matches:
        allowed = matches[0][0].method
        raise Refusal(Status.WRONG_METHOD, f"Expected {allowed} for {path[:200]!r}; got {method}.")
    raise Refusal(Status.NOT_FOUND, f"Nothing is at {path[:200]!r}. See /openapi.json.")


def _failure(error: BaseException) -> HttpReply:
    status = status_of(error)
    reply = json_reply({"error": message_of(error)}, status.http)
    reply.headers += _FAILURE_HEADERS.get(status, ())
    return reply


class HttpServer(uvicorn.Server):
    """uvicorn, without signal handlers of its own: the worker stops both transports together."""

    def __init__(self, core: Core) -> None:
        options = core.options
        super().__init__(
            uvicorn.Config(
                Application(core),
                interface="asgi3",
                http=Connection,
                ws="none",
                lifespan="off",
                log_config=None,
                log_level=logging.WARNING,
                access_log=False,
                proxy_headers=False,
                server_header=False,
                timeout_keep_alive=_KEEP_ALIVE_SECONDS,
                ssl_certfile=options.tls_cert and os.fspath(options.tls_cert),
                ssl_keyfile=options.tls_key and os.fspath(options.tls_key),
            )
        )

    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield
