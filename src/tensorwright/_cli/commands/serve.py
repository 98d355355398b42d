"""`tensorwright serve`."""

import os
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from tensorwright._cli import options
from tensorwright._cli.tensor_files import Limits, parse_limits
from tensorwright._sources.options import ModelOptions
from tensorwright.serving import serve
from tensorwright.serving._options import (
    DEFAULT_CALL_BYTES,
    DEFAULT_CONNECTIONS,
    DEFAULT_LIMITS,
    DEFAULT_MESSAGE_BYTES,
    TOKEN_VARIABLE,
)


@options.with_model_flags
def command(
    model_options: ModelOptions,
    source: Annotated[
        list[str],
        typer.Argument(
            metavar="[NAME=]SOURCE...",
            help="A model's file or folder, a folder of models, an hf:// address or module:object.",
        ),
    ],
    name: Annotated[
        str | None, Option(help="The name of a single model.", show_default="the file's stem")
    ] = None,
    host: Annotated[str, Option(help="The address to listen on.")] = "127.0.0.1",
    http_port: Annotated[int, Option(help="The HTTP port; 0 takes a free one.")] = 8000,
    grpc_port: Annotated[int, Option(help="The gRPC port; 0 takes a free one.")] = 8001,
    workers: Annotated[int, Option(help="Processes; one that dies is restarted.")] = 1,
    concurrency: Annotated[
        int | None, Option(help="Calls of one model that run at once in a worker.")
    ] = None,
    batch: Annotated[
        bool, Option("--batch", help="Run waiting requests together. Rows must be independent.")
    ] = False,
    pad: options.Pad = None,
    batchable: options.Batchable = None,
    inputs: Annotated[
        list[str] | None,
        Option("--input", metavar="NAME=A,B", help="Feed an input from these keys of a record."),
    ] = None,
    engine: options.Engine = "auto",
    device: options.Device = "cpu",
    threads: options.Threads = None,
    exact: options.Exact = True,
    tolerance: options.Tolerance = None,
    metric: options.Metric = "max",
    precision: options.Precision = None,
    signature_name: Annotated[
        str | None, Option(help="A TensorFlow signature name to accept beside serving_default.")
    ] = None,
    max_queue: Annotated[int, Option(help="Requests that may wait for one model.")] = 256,
    max_message_bytes: Annotated[int, Option(help="The largest request.")] = DEFAULT_MESSAGE_BYTES,
    max_call_bytes: Annotated[
        int, Option(help="The memory that one request may need, estimated from its shapes.")
    ] = DEFAULT_CALL_BYTES,
    max_connections: Annotated[int, Option(help="Connections to a port.")] = DEFAULT_CONNECTIONS,
    limit: Limits = None,
    timeout: Annotated[float | None, Option(help="Seconds that a request may take.")] = None,
    drain_timeout: Annotated[float, Option(help="Seconds to wait for requests on SIGTERM.")] = 30,
    poll_interval: Annotated[
        float, Option(help="Seconds between looks for new versions; 0 never looks.")
    ] = 1,
    tls_cert: Annotated[Path | None, Option(help="A PEM certificate, for both ports.")] = None,
    tls_key: Annotated[Path | None, Option(help="The certificate's PEM key.")] = None,
    token_file: Annotated[
        Path | None,
        Option(help=f"A file holding the bearer token that clients need. Or set {TOKEN_VARIABLE}."),
    ] = None,
    no_token: Annotated[
        bool, Option("--no-token", help="Listen beyond loopback although there is no token.")
    ] = False,
    access_log: Annotated[bool, Option("--access-log", help="Log every prediction.")] = False,
) -> None:
    """Serve models to curl, and to clients of OpenAI, Cohere, KServe, Triton and TF Serving."""
    flags = dict(locals())
    for key in ("model_options", "source", "limit", "token_file"):
        del flags[key]
    flags |= model_options.given | {
        "pad": options.parse_pad(pad),
        "inputs": options.parse_columns(inputs),
        "limits": parse_limits(limit, DEFAULT_LIMITS),
        "token": token_file.read_text("utf-8-sig", "replace").strip() if token_file else None,
    }
    serve([*map(_named, source)], **flags)


def _named(source: str) -> Any:
    """`NAME=SOURCE` as a pair. A path that exists is never taken apart."""
    name, equals, rest = source.partition("=")
    return (name, rest) if equals and not os.path.lexists(source) else source
