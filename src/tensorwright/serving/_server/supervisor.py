"""Several workers on the same two ports, each restarted if it dies."""

import contextlib
import dataclasses
import logging
import multiprocessing
import os
import pickle
import tempfile
import threading
import time
from collections.abc import Iterator
from multiprocessing.connection import Connection, wait

from prometheus_client.multiprocess import mark_process_dead

from tensorwright._base.errors import Error, InputError, RunError
from tensorwright._runtime.cpus import default_threads
from tensorwright.serving._core.metrics import SHARED_FOLDER_VARIABLE
from tensorwright.serving._logs import log, start_logging
from tensorwright.serving._options import Options
from tensorwright.serving._server.ports import Ports
from tensorwright.serving._server.worker import Worker, stopping_on_signals

_TICK_SECONDS = 0.05
_MOST_RESTART_SECONDS = 30
_EXIT_SECONDS = 5


class _Child:
    """One worker's process, and the pipe on which it says that it is ready or why it is not."""

    def __init__(self, source: bytes, options: Options, ports: Ports, delay: float = 0) -> None:
        # Neither gRPC nor the engines survive a fork.
        context = multiprocessing.get_context("spawn")
        self.news, sender = context.Pipe(duplex=False)
        self.process = context.Process(target=_work, args=(source, options, ports, sender, delay))
        self.process.start()
        sender.close()
        self.delay, self.ready = delay, False
        self.error: Error | None = None

    def listen(self) -> None:
        with contextlib.suppress(EOFError):
            if self.news.poll():
                self.error = self.news.recv()
                self.ready = self.error is None


def supervise(source: object, options: Options, ports: Ports) -> None:
    """Run the workers until a signal, then let them drain."""
    try:
        pickled = pickle.dumps(source)
    except Exception as error:
        raise InputError(
            f"Each worker loads the model for itself, and this one cannot be sent to it: {error}. "
            "Give a path or 'module:object'."
        ) from None
    threads = options.threads or max(default_threads() // options.workers, 1)
    options = dataclasses.replace(options, threads=threads)
    stops: list[None] = []
    children: list[_Child] = []
    with _shared_metrics(), stopping_on_signals(lambda: stops.append(None)):
        try:
            children += (_Child(pickled, options, ports) for _ in range(options.workers))
            announced = False
            while not stops:
                for position, child in enumerate(children):
                    is_alive = child.process.is_alive()
                    child.listen()
                    if not (is_alive or stops):
                        delay = _mourn(child, announced)
                        children[position] = _Child(pickled, options, ports, delay)
                if not announced and all(child.ready for child in children):
                    ports.announce()
                    announced = True
                wait([child.process.sentinel for child in children], _TICK_SECONDS)
        finally:
            ports.close()
            _stop(children, options.drain_timeout)


def _mourn(child: _Child, announced: bool) -> float:
    """Account for a dead worker, and say how long its successor should wait."""
    pid, status = child.process.pid, child.process.exitcode
    if not announced:
        raise child.error or RunError(f"A worker ended with status {status} while starting.")
    mark_process_dead(pid)  # type: ignore[no-untyped-call]
    log("worker_died", logging.ERROR, worker=pid, status=status, error=str(child.error or ""))
    child.news.close()
    return 0 if child.ready else min(2 * child.delay + 1, _MOST_RESTART_SECONDS)


def _stop(children: list[_Child], grace: float) -> None:
    for child in children:
        child.process.terminate()
    deadline = time.monotonic() + grace + _EXIT_SECONDS
    for child in children:
        child.process.join(max(deadline - time.monotonic(), 0))
        child.process.kill()
        child.process.join()


@contextlib.contextmanager
def _shared_metrics() -> Iterator[None]:
    """prometheus-client reads this variable on import, so workers must inherit it."""
    if SHARED_FOLDER_VARIABLE in os.environ:
        yield
        return
    with tempfile.TemporaryDirectory(prefix="tensorwright-metrics-") as folder:
        os.environ[SHARED_FOLDER_VARIABLE] = folder
        try:
            yield
        finally:
            del os.environ[SHARED_FOLDER_VARIABLE]


def _work(source: bytes, options: Options, ports: Ports, news: Connection, delay: float) -> None:
    time.sleep(delay)
    start_logging()
    worker = Worker(pickle.loads(source), options, ports)

    def stop_if_orphaned() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            worker.stop()

    def report_ready() -> None:
        log("worker_ready")
        news.send(None)

    threading.Thread(target=stop_if_orphaned, daemon=True).start()
    try:
        worker.run(report_ready)
    except Error as error:
        news.send(error)
        raise SystemExit(1) from None
