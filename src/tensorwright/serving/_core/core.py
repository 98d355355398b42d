"""`Core`: the state that all requests to one server process share."""

import asyncio
import dataclasses
import gc
import time
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from tensorwright._wire import DecodeLimits
from tensorwright.serving._core.memory import CallMemory
from tensorwright.serving._core.metrics import Metrics
from tensorwright.serving._core.repository import Repository
from tensorwright.serving._options import DEFAULT_LIMITS, Options
from tensorwright.serving._status import Status, StatusError

R = TypeVar("R")

_CODEC_THREADS = 2
_MAX_HELD_MESSAGES = 8
"""Requests in flight may hold as many bytes as this many messages of the largest size."""
_INLINE_BYTES = 2**18
_HUGE_BYTES = 2**22
_BREATH_SECONDS = 0.002
"""After a huge message, the event loop gets the interpreter for this long."""


class Core:
    """What every protocol shares: the models, the limits and the requests in flight."""

    def __init__(self, source: object, options: Options, is_stopping: Callable[[], bool]) -> None:
        self.options, limits = options, options.limits
        self.metrics = Metrics()
        self.memory = CallMemory(options.max_call_bytes)
        self.models = Repository(source, options, self.metrics, self.memory, is_stopping)
        self.draining = False
        self.requests: set[object] = set()
        self.held_bytes = 0
        self._max_held_bytes = _MAX_HELD_MESSAGES * options.max_message_bytes
        self.inline_limits = dataclasses.replace(
            limits, max_bytes=min(limits.max_bytes, _INLINE_BYTES)
        )
        """What a message may decode to on the event loop."""
        self.parse_limits = DecodeLimits(max_bytes=max(limits.max_bytes, DEFAULT_LIMITS.max_bytes))
        """What it may swell to as Python's objects, which take far more room than its tensors."""
        self._codec_threads = ThreadPoolExecutor(_CODEC_THREADS, "tensorwright-codec")
        self._huge_codec_thread = ThreadPoolExecutor(1, "tensorwright-codec")

    def offload(self, size: int, work: Callable[[], R]) -> asyncio.Future[R]:
        """Work on about `size` bytes on a thread. Huge messages take turns, since each swells."""
        loop = asyncio.get_running_loop()
        if size < _HUGE_BYTES:
            return loop.run_in_executor(self._codec_threads, work)
        return loop.run_in_executor(self._huge_codec_thread, _without_collections, work)

    @property
    def is_short_of_memory(self) -> bool:
        """Whether clients that have stalled should lose what they hold."""
        return 2 * self.held_bytes > self._max_held_bytes or self.memory.waiting > 0

    @property
    def ready(self) -> bool:
        """Whether the server should be sent traffic. One broken model does not change that."""
        return not self.draining and bool(self.models.servables())

    def check_capacity(self, size: int, *, is_arriving: bool = False) -> None:
        """Refuse a request unless `size` more bytes can be held.

        Uploads may stall, so they leave a little room for requests that arrive at once.
        """
        reserved = self._max_held_bytes // 32 if is_arriving else 0
        if self.held_bytes + size > self._max_held_bytes - reserved:
            raise StatusError(
                Status.RESOURCE_EXHAUSTED,
                f"Requests in flight fill the server's limit of {self._max_held_bytes:,} bytes. "
                "Try again later.",
            )

    async def wait_for_requests(self) -> None:
        """Wait until the requests that are being answered now have ended."""
        earlier = set(self.requests)
        while earlier := earlier & self.requests:
            await asyncio.sleep(0.02)

    def close(self) -> None:
        """Free the models and the threads."""
        for threads in (self._codec_threads, self._huge_codec_thread):
            threads.shutdown(cancel_futures=True)
        self.models.close()


def _without_collections(work: Callable[[], R]) -> R:
    """Python's cycle collector would walk millions of parsed lists, and hold up every thread."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        return work()
    except Exception as error:
        traceback.clear_frames(error.__traceback__)  # They hold what was parsed.
        raise
    finally:
        if was_enabled:
            gc.enable()
        time.sleep(_BREATH_SECONDS)
