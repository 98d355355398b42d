"""One HTTP connection: uvicorn's fast protocol, with three of its gaps closed.

It keeps a request's line and headers however long they grow. It waits for ever for a client that
has stopped sending or reading. And it drops the body of a request that offers an upgrade, as those
of Java's client and of `curl --http2` do.
"""

import asyncio
import math
from time import monotonic
from typing import cast

import httptools
import orjson
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from tensorwright.serving._server.corking import CorkedTransport

# Longer than the 60 s of the usual load balancers, which must be the ones to close.
KEEP_ALIVE_SECONDS = 75
STALL_SECONDS = 30.0
"""How long a client may send nothing in the middle of a request, or read nothing of a reply."""
REQUEST_SECONDS = 120.0
"""How long a whole request may take to arrive."""
# While memory is short, the two limits are these instead, and the second covers replies too.
_SHORT_STALL_SECONDS, _SHORT_TRANSFER_SECONDS = 2.0, 30.0
_MAX_HEAD_BYTES = 2**16
_MAX_PIPELINED = 256
_INVALID = "The request is not valid HTTP/1.1."


class Connection(HttpToolsProtocol):
    """Bounds the head of each request and every wait for the client, and declines upgrades."""

    max_connections = math.inf
    _head_bytes: int | None = None
    _request_since: float | None = None
    _reply_since: float | None = None
    _heard_at = 0.0

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        self._heard_at = monotonic()
        if len(self.connections) >= self.max_connections:
            # The quietest makes room, so that idle connections cannot keep out a health check.
            others = [x for x in self.connections if isinstance(x, Connection) and x._is_waiting()]
            if quietest := min(others, key=lambda other: other._heard_at, default=None):
                self.connections.discard(quietest)
                quietest.transport.abort()
        super().connection_made(cast(asyncio.Transport, CorkedTransport(transport)))

    def _is_waiting(self) -> bool:
        """Whether the next step is the client's."""
        if self.transport.get_write_buffer_size():
            return True
        cycle = self.cycle
        is_arriving = self._request_since is not None and not self.flow.read_paused
        return cycle is None or cycle.response_complete or (is_arriving and cycle.more_body)

    def enforce_limits(self, now: float, is_short_of_memory: bool) -> None:
        """Close the connection if its client has kept it waiting too long."""
        is_replying = self.transport.get_write_buffer_size() > 0
        self._reply_since = (self._reply_since or now) if is_replying else None
        if not self._is_waiting():
            self._heard_at = now
            return
        since = self._reply_since or self._request_since
        stall, whole = STALL_SECONDS, math.inf if is_replying else REQUEST_SECONDS
        if since is None:
            stall, since = KEEP_ALIVE_SECONDS, now
        elif is_short_of_memory:
            stall, whole = _SHORT_STALL_SECONDS, _SHORT_TRANSFER_SECONDS
        if now - self._heard_at > stall or now - since > whole:
            if self._request_since and not is_replying:
                self._refuse_late(now - since)
            self.transport.abort()

    def _refuse_late(self, seconds: float) -> None:
        if self._head_bytes is not None or not self.cycle.response_started:
            body = orjson.dumps({"error": f"The request was not complete after {seconds:.0f} s."})
            self.transport.write(
                b"HTTP/1.1 408 Request Timeout\r\ncontent-type: application/json\r\n"
                b"content-length: %d\r\nconnection: close\r\n\r\n%b" % (len(body), body)
            )

    def resume_writing(self) -> None:
        self._heard_at = monotonic()
        super().resume_writing()

    def on_message_begin(self) -> None:
        if len(self.pipeline) >= _MAX_PIPELINED:
            raise httptools.HttpParserError
        self._head_bytes, self._request_since = 0, self._heard_at
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        self._head_bytes = None
        if not self.parser.should_upgrade():
            super().on_headers_complete()

    def on_message_complete(self) -> None:
        if not self.parser.should_upgrade():
            self._request_since = None
            super().on_message_complete()

    def data_received(self, data: bytes) -> None:
        was_in_head, self._heard_at = self._head_bytes is not None, monotonic()
        self._unset_keepalive_if_required()
        try:
            self._parse(data)
        except httptools.HttpParserError:
            self.logger.warning(_INVALID)
            self.send_400_response(_INVALID)
            return
        if was_in_head and self._head_bytes is not None:
            self._head_bytes += len(data)
            if self._head_bytes > _MAX_HEAD_BYTES:
                self.send_400_response(f"The headers are over {_MAX_HEAD_BYTES:,} bytes.")

    def _parse(self, data: bytes) -> None:
        while data:
            try:
                self.parser.feed_data(data)
                return
            except httptools.HttpParserUpgrade as upgrade:
                data = self._head_without_upgrade() + data[upgrade.args[0] :]
                self.parser = httptools.HttpRequestParser(self)

    def _head_without_upgrade(self) -> bytes:
        method, version = self.parser.get_method(), self.parser.get_http_version().encode()
        if method == b"CONNECT":  # An upgrade whatever its headers say.
            raise httptools.HttpParserError
        fields = (b"%b: %b\r\n" % field for field in self.headers if field[0] != b"upgrade")
        return b"%b %b HTTP/%b\r\n%b\r\n" % (method, self.url, version, b"".join(fields))
