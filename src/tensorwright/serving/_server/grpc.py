"""The gRPC listener. Handlers parse the messages, so that errors can say what is wrong."""

import asyncio
from pathlib import Path
from typing import Any

import grpc

from tensorwright._base.errors import InputError
from tensorwright.serving._core import Core, RequestContext, answer
from tensorwright.serving._core.access import authorize
from tensorwright.serving._core.context import LARGE_BYTES
from tensorwright.serving._protocols.endpoints import Method
from tensorwright.serving._protocols.registry import METHODS
from tensorwright.serving._server.connection import STALL_SECONDS
from tensorwright.serving._server.ports import connection_limit
from tensorwright.serving._server.uploads import Uploads
from tensorwright.serving._status import Status, StatusError, message_of, not_offered, status_of

# Past this many calls that the event loop has not yet seen, gRPC cancels them without a reason.
_MAX_PENDING_CALLS = 2**16
# Channels that watch health call this without a token. Any error but UNIMPLEMENTED makes them
# treat the server as unhealthy.
_WATCH_HEALTH = "/grpc.health.v1.Health/Watch"
_IDLE_SECONDS = 300


class GrpcServer:
    """Every gRPC method on one port."""

    def __init__(self, core: Core, address: str) -> None:
        self._core, options = core, core.options
        self._stopping: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._uploads = Uploads()
        self._methods = {method.path: (method, self._handler(method)) for method in METHODS}
        settings = {
            "grpc.max_receive_message_length": options.max_message_bytes,
            "grpc.so_reuseport": int(options.workers > 1),
            "grpc.server.max_pending_requests": _MAX_PENDING_CALLS,
            "grpc.server.max_pending_requests_hard_limit": _MAX_PENDING_CALLS,
            "grpc.enable_channelz": 0,
            "grpc.max_allowed_incoming_connections": connection_limit(options),
            "grpc.max_connection_idle_ms": _IDLE_SECONDS * 1000,
            "grpc.server_handshake_timeout_ms": int(STALL_SECONDS * 1000),
            # A client that has stopped reading answers no ping, and so loses its replies.
            "grpc.keepalive_time_ms": int(STALL_SECONDS * 1000),
        }
        self._server = grpc.aio.server(handlers=[self], options=list(settings.items()))
        try:
            if options.tls_key and options.tls_cert:
                pair = Path(options.tls_key).read_bytes(), Path(options.tls_cert).read_bytes()
                self._server.add_secure_port(address, grpc.ssl_server_credentials([pair]))
            else:
                self._server.add_insecure_port(address)
        except RuntimeError:
            raise InputError(f"Cannot listen for gRPC on {address}; is it in use?") from None

    async def start(self) -> None:
        """Begin to answer."""
        await self._server.start()

    async def stop(self, grace: float) -> None:
        """Take no more calls, and give those in flight `grace` seconds."""
        self._stopping.set_result(None)
        await self._server.stop(grace)

    def service(self, details: Any) -> Any:
        """Choose a call's handler. gRPC asks this before it reads the message."""
        method, handler = self._methods.get(details.method, (None, None))
        try:
            is_public = method.public if method else details.method == _WATCH_HEALTH
            headers, token = dict(details.invocation_metadata), self._core.options.token
            credentials, origin = headers.get("authorization", ""), headers.get("origin")
            authorize(token, credentials, origin, is_public=is_public)
            if method is None:
                raise not_offered(f"the method {details.method!r:.200}", "See its documentation.")
            if method.protocol:  # Its size is not known until it is read, so assume the most.
                self._core.check_capacity(self._core.options.max_message_bytes)
        except StatusError as refusal:
            RequestContext(self._core, method.protocol if method else None).fail(refusal)
            return _refusing(refusal.status, str(refusal))
        return handler

    def _handler(self, method: Method) -> Any:
        async def unary(requests: Any, context: Any) -> bytes:
            try:
                data = await self._uploads.read(context, is_urgent=method.public)
                request, reply = await self._answer(method, data)
            except Exception as error:
                # A fault in the reading has not yet been logged and replaced by its id.
                is_told = isinstance(error, StatusError) or status_of(error) is not Status.INTERNAL
                told = error if is_told else RequestContext(self._core, None).fail(error)
                context.set_code(grpc.StatusCode[status_of(told).grpc])
                context.set_details(message_of(told))
                return b""
            request.hold_reply(len(reply) if len(reply) >= LARGE_BYTES else 0)
            if len(reply) >= LARGE_BYTES:
                context.add_done_callback(lambda _: request.hold_reply(0))
            return reply

        async def stream(requests: Any, context: Any) -> None:
            assert method.streamed
            while (data := await self._next_request(context)) is not grpc.aio.EOF:
                try:
                    request, reply = await self._answer(method, data)
                except Exception as error:
                    await context.write(method.streamed(b"", message_of(error)))
                    continue
                try:
                    await context.write(method.streamed(reply, ""))
                finally:
                    request.hold_reply(0)

        # The two are alike on the wire. Only as a stream can a request be read when we choose.
        if method.streamed:
            return grpc.stream_stream_rpc_method_handler(stream)
        return grpc.stream_unary_rpc_method_handler(unary)

    async def _answer(self, method: Method, data: bytes) -> tuple[RequestContext, bytes]:
        """The reply, and the request that counts its memory until it is sent."""
        request = RequestContext(self._core, method.protocol)
        try:
            request.hold(len(data))
            reply = await answer(request, method.handler, data, len(data))
        except BaseException as error:
            request.hold_reply(0)
            raise request.fail(error) from None
        request.finish()
        return request, reply

    async def _next_request(self, context: Any) -> Any:
        """A stream's next message. An idle stream must not hold up a server that is stopping."""
        reading = asyncio.ensure_future(context.read())
        try:
            await asyncio.wait([reading, self._stopping], return_when=asyncio.FIRST_COMPLETED)
            if reading.done():
                return reading.result()
        finally:
            reading.cancel()
        return await context.abort(grpc.StatusCode.UNAVAILABLE, "The server is stopping.")


def _refusing(status: Status, message: str) -> Any:
    """A handler that fails any kind of call without reading its messages."""

    async def refuse(requests: Any, context: Any) -> None:
        await context.abort(grpc.StatusCode[status.grpc], message)

    return grpc.stream_stream_rpc_method_handler(refuse)
