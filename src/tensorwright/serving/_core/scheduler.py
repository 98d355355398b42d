"""A bounded queue in front of one model, and the threads that empty it."""

import asyncio
import contextlib
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, Protocol, TypeAlias

from tensorwright._base.cancellation import Cancellation
from tensorwright._base.errors import RunError
from tensorwright._runtime.batching import Outcome
from tensorwright._runtime.runner import Arrays
from tensorwright._tensor.incoming import Array
from tensorwright.serving._core.memory import CallMemory
from tensorwright.serving._core.metrics import Metrics
from tensorwright.serving._status import Status, StatusError

Blocks: TypeAlias = list[Arrays]
Work: TypeAlias = Arrays | Blocks | Callable[[Cancellation], Any]
"""A call's inputs, blocks of rows, or a function that drives the model and makes its own reply."""
Result: TypeAlias = list[Array] | list[Outcome] | Exception
"""The outputs of a call, or the outcomes of blocks of rows."""

_STOP_SECONDS = 2.0


class Turns(NamedTuple):
    """A large request's work, in parts that may run in any order and at the same time."""

    parts: Iterator[Callable[[], list[Outcome]]]
    join: Callable[[list[Outcome]], Result]


class Runner(Protocol):
    """What the scheduler needs of a model."""

    def run_together(
        self, requests: list[Any], outputs: tuple[str, ...], cancellation: Cancellation
    ) -> Sequence[Result]:
        """Run requests of one kind, and give each its result."""

    def divide(self, work: Work, outputs: tuple[str, ...], cancellation: Cancellation) -> Turns:
        """Cut up a large request."""


@dataclass(eq=False, slots=True)
class QueuedRequest:
    """One request, from when it is queued until its future has a result."""

    work: Work
    outputs: tuple[str, ...]
    memory: int
    is_large: bool
    future: asyncio.Future[Result]
    queued_at: float = field(default_factory=time.perf_counter)
    job: "_Job | None" = None

    def complete(self, result: Result) -> None:
        """Give the request its result, unless it has one. Call this on the event loop."""
        if not self.future.done():
            self.future.set_result(result)


@dataclass(eq=False, slots=True)
class _Job:
    """Small requests that run together, or a large one that runs a part at a time."""

    requests: list[QueuedRequest]
    awaited: int
    """How many of its requests still have a caller waiting. At 0 it is cancelled."""
    cancellation: Cancellation = field(default_factory=Cancellation)
    reserved: int | None = None
    """The bytes that it holds, from its start to its end."""
    turns: Turns | None = None
    unstarted: Callable[[], list[Outcome]] | None = None
    """Its next part."""
    running: int = 0
    outcomes: list[Outcome] = field(default_factory=list)
    error: Exception | None = None


