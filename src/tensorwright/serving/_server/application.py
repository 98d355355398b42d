"""The ASGI application, which takes each HTTP request from its route to its reply."""

import asyncio
from collections.abc import Awaitable, Callable

from tensorwright.serving._core import Core, RequestContext, answer
from tensorwright.serving._protocols.endpoints import (
    PLAIN_ERRORS,
    ErrorFormat,
    HttpReply,
    HttpRequest,
    json_reply,
)
from tensorwright.serving._server.bodies import Event, Receive, read_body
from tensorwright.serving._server.routing import find_route
from tensorwright.serving._status import Status, message_of, status_of

_FAILURE_HEADERS = {
    Status.UNAUTHENTICATED: ((b"www-authenticate", b"Bearer"),),
    Status.RESOURCE_EXHAUSTED: ((b"retry-after", b"1"),),
}


class Application:
    """Finds a request's route, reads its body within limits, and writes the reply or the error."""

    def __init__(self, core: Core) -> None:
        self._core = core

    async def __call__(
        self, scope: Event, receive: Receive, send: Callable[[Event], Awaitable[None]]
    ) -> None:
        core, context, failure = self._core, None, None
        errors = PLAIN_ERRORS
        try:
            route, model, version = find_route(scope["method"], scope["raw_path"])
            context, errors = RequestContext(core, route.protocol), route.errors
            headers = dict(scope["headers"])
            if not route.public:
                core.authorize(headers.get(b"authorization", b""))
            body = await read_body(context, headers, receive) if route.method == "POST" else b""
            request = HttpRequest(model, version, headers, body)
            reply = await answer(context, route.handler, request, len(body), receive)
        except (Exception, asyncio.CancelledError) as error:
            reply, failure = _error_reply(error, errors), error
        if context:
            context.finish(failure)
        failure = None  # Its traceback refers to this frame: a cycle that would keep the body.
        fields = [*reply.headers, (b"content-length", b"%d" % len(reply.body))]
        if core.draining:
            fields.append((b"connection", b"close"))
        await send({"type": "http.response.start", "status": reply.status, "headers": fields})
        await send({"type": "http.response.body", "body": reply.body})


def _error_reply(error: BaseException, format: ErrorFormat) -> HttpReply:
    status = status_of(error)
    reply = json_reply(format.document(status, message_of(error)), status.http)
    reply.headers += _FAILURE_HEADERS.get(status, ())
    return reply
