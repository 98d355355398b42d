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
from tensorwright._base.processes import end_safe_path, safe_path
from tensorwright._runtime.cpus import default_threads
from tensorwright.serving._core.metrics import SHARED_FOLDER_VARIABLE
from tensorwright.serving._logs import flush_log, log, start_logging
from tensorwright.serving._options import Options
from tensorwright.serving._server.ports import Ports
from tensorwright.serving._server.server import Server
from tensorwright.serving._server.signals import stopping_on_signals

_TICK_SECONDS = 0.05
_MAX_RESTART_SECONDS = 30
_EXIT_SECONDS = 5


class _WorkerProcess:
    """One worker's process, and the pipe on which it says that it is ready or why it is not."""

    def __init__(self, source: bytes, options: Options, ports: Ports, delay: float = 0) -> None:
        # Neither gRPC nor the engines survive a fork.
        context = multiprocessing.get_context("spawn")
        self.pipe, sender = context.Pipe(duplex=False)
        self.process = context.Process(target=_work, args=(source, options, ports, sender, delay))
        with safe_path():
            self.process.start()
        sender.close()
        self.delay, self.ready = delay, False
        self.error: Error | None = None

    def read_report(self) -> None:
        """Note whether the worker has become ready or has failed, without waiting."""
        with contextlib.suppress(EOFError):
            if self.pipe.poll():
                self.error = self.pipe.recv()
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
    stops: list[None] = []  # Not an Event, whose lock a signal handler could deadlock on.
    workers: list[_WorkerProcess] = []
    with _shared_metrics(), stopping_on_signals(lambda: stops.append(None)):
        try:
            workers += (_WorkerProcess(pickled, options, ports) for _ in range(options.workers))
            announced = False
            while not stops:
                for position, worker in enumerate(workers):
                    is_alive = worker.process.is_alive()
                    worker.read_report()
                    if not (is_alive or stops):
                        _report_death(worker, announced)
                        delay = _restart_delay(worker)
                        workers[position] = _WorkerProcess(pickled, options, ports, delay)
                if not announced and all(worker.ready for worker in workers):
                    ports.announce()
                    announced = True
                wait([worker.process.sentinel for worker in workers], _TICK_SECONDS)
        finally:
            ports.close()
            _stop(workers, options.drain_timeout)


def _report_death(worker: _WorkerProcess, announced: bool) -> None:
    """Log a worker's death. If the server has not yet started, raise its error instead."""
    pid, status = worker.process.pid, worker.process.exitcode
    if not announced:
        raise worker.error or RunError(f"A worker ended with status {status} while starting.")
    mark_process_dead(pid)  # type: ignore[no-untyped-call]
    log("worker_died", logging.ERROR, worker=pid, status=status, error=str(worker.error or ""))
    worker.pipe.close()


def _restart_delay(worker: _WorkerProcess) -> float:
    """Seconds before a dead worker is replaced: they grow while it keeps failing to start."""
    return 0 if worker.ready else min(2 * worker.delay + 1, _MAX_RESTART_SECONDS)


def _stop(workers: list[_WorkerProcess], grace: float) -> None:
    for worker in workers:
        worker.process.terminate()
    deadline = time.monotonic() + grace + _EXIT_SECONDS
    for worker in workers:
        worker.process.join(max(deadline - time.monotonic(), 0))
        worker.process.kill()
        worker.process.join()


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


def _work(source: bytes, options: Options, ports: Ports, pipe: Connection, delay: float) -> None:
    end_safe_path()
    time.sleep(delay)
    start_logging()
    server = Server(pickle.loads(source), options, ports)

    def stop_if_orphaned() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            server.stop()

    def report_ready() -> None:
        log("worker_ready")
        flush_log()
        pipe.send(None)

    threading.Thread(target=stop_if_orphaned, daemon=True).start()
    try:
        server.run(report_ready)
    except Error as error:
        pipe.send(error)
        raise SystemExit(1) from None
    finally:
        flush_log()