class Scheduler:
    """A free thread takes whatever is queued, so batches form under load and add no delay.

    A large request runs one part, and then goes to the back of the queue, so callers take turns.
    While nobody else waits, free threads run its other parts.
    """

    def __init__(
        self,
        name: str,
        runner: Runner,
        metrics: Metrics,
        memory: CallMemory,
        *,
        threads: int,
        max_queue: int,
        max_batch_requests: int,
    ) -> None:
        self._name, self._runner, self._memory = name, runner, memory
        self._max_queue, self._max_batch_requests = max_queue, max_batch_requests
        self._length = metrics.queue_length.labels(name)
        self._waits = metrics.queue_seconds.labels(name)
        self._sizes = metrics.batch_requests.labels(name)
        self._waiting: dict[QueuedRequest, None] = {}
        self._unfinished: dict[_Job, None] = {}
        """The jobs that have begun, and have parts that no thread has taken."""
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

    def check_capacity(self) -> None:
        """Refuse a request that the queue has no room for."""
        if len(self._waiting) >= self._max_queue + self._idle:
            raise StatusError(
                Status.RESOURCE_EXHAUSTED,
                f"The queue of model {self._name!r} is full, at {self._max_queue:,} requests. "
                "Try again later.",
            )

    def submit(
        self, work: Work, outputs: tuple[str, ...], memory: int, *, is_large: bool
    ) -> QueuedRequest:
        """Queue a request that needs `memory` bytes. Its caller must `withdraw` it in the end."""
        future = asyncio.get_running_loop().create_future()
        request = QueuedRequest(work, outputs, memory, is_large, future)
        with self._changed:
            self.check_capacity()
            self._enqueue(request)
        return request

    def withdraw(self, request: QueuedRequest) -> None:
        """Drop a request from the queue or, if it has begun, stop it where possible."""
        with self._changed:
            if (job := request.job) is None:
                self._dequeue(request)
                return
        job.awaited -= 1
        if not job.awaited:
            job.cancellation.cancel(RunError("The call was cancelled."))

    def close(self) -> None:
        """Let the threads finish what is queued, and wait briefly for them to end."""
        with self._changed:
            self._closed = True
            self._changed.notify_all()
        deadline = time.monotonic() + _STOP_SECONDS
        for thread in self._threads:
            thread.join(max(deadline - time.monotonic(), 0))

    def _enqueue(self, request: QueuedRequest) -> None:
        if request not in self._waiting:
            self._waiting[request] = None
            self._length.inc()
            self._changed.notify()

    def _dequeue(self, request: QueuedRequest) -> None:
        if request in self._waiting:
            del self._waiting[request]
            self._length.dec()

    def _work(self) -> None:
        while self._take_turn():
            pass

    def _take_turn(self) -> bool:
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self._unfinished or self._closed)
            if not (self._waiting or self._unfinished):
                return False
            self._idle -= 1
            job = self._next_job()
            turn = partial(self._run_part, job, self._take_part(job)) if job.turns else None
        if turn:
            turn()
        else:
            self._begin(job)
        return True

    def _next_job(self) -> _Job:
        """The job of the oldest waiting request. Call this with the lock."""
        first = next(iter(self._waiting), None)
        if first is None:
            return next(iter(self._unfinished))
        if first.job:
            return first.job
        requests = [first] if first.is_large else self._companions(first)
        job = _Job(requests, len(requests))
        if self._unfinished:
            # To wait for memory could take the last thread from the jobs that hold that memory.
            if not self._memory.try_reserve(needed := sum(x.memory for x in requests)):
                return next(iter(self._unfinished))
            job.reserved = needed
        for request in requests:
            self._dequeue(request)
            request.job = job
        return job

    def _companions(self, first: QueuedRequest) -> list[QueuedRequest]:
        """`first`, and as many small requests of its kind as fit in memory with it.

        They ask for the same outputs, or one could fail on an output that it never asked for.
        """
        requests, room = list[QueuedRequest](), self._memory.limit
        for request in self._waiting:
            is_alike = request.outputs == first.outputs and type(request.work) is type(first.work)
            if is_alike and not request.is_large:
                room -= request.memory
                if room < 0 or len(requests) == self._max_batch_requests:
                    break
                requests.append(request)
        return requests

    def _begin(self, job: _Job) -> None:
        """Run small requests, or the first part of a large one."""
        requests, first = job.requests, job.requests[0]
        try:
            if job.reserved is None:
                needed = sum(request.memory for request in requests)
                self._memory.reserve(needed, job.cancellation)
                job.reserved = needed
            now = time.perf_counter()
            self._sizes.observe(len(requests))
            for request in requests:
                self._waits.observe(now - request.queued_at)
            if not first.is_large:
                work = [request.work for request in requests]
                results = self._runner.run_together(work, first.outputs, job.cancellation)
            else:
                turns = self._runner.divide(first.work, first.outputs, job.cancellation)
                job.unstarted = next(turns.parts)
        except Exception as error:
            return self._end(job, [error] * len(requests))
        if not first.is_large:
            return self._end(job, results)
        with self._changed:
            job.turns, self._unfinished[job] = turns, None
            part = self._take_part(job)
            self._changed.notify_all()
        return self._run_part(job, part)

    def _take_part(self, job: _Job) -> Callable[[], list[Outcome]]:
        """Call this with the lock."""
        assert job.turns and job.unstarted
        part, job.unstarted = job.unstarted, next(job.turns.parts, None)
        job.running += 1
        self._dequeue(job.requests[0])
        if not job.unstarted:
            del self._unfinished[job]
        return part

    def _run_part(self, job: _Job, part: Callable[[], list[Outcome]]) -> None:
        outcomes: list[Outcome] = []
        try:
            job.cancellation.check()
            outcomes = part()
        except Exception as error:
            job.error = job.error or error
        with self._changed:
            job.running -= 1
            job.outcomes += outcomes
            if job.error:
                job.unstarted = None
                self._unfinished.pop(job, None)
                self._dequeue(job.requests[0])
            if job.unstarted:
                self._enqueue(job.requests[0])
            if job.unstarted or job.running:
                self._idle += 1
                return
        assert job.turns
        try:
            result = job.error or job.turns.join(job.outcomes)
        except Exception as error:
            result = error
        self._end(job, [result])

    def _end(self, job: _Job, results: Sequence[Result]) -> None:
        requests, size = job.requests, sum(map(result_bytes, results))
        # A job and its requests refer to each other, which would keep their tensors in memory.
        job.requests, job.turns, job.outcomes, job.error = [], None, [], None
        self._memory.add(size - (job.reserved or 0))
        with self._changed:
            self._idle += 1
        with contextlib.suppress(RuntimeError):  # The loop has closed, so nobody is waiting.
            loop = requests[0].future.get_loop()
            loop.call_soon_threadsafe(self._complete, requests, results, size)

    def _complete(
        self, requests: list[QueuedRequest], results: Sequence[Result], size: int
    ) -> None:
        for request, result in zip(requests, results, strict=True):
            request.complete(result)
        # By then each request that still waits has woken, and counts its own reply.
        asyncio.get_running_loop().call_soon(self._memory.add, -size)


def result_bytes(result: Result) -> int:
    """The bytes in a result's arrays."""
    return sum(x.nbytes for x in result) if isinstance(result, list) else 0
