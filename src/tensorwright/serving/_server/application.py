"""The ASGI application, which takes each HTTP request from its route to its reply."""

import asyncio
import traceback

from tensorwright.serving._codecs.streaming import joined
from tensorwright.serving._core import Core, RequestContext, answer
from tensorwright.serving._core.access import authorize
from tensorwright.serving._core.context import LARGE_BYTES
from tensorwright.serving._protocols.endpoints import (
    EVENT_HEADERS,
    PLAIN_ERRORS,
    ErrorFormat,
    HttpReply,
    HttpRequest,
    event,
    json_reply,
)
from tensorwright.serving._protocols.openai.errors import UNKNOWN_ROUTE, is_openai_client
from tensorwright.serving._server.bodies import Event, Receive, Send, read_body, send_in_pieces
from tensorwright.serving._server.routing import find_route
from tensorwright.serving._status import Status, status_of

_FAILURE_HEADERS = {
    Status.UNAUTHENTICATED: ((b"www-authenticate", b"Bearer"),),
    Status.RESOURCE_EXHAUSTED: ((b"retry-after", b"1"),),
}


class _EventStream:
    """Server-sent events. The reply begins with the first, so an earlier failure has its status."""

    __slots__ = ("_send", "has_begun")

    def __init__(self, send: Send) -> None:
        self._send, self.has_begun = send, False

    async def send(self, events: bytes, *, more: bool = True) -> None:
        if not self.has_begun:
            self.has_begun = True
            headers = list(EVENT_HEADERS)
            await self._send({"type": "http.response.start", "status": 200, "headers": headers})
        await self._send({"type": "http.response.body", "body": events, "more_body": more})


class Application:
    """Finds a request's route, reads its body within limits, and writes the reply or the error."""

    def __init__(self, core: Core) -> None:
        self._core = core

    async def __call__(self, scope: Event, receive: Receive, send: Send) -> None:
        stream = _EventStream(send)
        context, reply = await self._answer(scope, receive, stream)
        if stream.has_begun:  # The status has been sent, so a failure is one more event.
            last = joined(reply.body)
            await stream.send(last if reply.status == Status.OK.http else event(last), more=False)
            return
        body, fields = reply.body, [*reply.headers]
        if isinstance(body, bytes):
            fields.append((b"content-length", b"%d" % len(body)))
        if self._core.draining:
            fields.append((b"connection", b"close"))
        try:
            await send({"type": "http.response.start", "status": reply.status, "headers": fields})
            if context is None or (isinstance(body, bytes) and len(body) < LARGE_BYTES):
                await send({"type": "http.response.body", "body": body})
            else:
                await send_in_pieces(context, body, receive, send)
        finally:
            if context:
                context.hold_reply(0)

    async def _answer(
        self, scope: Event, receive: Receive, stream: _EventStream
    ) -> tuple[RequestContext | None, HttpReply]:
        core, context, errors = self._core, None, PLAIN_ERRORS
        try:
            route, model, version = find_route(scope["method"], scope["raw_path"])
            context, errors = RequestContext(core, route.protocol), route.errors
            headers = dict(scope["headers"])
            credentials, origin = headers.get(b"authorization", b""), headers.get(b"origin")
            if core.options.token or origin is not None:
                authorize(
                    core.options.token,
                    credentials.decode("latin-1"),
                    None if origin is None else origin.decode("latin-1"),
                    is_public=route.public,
                )
            body = await read_body(context, headers, receive) if route.method == "POST" else b""
            request = HttpRequest(model, version, headers, body)
            size = max(len(body), LARGE_BYTES) if route.is_slow else len(body)
            reply = await answer(context, route.handler, request, size, receive, stream.send)
        except (Exception, asyncio.CancelledError) as error:
            if context is None and is_openai_client(dict(scope["headers"])):
                errors = UNKNOWN_ROUTE
            told = (context or RequestContext(core, None)).fail(error)
            # The error is in a cycle with its frames, which would keep the request in memory.
            traceback.clear_frames(error.__traceback__)
            error.__traceback__ = None
            return context, _error_reply(told, errors)
        context.finish()
        return context, reply


def _error_reply(error: BaseException, format: ErrorFormat) -> HttpReply:
    status = status_of(error)
    reply = json_reply(format.document(error), status.http)
    reply.headers += _FAILURE_HEADERS.get(status, ())
    return reply
