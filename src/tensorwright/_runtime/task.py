"""`Task`: a call that has not happened yet."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Awaitable, Callable, Generator
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from tensorwright._base.cancellation import Cancellation
from tensorwright._base.errors import (
    CALLER_ERRORS,
    ClosedError,
    InputError,
    ModelError,
    RunError,
    TimeoutError,
)
from tensorwright._runtime.thread_pools import thread_pool

if TYPE_CHECKING:
    from concurrent.futures import Executor

R_co = TypeVar("R_co", covariant=True)
S = TypeVar("S")

_PERMANENT_ERRORS = (*CALLER_ERRORS, ClosedError, ModelError)
# A timed call has a caller blocked on it, so callers bound their number; this is a backstop.
_MOST_TIMED_CALLS = 1024


class Task(Generic[R_co]):
    """A lazy call, as `Session.task` makes. Each `task.run()` or `await task` runs it afresh.

    Awaiting never blocks the event loop. Cancelling the awaiting coroutine releases it at once,
    and stops the engine at its next check.
    """

    __slots__ = ("_awaitable", "_blocking", "_has_effect")

    def __init__(
        self,
        _blocking: Callable[[Cancellation | None], R_co],
        _awaitable: Callable[[], Awaitable[R_co]] | None = None,
        _has_effect: bool = False,
    ) -> None:
        self._blocking, self._has_effect = _blocking, _has_effect
        self._awaitable = _awaitable or (lambda: in_worker(_blocking))

    def run(self) -> R_co:
        """Run the task, and wait for its result."""
        return self._blocking(None)

    def __await__(self) -> Generator[Any, None, R_co]:
        return self._awaitable().__await__()

    def map(self, function: Callable[[R_co], S]) -> Task[S]:
        """A task that applies `function` to this one's result."""

        async def awaitable() -> S:
            result = await self
            return await in_worker(lambda _: function(result))

        return Task(
            lambda cancellation: function(self._blocking(cancellation)), awaitable, self._has_effect
        )

    def timeout(self, seconds: float) -> Task[R_co]:
        """A task that raises `tw.TimeoutError` after `seconds`, time spent queueing included."""
        if not (isinstance(seconds, int | float) and seconds >= 0):
            raise InputError(f"A timeout is a number of seconds, 0 or more; got {seconds!r}.")

        def expired() -> TimeoutError:
            return TimeoutError(f"The call did not finish within its timeout of {seconds:g} s.")

        def blocking(outer: Cancellation | None) -> R_co:
            from concurrent.futures import wait

            inner, pool = Cancellation(outer), thread_pool("timed", _MOST_TIMED_CALLS)
            with (outer or Cancellation()).stopping(lambda: inner.cancel(_cancelled())):
                if not seconds:  # Once started, an update could beat its cancellation.
                    raise expired()
                future = pool.submit(_unless_cancelled, self._blocking, inner)
                try:
                    if wait([future], min(seconds, threading.TIMEOUT_MAX)).done:
                        return future.result()
                finally:  # Also on Ctrl-C.
                    inner.cancel(expired())
                if inner.is_committed:
                    return future.result()
                raise expired()

        async def awaitable() -> R_co:
            import asyncio

            limit = asyncio.timeout(seconds)
            try:
                async with limit:
                    return await self
            except OSError:
                if limit.expired():
                    raise expired() from None
                raise

        # asyncio's timeout could not tell that it came too late to stop an update.
        return Task(blocking, None if self._has_effect else awaitable, self._has_effect)

    def retry(self, times: int, *, delay: float = 0.0) -> Task[R_co]:
        """A task that runs again after a failure, up to `times` more, `delay` seconds apart.

        It never repeats what would fail the same way: bad inputs, a bad model, a closed session.
        """
        if not (isinstance(times, int) and times >= 0 and delay >= 0):
            raise InputError(f"Expected times and delay of 0 or more; got {times!r} and {delay!r}.")

        def blocking(cancellation: Cancellation | None) -> R_co:
            for _ in range(times):
                with _suppressing_transient():
                    return self._blocking(cancellation)
                (cancellation or Cancellation()).sleep(delay)
            return self._blocking(cancellation)

        async def awaitable() -> R_co:
            import asyncio

            for _ in range(times):
                with _suppressing_transient():
                    return await self
                await asyncio.sleep(delay)
            return await self

        return Task(blocking, awaitable, self._has_effect)


async def in_worker(call: Callable[[Cancellation | None], S], pool: Executor | None = None) -> S:
    """Await `call` on one of the pool's threads, and cancel it if the awaiting is cancelled."""
    import asyncio

    cancellation = Cancellation()
    loop = asyncio.get_running_loop()
    try:
        return await loop.run_in_executor(
            pool or thread_pool("await"), _unless_cancelled, call, cancellation
        )
    except asyncio.CancelledError:
        cancellation.cancel(_cancelled())
        raise


def _unless_cancelled(call: Callable[[Cancellation | None], S], cancellation: Cancellation) -> S:
    cancellation.check()
    return call(cancellation)


def _cancelled() -> RunError:
    return RunError("The call was cancelled.")


class _suppressing_transient(contextlib.AbstractContextManager[None]):
    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> bool:
        return isinstance(error, Exception) and not isinstance(error, _PERMANENT_ERRORS)
