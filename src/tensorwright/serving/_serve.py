"""`serve`: run a server until it is told to stop."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, TypeAlias, Unpack

from tensorwright._base.errors import InputError
from tensorwright._base.extras import require
from tensorwright._base.precision import Precision
from tensorwright._runtime.tolerance import Metric
from tensorwright._sources.options import ModelKeywords, ModelOptions
from tensorwright._tables.columns import column_lists
from tensorwright.serving._options import (
    DEFAULT_CALL_BYTES,
    DEFAULT_CONNECTIONS,
    DEFAULT_LIMITS,
    DEFAULT_MESSAGE_BYTES,
    TOKEN_VARIABLE,
    FilePath,
    Options,
)

if TYPE_CHECKING:
    from tensorwright._model import Model
    from tensorwright._runtime.function import Function
    from tensorwright._runtime.session import Session
    from tensorwright._wire import DecodeLimits

    Source: TypeAlias = FilePath | Model | Session | Function


def serve(
    source: Source | Sequence[Source] | Mapping[str, Source],
    *,
    name: str | None = None,
    host: str = "127.0.0.1",
    http_port: int = 8000,
    grpc_port: int = 8001,
    workers: int = 1,
    concurrency: int | None = None,
    batch: bool = False,
    pad: Mapping[str, object] | None = None,
    batchable: bool | None = None,
    engine: str = "auto",
    device: str = "cpu",
    threads: int | None = None,
    exact: bool = True,
    tolerance: float | None = None,
    metric: Metric = "max",
    precision: Precision | None = None,
    signature_name: str | None = None,
    max_queue: int = 256,
    max_message_bytes: int = DEFAULT_MESSAGE_BYTES,
    limits: DecodeLimits | None = None,
    timeout: float | None = None,
    drain_timeout: float = 30.0,
    poll_interval: float = 1.0,
    tls_cert: FilePath | None = None,
    tls_key: FilePath | None = None,
    token: str | None = None,
    no_token: bool = False,
    access_log: bool = False,
    inputs: Mapping[str, str | Iterable[str]] | None = None,
    max_call_bytes: int = DEFAULT_CALL_BYTES,
    max_connections: int = DEFAULT_CONNECTIONS,
    **model_options: Unpack[ModelKeywords],
) -> None:
    """Serve models until SIGTERM or Ctrl-C.

    It answers plain JSON records, and the clients of OpenAI, Cohere, KServe, Triton, TensorFlow
    Serving and Hydrosphere.

    Args:
        source: Anything that `tw.load` takes, a folder of models, `"module:object"`, or a `Model`,
            `Session` or `Function`. Several go in a list, or in a dict by name.
        name: The name of a single model; by default its file's, folder's or function's.
        host: The address to listen on.
        http_port: The port for HTTP. With 0, the log names the free port that was taken.
        grpc_port: The port for gRPC, likewise.
        workers: The number of processes. One that dies is restarted.
        concurrency: How many calls of one model run at once in a worker. By default one for each
            thread, but at most two that are batches, one for a function, and 32 that generate.
        batch: Run waiting requests together. This asserts that rows are independent. A pretrained
            model says so itself, and batches without it.
        pad: As in `Session.map`.
        batchable: As in `Session.map`. With `False`, each record runs alone.
        engine: As in `Session`.
        device: As in `Session`.
        threads: As in `Session`. By default the workers share the cores equally.
        exact: As in `Session`.
        tolerance: As in `Session`.
        metric: As in `Session`.
        precision: As in `Session`.
        signature_name: Accepted from TensorFlow Serving's clients, beside `serving_default`.
        max_queue: How many requests may wait for one model. More are refused.
        max_message_bytes: The size of the largest request.
        limits: What a request may decode to; by default `DecodeLimits(max_bytes=2**28)`.
        timeout: The most seconds that a request may queue and run.
        drain_timeout: The most seconds that stopping waits for accepted requests.
        poll_interval: Seconds between looks for new versions; 0 never looks.
        tls_cert: A PEM certificate chain, for both ports.
        tls_key: Its PEM private key.
        token: A bearer token that every request but a health check must carry. By default the
            value of `TENSORWRIGHT_TOKEN`, if that is set.
        no_token: Allow a `host` beyond loopback although there is no token.
        access_log: Log every prediction, not only the server's own failures.
        inputs: The keys of a record that feed each input, as in `tw.batch.Predictor`.
        max_call_bytes: The memory that one request may need, as estimated from its shapes. All
            running calls and unsent replies share about as much.
        max_connections: The most connections to each port of a worker.
        model_options: As in `tw.load`. Each goes to every model that it applies to, and one that
            applies to none is an error. OpenAI's route refuses long text unless `long_text` is
            given. `defaults` takes no `seed`, which is drawn for each request.
    """
    settings = {**locals(), "pad": dict(pad or {}), "limits": limits or DEFAULT_LIMITS}
    settings["inputs"] = column_lists(inputs)
    if token is None and TOKEN_VARIABLE in os.environ:
        settings["token"] = os.environ[TOKEN_VARIABLE].strip()
    if "seed" in (model_options.get("defaults") or ()):
        raise InputError("A server draws a seed for each request that has none. Send it in those.")
    del settings["source"]
    settings["model_options"] = ModelOptions(**model_options)
    options = Options(**settings)
    for module in ("grpc", "httptools", "prometheus_client", "python_multipart", "uvicorn"):
        require(module, "serve")
    from tensorwright.serving._logs import flush_log, log, start_logging
    from tensorwright.serving._server.ports import Ports
    from tensorwright.serving._server.server import Server
    from tensorwright.serving._server.supervisor import supervise

    start_logging()
    try:
        with Ports(options) as ports:
            if options.workers > 1:
                supervise(source, options, ports)
            else:
                Server(source, options, ports).run(ports.announce)
        log("stopped")
    finally:
        flush_log()
