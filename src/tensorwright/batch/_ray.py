"""Running a job's chunks on a Ray cluster that the user has started.

One task reads on this node, actors anywhere score and encode, and this process appends their bytes
in order. So no other node needs the files or the model on its disk.
"""

import logging
import os
import pickle
import socket
from collections.abc import Generator, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa

from tensorwright._base.errors import Error, InputError, RunError
from tensorwright._base.extras import require
from tensorwright._model import Model
from tensorwright._tables.chunk import Chunk
from tensorwright.batch._predictor import actor_threads, resolve_model
from tensorwright.batch._processor import ChunkProcessor, ChunkResult, ProcessorSpec
from tensorwright.batch._reading.source import Position

_CONNECT_SECONDS = 5
_RETRIES = 3  # By default Ray repeats a chunk for ever, even one that crashes its process.
_BY_BLOCK: dict[str, Any] = {"batch_size": None, "batch_format": "pyarrow"}


class RayRunner:
    """One session in each of `actors` actors, which get `threads` CPUs each."""

    def __init__(
        self,
        model: Model,
        spec: ProcessorSpec,
        threads: int | None,
        address: str,
        actors: int | None,
    ) -> None:
        _check_address(address)
        os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
        self._ray = ray = require("ray", "ray")
        require("ray.data", "ray")
        data = model.to_bytes()
        self._spec = spec
        self._needs = {"CPU": threads or 1, "GPU": int(spec.scoring.device.startswith("gpu"))}
        with _failures("Cannot join the Ray cluster"):
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
        try:
            self._actors = self._count_actors(actors)
            with _failures("The Ray cluster cannot run the model"):
                self._model = ray.put(data)
                # This node may lack the device, so one that has it checks the spec.
                remote = ray.remote(_probe).options(**self._resources())
                self.encoder = _raise_errors(ray.get(remote.remote([self._model], spec)))
        except BaseException:
            self.close()
            raise

    def _resources(self) -> dict[str, int]:
        return {"num_cpus": self._needs["CPU"], "num_gpus": self._needs["GPU"]}

    def _count_actors(self, asked: int | None) -> int:
        needs = {kind: amount for kind, amount in self._needs.items() if amount}
        room = sum(
            int(min(node["Resources"].get(kind, 0) // amount for kind, amount in needs.items()))
            for node in self._ray.nodes()
            if node["Alive"]
        )
        wanted = " and ".join(f"{amount} {kind}" for kind, amount in needs.items())
        if not (room or asked):
            raise InputError(
                f"No node of the cluster has {wanted} for an actor. Lower --threads or, "
                "if the cluster grows on demand, pass --actors."
            )
        if not room:
            logging.getLogger("tensorwright").warning("Waiting for a node with %s.", wanted)
        return asked or room

    def run(self, chunks: Iterable[tuple[Chunk, Position]]) -> Generator[ChunkResult]:
        """Each chunk's result, in order. `chunks` is iterated in another process."""
        ray = self._ray
        _configure(ray.data.DataContext.get_current())
        here = {"ray.io/node-id": ray.get_runtime_context().get_node_id()}
        results = (
            ray.data.from_arrow(_wrap(chunks))
            .map_batches(_read, num_cpus=0, label_selector=here, max_retries=_RETRIES, **_BY_BLOCK)
            .map_batches(
                _Actor,
                fn_constructor_args=(self._model, self._spec),
                compute=ray.data.ActorPoolStrategy(size=self._actors),
                max_task_retries=_RETRIES,
                **self._resources(),
                **_BY_BLOCK,
            )
        )
        expected = 0
        with _failures("The job failed on Ray"):
            for block in results.iter_batches(**_BY_BLOCK):
                for number, result in _unwrap(block):
                    if number != expected:
                        raise RunError(f"Ray gave chunk {number} in place of chunk {expected}.")
                    if result is None:
                        return
                    yield _raise_errors(result)
                    expected += 1
        raise RunError(f"Ray stopped after {expected} chunks, before the end of the input.")

    def close(self) -> None:
        self._ray.shutdown()


def _check_address(address: str) -> None:
    """Ray starts a cluster for some addresses, and tries a dead one for many minutes."""
    if address == "auto":
        address = os.environ.get("RAY_ADDRESS") or _latest_cluster() or address
    if address == "auto":
        return
    host, _, port = address.rpartition(":")
    if not (host and port.isdecimal() and int(port) < 65536) or "/" in host:
        raise InputError(
            f"Expected --ray HOST:PORT or --ray auto, on a node of a running cluster; got "
            f"{address!r}. Start a cluster with `ray start --head`."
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


def _configure(context: Any) -> None:
    context.execution_options.preserve_order = True
    context.enable_progress_bars = context.print_on_execution_start = False
    # A row here is a whole chunk, which must travel as soon as it is made.
    context.target_max_block_size = context.target_min_block_size = 1
    logging.getLogger("ray.data").setLevel(logging.CRITICAL)


@contextmanager
def _failures(what: str) -> Iterator[None]:
    try:
        yield
    except Error:
        raise
    except Exception as error:
        reason = str(getattr(error, "cause", None) or error).strip()
        raise RunError(f"{what}: {reason}") from error


def _raise_errors(result: Any) -> Any:
    """Our own errors travel as values, so that they arrive as they were, and in their turn."""
    if isinstance(result, Error):
        raise result
    return result


def _wrap(value: object) -> pa.Table:
    return pa.table({"value": pa.array([pickle.dumps(value)], pa.large_binary())})


def _unwrap(block: pa.Table) -> Iterator[Any]:
    return (pickle.loads(value.as_buffer()) for value in block["value"])


def _probe(references: list[Any], spec: ProcessorSpec) -> object:
    try:
        processor = ChunkProcessor(resolve_model(references[0]), spec, actor_threads())
    except Error as error:
        return error
    processor.scorer.close()
    return processor.encoder


def _read(block: pa.Table) -> Iterator[pa.Table]:
    """Number the chunks, and end with `None` or an error, so that a loss cannot go unseen."""
    count = 0
    try:
        for item in next(_unwrap(block)):
            yield _wrap((count, item))
            count += 1
    except Error as error:
        yield _wrap((count, error))
    else:
        yield _wrap((count, None))


class _Actor:
    def __init__(self, model: Any, spec: ProcessorSpec) -> None:
        self._processor = ChunkProcessor(resolve_model(model), spec, actor_threads())

    def __call__(self, block: pa.Table) -> Iterator[pa.Table]:
        for number, item in _unwrap(block):
            try:
                result = self._processor.process(*item) if isinstance(item, tuple) else item
            except Error as error:
                result = error
            yield _wrap((number, result))
