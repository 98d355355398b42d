"""Running a job's work on a Ray cluster that the user has started.

Each item is one task. Ray runs a task again if its worker or its node dies, on whichever node has
room. A worker keeps its session between tasks, and fetches the model from the object store once.
"""

import functools
import logging
import os
import re
import socket
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tensorwright._base.errors import Error, InputError, RunError
from tensorwright._base.extras import require
from tensorwright.batch._processor import ChunkProcessor, ProcessorSpec
from tensorwright.batch._targets import actor_threads, resolve_target

_CONNECT_SECONDS = 5
_RETRIES = 3
_QUEUED_A_WORKER = 2
_processors: dict[str, ChunkProcessor] = {}
"""In a worker, the one processor of the job that it is running."""


class RayRunner:
    """Up to `workers` tasks at a time, with `threads` CPUs each. `model` is what a worker loads."""

    def __init__(
        self, model: object, device: str, threads: int | None, address: str, workers: int | None
    ) -> None:
        _check_address(address)
        os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
        self._ray = ray = require("ray", "ray")
        self._needs = {"CPU": threads or 1, "GPU": int(device.startswith("gpu"))}
        self._is_guest = ray.is_initialized()
        self._pending: list[Any] = []
        if not self._is_guest:
            with _failures("Cannot join the Ray cluster"):
                ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
        try:
            self.width = self._count_workers(workers)
            self._most_pending = workers or _QUEUED_A_WORKER * self.width
            with _failures("The Ray cluster cannot take the model"):
                self._model = ray.put(model)
        except BaseException:
            self.close()
            raise
        resources = {"num_cpus": self._needs["CPU"], "num_gpus": self._needs["GPU"]}
        # Without max_calls=0, Ray would end a worker that has a GPU after each task.
        self._task = ray.remote(max_calls=0, max_retries=_RETRIES, **resources)(tensorwright_task)

    def _count_workers(self, asked: int | None) -> int:
        needs = {kind: amount for kind, amount in self._needs.items() if amount}
        room = sum(
            int(min(node["Resources"].get(kind, 0) // amount for kind, amount in needs.items()))
            for node in self._ray.nodes()
            if node["Alive"]
        )
        wanted = " and ".join(f"{amount} {kind}" for kind, amount in needs.items())
        if not (room or asked):
            raise InputError(
                f"No node of the cluster has {wanted} for a worker. Lower --threads or, "
                "if the cluster grows on demand, pass --actors."
            )
        if not room:
            logging.getLogger("tensorwright").warning("Waiting for a node with %s.", wanted)
        return asked or room

    def map(self, function: Callable[[Any], Any], items: Iterable[Any]) -> Iterator[Any]:
        """Work that needs no model."""
        return self._run(function, items, in_order=True)

    def process(
        self,
        spec: ProcessorSpec,
        function: Callable[[ChunkProcessor, Any], Any],
        items: Iterable[Any],
        *,
        in_order: bool = True,
    ) -> Generator[Any]:
        """`function`'s result for each item: in order, or as soon as each is done."""
        work = functools.partial(_with_processor, self._model, self._ray.put(spec), function)
        return self._run(work, items, in_order)

    def _run(
        self, work: Callable[[Any], Any], items: Iterable[Any], in_order: bool
    ) -> Generator[Any]:
        pending = self._pending = []

        def take() -> Any:
            with _failures("The job failed on Ray"):
                done = pending[0] if in_order else self._ray.wait(pending)[0][0]
                pending.remove(done)
                result = self._ray.get(done)
            if isinstance(result, Error):
                raise result
            return result

        for item in items:
            if len(pending) >= self._most_pending:
                yield take()
            with _failures("The job cannot be sent to Ray"):
                pending.append(self._task.remote(work, item))
        while pending:
            yield take()

    def close(self) -> None:
        for task in self._pending if self._is_guest else ():
            self._ray.cancel(task)
        if not self._is_guest:
            self._ray.shutdown()


def tensorwright_task(work: Callable[[Any], Any], item: Any) -> Any:
    """Our own errors travel as values, so that they arrive as they were, and in their turn."""
    try:
        return work(item)
    except Error as error:
        return error


def _with_processor(model: Any, spec: Any, function: Callable[..., Any], item: Any) -> Any:
    key = model.hex()  # The reference itself would keep the model in the store after the job.
    if key not in _processors:
        _processors.clear()
        loaded_spec = require("ray", "ray").get(spec)
        _processors[key] = ChunkProcessor(resolve_target(model), loaded_spec, actor_threads())
    return function(_processors[key], item)


def _check_address(address: str) -> None:
    """Ray starts a cluster for some addresses, and tries a dead one for many minutes."""
    if address == "auto":
        address = os.environ.get("RAY_ADDRESS") or _latest_cluster() or address
    if address == "auto":
        return
    host, _, port = address.rpartition(":")
    if not (host and port.isdecimal() and int(port) < 65536) or {*"/@"} & {*host}:
        shown = re.sub(r"(^\w+://)?.*@", r"\1", address)  # Without any password.
        raise InputError(
            f"Expected --ray HOST:PORT or --ray auto, on a node of a running cluster; got "
            f"{shown!r}. Start a cluster with `ray start --head`."
        )
    try:
        socket.create_connection((host.strip("[]"), int(port)), _CONNECT_SECONDS).close()
    except OSError as error:
        raise RunError(f"No Ray cluster answers at {address}: {error.strerror or error}.") from None


def _latest_cluster() -> str | None:
    """The address that `ray start` last recorded here. It outlives a cluster that crashed."""
    folder = os.environ.get("RAY_TMPDIR") or os.environ.get("TMPDIR") or "/tmp"
    try:
        return Path(folder, "ray", "ray_current_cluster").read_text().strip()
    except OSError:
        return None


@contextmanager
def _failures(what: str) -> Iterator[None]:
    try:
        yield
    except Error:
        raise
    except Exception as error:
        reason = str(getattr(error, "cause", None) or error).strip()
        raise RunError(f"{what}: {reason}") from error
