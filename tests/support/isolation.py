"""Running jobs in worker processes, so that one which kills its process is only reported."""

import multiprocessing
import os
import pkgutil
from multiprocessing.connection import wait

CRASH = "crash"
_PATIENCE = 120


def _serve(target, connection):
    function = pkgutil.resolve_name(target)
    while (job := connection.recv()) is not None:
        connection.send(function(*job))


class _Worker:
    def __init__(self, target):
        context = multiprocessing.get_context("spawn")
        self.connection, theirs = context.Pipe()
        self.process = context.Process(target=_serve, args=(target, theirs), daemon=True)
        self.process.start()
        theirs.close()

    def stop(self):
        self.process.kill()
        self.process.join()
        self.connection.close()


def run_isolated(target, jobs, workers=None):
    """Call `"module:function"` on each of `jobs`, a mapping of keys to argument tuples.

    Returns the results by key. A job that kills or hangs its worker gives `(CRASH, how)`.
    """
    pending, results, busy = list(jobs)[::-1], {}, {}

    def assign(worker):
        if not pending:
            return worker and worker.stop()
        worker, key = worker or _Worker(target), pending.pop()
        worker.connection.send(jobs[key])
        busy[worker.connection] = worker, key
        return None

    try:
        for _ in range(workers or min(os.cpu_count(), 4)):
            assign(None)
        while busy:
            ready = wait(list(busy), _PATIENCE)
            for connection in ready or list(busy):
                worker, key = busy.pop(connection)
                try:
                    results[key] = connection.recv() if ready else (CRASH, "it hung")
                except (EOFError, ConnectionError):
                    worker.process.join()
                    results[key] = CRASH, f"exit code {worker.process.exitcode}"
                if not (ready and worker.process.is_alive()):
                    worker = worker.stop()
                assign(worker)
    finally:
        for worker, _ in busy.values():
            worker.stop()
    return {key: results[key] for key in jobs}
