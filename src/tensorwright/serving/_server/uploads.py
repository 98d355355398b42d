"""Reading gRPC requests a few at a time.

gRPC buffers a whole message as soon as it is asked for one, and only then tells its size. Until
then, flow control holds the sender back. So the memory of messages on their way is bounded by
asking for only a few.
"""

import asyncio
from typing import Any

import grpc

from tensorwright._base.errors import DecodeError, TimeoutError
from tensorwright.serving._server import connection
from tensorwright.serving._status import Status, StatusError

_MOST_AT_ONCE = 4
_PATIENCE_SECONDS = 2.0
"""While others wait for a turn, a message may take this long."""
_LOOK_SECONDS = 0.25


class Uploads:
    """The turns to read."""

    def __init__(self) -> None:
        self._turns = asyncio.Semaphore(_MOST_AT_ONCE)
        self._reading: dict[asyncio.Timeout, float] = {}
        self._waiting = 0
        self._watcher: asyncio.TimerHandle | None = None

    async def read(self, context: Any, *, is_urgent: bool) -> bytes:
        """A call's one message. A health check `is_urgent`, and waits for no turn."""
        if not is_urgent:
            await self._take_turn()
        loop = asyncio.get_running_loop()
        start = loop.time()
        try:
            async with asyncio.timeout(None) as limit:
                self._reading[limit] = start
                self._watcher = self._watcher or loop.call_later(_LOOK_SECONDS, self._end_late)
                data: bytes = await context.read()
        except OSError:
            seconds = loop.time() - start
            if seconds >= connection.REQUEST_SECONDS:
                raise TimeoutError(f"The request was not complete after {seconds:.0f} s.") from None
            raise StatusError(
                Status.RESOURCE_EXHAUSTED,
                f"Requests in flight fill the server, and this one was not complete after "
                f"{seconds:.0f} s. Try again later.",
            ) from None
        finally:
            self._reading.pop(limit, None)
            if not is_urgent:
                self._turns.release()
        if data is grpc.aio.EOF:
            raise DecodeError("The call has no message.")
        return data

    async def _take_turn(self) -> None:
        self._waiting += 1
        try:
            await self._turns.acquire()
        finally:
            self._waiting -= 1

    def _end_late(self) -> None:
        loop = asyncio.get_running_loop()
        allowed = _PATIENCE_SECONDS if self._waiting else connection.REQUEST_SECONDS
        for limit, start in list(self._reading.items()):
            if loop.time() - start > allowed:
                del self._reading[limit]
                limit.reschedule(0)
        self._watcher = loop.call_later(_LOOK_SECONDS, self._end_late) if self._reading else None
