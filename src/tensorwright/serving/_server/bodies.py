"""Reading an HTTP request's body from ASGI events, within limits of size and time."""

import asyncio
import zlib
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, TypeAlias

from tensorwright._base.errors import DecodeError, TimeoutError
from tensorwright.serving._core import RequestContext
from tensorwright.serving._core.context import LARGE_BYTES
from tensorwright.serving._status import Status, StatusError

Event: TypeAlias = dict[str, Any]
Receive: TypeAlias = Callable[[], Coroutine[Any, Any, Event]]

_BODY_SECONDS = 120


async def read_body(
    context: RequestContext, headers: dict[bytes, bytes], receive: Receive
) -> bytes:
    """The whole body, decompressed. Its bytes count against the server's memory limit."""
    limit = context.core.options.max_message_bytes
    declared = int(headers.get(b"content-length", limit))
    if declared > limit:
        raise _too_large(limit)
    # Nearly every small body is here already, and a timer would cost more than reading it.
    event = await (receive() if declared < LARGE_BYTES else _within_time(receive()))
    body: bytes = _chunk(context, event, limit)
    if event["more_body"]:
        body = await _within_time(_read_rest(context, body, receive, limit))
    encoding = headers.get(b"content-encoding", b"identity").lower()
    if encoding != b"identity":
        body = await context.offload(_decompressed, body, encoding, limit)
        context.hold(len(body))
    return body


async def _within_time(reading: Awaitable[Any]) -> Any:
    try:
        return await asyncio.wait_for(reading, _BODY_SECONDS)
    except OSError:
        raise TimeoutError(f"The body did not arrive within {_BODY_SECONDS} s.") from None


async def _read_rest(context: RequestContext, first: bytes, receive: Receive, limit: int) -> bytes:
    body, more = bytearray(first), True
    while more:
        event = await receive()
        body += _chunk(context, event, limit, len(body))
        more = event["more_body"]
    return bytes(body)


def _chunk(context: RequestContext, event: Event, limit: int, earlier: int = 0) -> bytes:
    if event["type"] == "http.disconnect":
        raise StatusError(Status.CANCELLED, "The client left before its request was complete.")
    chunk: bytes = event["body"]
    if earlier + len(chunk) > limit:
        raise _too_large(limit)
    context.hold(len(chunk))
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


def _too_large(limit: int) -> StatusError:
    message = f"The request is over the limit of {limit:,} bytes, the server's max_message_bytes."
    return StatusError(Status.TOO_LARGE, message)
