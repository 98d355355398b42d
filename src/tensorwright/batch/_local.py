"""Running a job's chunks on this machine."""

from collections import deque
from collections.abc import Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor

from tensorwright._model import Model
from tensorwright._runtime.cpus import default_threads
from tensorwright.batch._chunk import Chunk
from tensorwright.batch._reading.source import Mark
from tensorwright.batch._worker import Plan, Scored, Worker

# The session's own streams do the computing. These only convert, wait for it, and encode.
_MOST_CHUNKS_AT_ONCE = 8


class LocalRunner:
    """One session. Chunks are converted, computed and encoded while the next is read."""

    def __init__(self, model: Model, plan: Plan, threads: int | None) -> None:
        self._threads = threads or default_threads()
        self._worker = Worker(model, plan, self._threads)
        self.encoder = self._worker.encoder

    def run(self, chunks: Iterable[tuple[Chunk, Mark]]) -> Generator[Scored]:
        """Each chunk's result, in order."""
        width = min(self._threads, _MOST_CHUNKS_AT_ONCE)
        pool = ThreadPoolExecutor(width, "tensorwright-chunk")
        pending: deque[Future[Scored]] = deque()
        try:
            for chunk, mark in chunks:
                pending.append(pool.submit(self._worker.process, chunk, mark))
                while pending and (len(pending) > width or pending[0].done()):
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def close(self) -> None:
        self._worker.scorer.close()
