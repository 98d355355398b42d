"""Running a job's chunks on this machine."""

from collections import deque
from collections.abc import Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor

from tensorwright._model import Model
from tensorwright._runtime.cpus import default_threads
from tensorwright._tables.chunk import Chunk
from tensorwright.batch._processor import ChunkProcessor, ChunkResult, ProcessorSpec
from tensorwright.batch._reading.source import Position

# The session's own streams do the computing. These only convert, wait for it, and encode.
_MOST_CHUNKS_AT_ONCE = 8


class LocalRunner:
    """One session. Chunks are converted, computed and encoded while the next is read."""

    def __init__(self, model: Model, spec: ProcessorSpec, threads: int | None) -> None:
        self._threads = threads or default_threads()
        self._processor = ChunkProcessor(model, spec, self._threads)
        self.encoder = self._processor.encoder

    def run(self, chunks: Iterable[tuple[Chunk, Position]]) -> Generator[ChunkResult]:
        """Each chunk's result, in order."""
        width = min(self._threads, _MOST_CHUNKS_AT_ONCE)
        pool = ThreadPoolExecutor(width, "tensorwright-chunk")
        pending: deque[Future[ChunkResult]] = deque()
        try:
            for chunk, position in chunks:
                pending.append(pool.submit(self._processor.process, chunk, position))
                while pending and (len(pending) > width or pending[0].done()):
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def close(self) -> None:
        self._processor.scorer.close()
