"""Running a job's work on this machine."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from tensorwright._runtime.cpus import default_threads
from tensorwright._runtime.references import Target
from tensorwright.batch._processor import ChunkProcessor, ProcessorSpec

# The session's own streams do the computing. These only convert, wait for it, and encode.
_MOST_AT_ONCE = 8


class LocalRunner:
    """One session. Items are converted, computed and encoded while the next is read."""

    def __init__(self, target: Target, threads: int | None) -> None:
        self._target, self._threads = target, threads or default_threads()
        self.width = min(self._threads, _MOST_AT_ONCE)
        self._processor: ChunkProcessor | None = None
        self._pool = ThreadPoolExecutor(self.width, "tensorwright-chunk")

    def map(self, function: Callable[[Any], Any], items: Iterable[Any]) -> Iterator[Any]:
        """Work that needs no model."""
        return map(function, items)

    def process(
        self,
        spec: ProcessorSpec,
        function: Callable[[ChunkProcessor, Any], Any],
        items: Iterable[Any],
        *,
        in_order: bool = True,
    ) -> Generator[Any]:
        """`function`'s result for each item. Here they always come in order."""
        self._processor = self._processor or ChunkProcessor(self._target, spec, self._threads)
        pending: deque[Future[Any]] = deque()
        for item in items:
            pending.append(self._pool.submit(function, self._processor, item))
            while pending and (len(pending) > self.width or pending[0].done()):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()

    def close(self) -> None:
        if self._processor:
            self._processor.scorer.stop()
            self._processor.scorer.close()
        self._pool.shutdown(wait=False, cancel_futures=True)
