"""HTTP bodies in and out, within limits of size. `connection` keeps the limits of time."""

import asyncio
import zlib
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterator
from typing import Any, TypeAlias

from tensorwright._base.errors import DecodeError
from tensorwright.serving._codecs.streaming import Body
from tensorwright.serving._core import RequestContext
from tensorwright.serving._core.context import LARGE_BYTES
from tensorwright.serving._status import Status, StatusError

Event: TypeAlias = dict[str, Any]
Receive: TypeAlias = Callable[[], Coroutine[Any, Any, Event]]
Send: TypeAlias = Callable[[Event], Awaitable[None]]

_PIECE_BYTES = 2**18
_LONG_COPY_BYTES = 2**22
_MOST_INFLATION = 1032  # The best that deflate can do.
_DEFLATED_BYTES = _LONG_COPY_BYTES // _MOST_INFLATION


async def read_body(
    context: RequestContext, headers: dict[bytes, bytes], receive: Receive
) -> bytes:
    """The whole body, decompressed. Its bytes count against the server's memory limit."""
    limit = context.core.options.max_message_bytes
    declared = int(headers.get(b"content-length", limit))
    if declared > limit:
        raise _too_large(limit)
    event = await receive()
    body: bytes = _chunk(context, event, limit)
    if event["more_body"]:
        body = await _read_rest(context, body, receive, limit)
    encoding = headers.get(b"content-encoding", b"identity").lower()
    if encoding != b"identity":
        body = await context.offload(
            len(body) * _MOST_INFLATION, _decompressed, body, encoding, limit
        )
        context.hold(len(body))
    return body


async def send_in_pieces(context: RequestContext, body: Body, receive: Receive, send: Send) -> None:
    """Send a long body no faster than the client reads it. Its memory counts until then."""

    async def until_disconnected() -> None:
        while (await receive())["type"] != "http.disconnect":
            pass

    if isinstance(body, bytes):
        context.hold_reply(len(body))
    gone = asyncio.create_task(until_disconnected())
    try:
        async for piece in _pieces(context, body):
            await send({"type": "http.response.body", "body": piece, "more_body": True})
            if gone.done():
                return
        await send({"type": "http.response.body", "body": b""})
    finally:
        gone.cancel()


async def _pieces(context: RequestContext, body: Body) -> AsyncIterator[bytes]:
    if isinstance(body, bytes):
        for start in range(0, len(body), _PIECE_BYTES):
            yield body[start : start + _PIECE_BYTES]
            await asyncio.sleep(0)  # A client that reads at once must not keep the loop.
    else:
        while piece := await context.offload(_PIECE_BYTES, _next_piece, body):
            yield piece


def _next_piece(parts: Iterator[bytes]) -> bytes:
    piece = b""
    while len(piece) < LARGE_BYTES and (part := next(parts, None)) is not None:
        piece += part
    return piece


async def _read_rest(context: RequestContext, first: bytes, receive: Receive, limit: int) -> bytes:
    """Copying a whole large body would hold the interpreter, which `join` lets go of."""
    pieces: list[bytes] = []
    piece, size, more = bytearray(first), len(first), True
    while more:
        event = await receive()
        chunk, more = _chunk(context, event, limit, size), event["more_body"]
        piece += chunk
        size += len(chunk)
        if len(piece) >= _PIECE_BYTES or not more:
            pieces.append(bytes(piece))
            piece.clear()
    if size < _LONG_COPY_BYTES:
        return b"".join(pieces)
    return await context.offload(size, b"".join, pieces)


def _chunk(context: RequestContext, event: Event, limit: int, earlier: int = 0) -> bytes:
    if event["type"] == "http.disconnect":
        raise StatusError(Status.CANCELLED, "The client left before its request was complete.")
    chunk: bytes = event["body"]
    if earlier + len(chunk) > limit:
        raise _too_large(limit)
    context.hold(len(chunk), is_arriving=event["more_body"])
    return chunk


def _decompressed(body: bytes, encoding: bytes, limit: int) -> bytes:
    if encoding not in (b"gzip", b"deflate"):
        shown = encoding[:40].decode("latin-1")
        raise DecodeError(f"Expected content-encoding gzip or deflate, or none; got {shown!r}.")
    inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)  # Either kind of header.
    pieces: list[bytes] = []
    size = 0
    try:
        for start in range(0, len(body), _DEFLATED_BYTES):
            pieces.append(inflater.decompress(body[start : start + _DEFLATED_BYTES]))
            if (size := size + len(pieces[-1])) > limit:
                raise _too_large(limit)
            if inflater.unused_data:
                break
    except zlib.error as error:
        raise DecodeError(f"The body is not valid {encoding.decode()}: {error}.") from None
    if not inflater.eof or inflater.unused_data:
        raise DecodeError(f"The body is not one whole {encoding.decode()} stream.")
    return b"".join(pieces)


def _too_large(limit: int) -> StatusError:
    message = f"The request is over the limit of {limit:,} bytes, the server's max_message_bytes."
    return StatusError(Status.TOO_LARGE, message)
