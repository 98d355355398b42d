"""`RequestContext`: the accounts of one request, from its arrival to its metrics and log entry."""

import asyncio
import logging
from collections.abc import Callable
from functools import partial
from time import perf_counter
from typing import TypeVar

from tensorwright.serving._core.core import Core
from tensorwright.serving._core.servable import Servable
from tensorwright.serving._logs import details_of, log, log_failure
from tensorwright.serving._status import Status, StatusError, status_of

R = TypeVar("R")

LARGE_BYTES = 2**16
"""A message of this size is read or written on a thread, so that the event loop stays free."""


class RequestContext:
    """One request. Its transport makes it on arrival, and must call `finish` or `fail`."""

    __slots__ = ("_held", "_model", "_protocol", "_reply_bytes", "core", "limits", "start")

    def __init__(self, core: Core, protocol: str | None) -> None:
        """`protocol` labels a prediction in metrics and logs. Other requests have none."""
        self.core, self._protocol = core, protocol
        self._model: Servable | None = None
        self._held = self._reply_bytes = 0
        self.limits = core.options.limits
        """What the handler may decode."""
        self.start = perf_counter()

    def admit(self, name: str, version: str = "") -> Servable:
        """Find the model to run. If its queue is full, refuse before any tensor is decoded."""
        self._model = model = self.core.models.find(name, version)
        model.scheduler.check_capacity()
        return model

    def hold(self, size: int, *, is_arriving: bool = False) -> None:
        """Count bytes that this request keeps in memory, and refuse it if there are too many."""
        core = self.core
        self._held += size
        core.held_bytes += size
        is_alone = self._held == core.held_bytes
        is_small_query = not self._protocol and self._held < LARGE_BYTES  # A health check, say.
        if not (is_alone or is_small_query):
            core.check_capacity(0, is_arriving=is_arriving)

    def hold_at_least(self, size: int) -> None:
        """Raise this request's count of bytes to `size`, if it is lower."""
        self.hold(max(size - self._held, 0))

    def hold_reply(self, size: int) -> None:
        """Count the bytes that wait to be sent, in place of the last count. End with 0."""
        if change := size - self._reply_bytes:
            self._reply_bytes = size
            self.core.memory.add(change)

    def finish(self) -> None:
        """Release what the request held, and record its success."""
        if (fields := self._end(Status.OK)) is not None:
            log("request", logging.INFO, None, **fields, error=None)

    def fail(self, error: BaseException) -> BaseException:
        """Release what the request held and record its failure. Returns the error to reply with."""
        status = status_of(error)
        fields = self._end(status)
        if status is Status.INTERNAL:
            where = log_failure("request", error, **fields or {})
            return StatusError(status, f"The server failed. {where}")
        if fields is not None:
            log("request", logging.INFO, None, **fields, error=details_of(error))
        return error

    def _end(self, status: Status) -> dict[str, object] | None:
        """Close the accounts, and give the fields of the log's entry if there is to be one."""
        core, model, is_fault = self.core, self._model, status is Status.INTERNAL
        core.requests.discard(self)
        core.held_bytes -= self._held
        if not (self._protocol or is_fault):
            return None
        seconds, code = perf_counter() - self.start, status.name
        name, version = (model.name, model.version) if model else ("", "")
        core.metrics.request_seconds(name, version, self._protocol or "", code).observe(seconds)
        if not (is_fault or core.options.access_log):
            return None
        return {
            "model": name,
            "version": version,
            "protocol": self._protocol,
            "code": code,
            "seconds": round(seconds, 6),
        }

    def offload(self, size: int, work: Callable[..., R], *arguments: object) -> asyncio.Future[R]:
        """Do work on a message of about `size` bytes, away from the event loop."""
        return self.core.offload(size, partial(work, *arguments))
