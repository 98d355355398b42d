"""A bounded queue in front of one model, and the threads that empty it."""

import asyncio
import contextlib
import itertools
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from tensorwright._base.cancellation import Cancellation
from tensorwright._base.errors import RunError
from tensorwright._runtime.runner import Arrays
from tensorwright._tensor.incoming import Array
from tensorwright.serving._core.metrics import Metrics
from tensorwright.serving._status import Refusal, Status

Result: TypeAlias = list[Array] | Exception
RunRequests: TypeAlias = Callable[[list[Arrays], tuple[str, ...], Cancellation], Sequence[Result]]

_STOP_SECONDS = 2.0


@dataclass(eq=False, slots=True)
class Job:
    """One request, from when it is queued until its future has a result."""

    arrays: Arrays
    outputs: tuple[str, ...]
    future: asyncio.Future[Result]
    queued: float = field(default_factory=time.perf_counter)
    turn: "_Turn | None" = None

    def settle(self, result: Result) -> None:
        """Give the job its result, unless it has one. Call this on the event loop."""
        if not self.future.done():
            self.future.set_result(result)


@dataclass(slots=True)
class _Turn:
    """Jobs that run together. They are stopped only when none of them is wanted."""

    wanted: int
    cancellation: Cancellation = field(default_factory=Cancellation)


class Scheduler:
    """A free thread takes whatever waits, so batches form under load and nothing waits for one."""

    def __init__(
        self,
        name: str,
        run: RunRequests,
        metrics: Metrics,
        *,
        threads: int,
        max_queue: int,
        most_together: int,
    ) -> None:
        self._name, self._run = name, run
        self._max_queue, self._most_together = max_queue, most_together
        self._length = metrics.queue_length.labels(name)
        self._waits = metrics.queue_seconds.labels(name)
        self._sizes = metrics.batch_requests.labels(name)
        self._waiting: dict[Job, None] = {}
        self._changed = threading.Condition()
        self._idle = threads
        self._closed = False
        # Daemons, so that a function that never returns cannot keep the process alive.
        self._threads = [
            threading.Thread(target=self._work, name="tensorwright-serve", daemon=True)
            for _ in range(threads)
        ]
        for thread in self._threads:
            thread.start()

    def check_room(self) -> None:
        """Refuse a request that the queue has no room for."""
        if len(self._waiting) >= self._max_queue + self._idle:
            raise Refusal(
                Status.RESOURCE_EXHAUSTED,
                f"The queue of model {self._name!r} is full, at {self._max_queue:,} requests. "
                "Try again later.",
            )

    def submit(self, arrays: Arrays, outputs: tuple[str, ...]) -> Job:
        """Queue a request. Its caller must `withdraw` it when it stops waiting."""
        job = Job(arrays, outputs, asyncio.get_running_loop().create_future())
        with self._changed:
            self.check_room()
            self._waiting[job] = None
            self._length.inc()
            self._changed.notify()
        return job

    def withdraw(self, job: Job) -> None:
        """Forget a job: one that waits never runs, and one that runs is stopped if it can be."""
        with self._changed:
            if job.turn is None:
                del self._waiting[job]
                self._length.dec()
                return
        job.turn.wanted -= 1
        if not job.turn.wanted:
            job.turn.cancellation.cancel(RunError("The call was cancelled."))

    def close(self) -> None:
        """Let the threads finish what is queued, and wait briefly for them to end."""
        with self._changed:
            self._closed = True
            self._changed.notify_all()
        deadline = time.monotonic() + _STOP_SECONDS
        for thread in self._threads:
            thread.join(max(deadline - time.monotonic(), 0))

    def _work(self) -> None:
        while self._serve_turn():
            pass

    def _serve_turn(self) -> bool:
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self._closed)
            if not self._waiting:
                return False
            jobs, turn = self._take()
        now = time.perf_counter()
        self._sizes.observe(len(jobs))
        for job in jobs:
            self._waits.observe(now - job.queued)
        try:
            results = self._run([job.arrays for job in jobs], jobs[0].outputs, turn.cancellation)
        except Exception as error:
            results = [error] * len(jobs)
        with self._changed:
            self._idle += 1
        with contextlib.suppress(RuntimeError):  # The loop has closed, so nobody is waiting.
            jobs[0].future.get_loop().call_soon_threadsafe(_settle, jobs, results)
        return True

    def _take(self) -> tuple[list[Job], _Turn]:
        """The oldest job, and others that want the same outputs: one that none wants may fail."""
        outputs = next(iter(self._waiting)).outputs
        alike = (job for job in self._waiting if job.outputs == outputs)
        jobs = list(itertools.islice(alike, self._most_together))
        turn = _Turn(len(jobs))
        for job in jobs:
            del self._waiting[job]
            job.turn = turn
        self._length.dec(len(jobs))
        self._idle -= 1
        return jobs, turn


def _settle(jobs: list[Job], results: Sequence[Result]) -> None:
    for job, result in zip(jobs, results, strict=True):
        job.settle(result)
