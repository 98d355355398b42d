"""A server's settings, checked once."""

import math
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from tensorwright._base.errors import InputError
from tensorwright._base.precision import Precision
from tensorwright._runtime.tolerance import Metric
from tensorwright._sources.options import ModelOptions
from tensorwright._wire import DecodeLimits
from tensorwright._wire.framing import MAX_MESSAGE_BYTES

FilePath: TypeAlias = str | os.PathLike[str]

TOKEN_VARIABLE = "TENSORWRIGHT_TOKEN"
DEFAULT_MESSAGE_BYTES = 2**26
DEFAULT_CALL_BYTES = 2**29
DEFAULT_CONNECTIONS = 2048
DEFAULT_LIMITS = DecodeLimits(max_bytes=2**28)

_RANGES = {
    "http_port": (0, 65535),
    "grpc_port": (0, 65535),
    "workers": (1, 1024),
    "concurrency": (1, 1024),
    "max_queue": (0, 2**20),
    "max_message_bytes": (1, MAX_MESSAGE_BYTES),
    "max_call_bytes": (1, 2**62),
    "max_connections": (1, 2**20),
}


@dataclass(frozen=True, kw_only=True)
class Options:
    """The keyword arguments of `serve`, which describes them."""

    name: str | None
    host: str
    http_port: int
    grpc_port: int
    workers: int
    concurrency: int | None
    batch: bool
    pad: Mapping[str, object]
    batchable: bool | None
    engine: str
    device: str
    threads: int | None
    exact: bool
    tolerance: float | None
    metric: Metric
    precision: Precision | None
    signature_name: str | None
    max_queue: int
    max_message_bytes: int
    limits: DecodeLimits
    timeout: float | None
    drain_timeout: float
    poll_interval: float
    tls_cert: FilePath | None
    tls_key: FilePath | None
    token: str | None = field(repr=False)
    no_token: bool
    access_log: bool
    inputs: Mapping[str, Sequence[str]]
    max_call_bytes: int
    max_connections: int
    model_options: ModelOptions

    def __post_init__(self) -> None:
        for name, (low, high) in _RANGES.items():
            value = getattr(self, name)
            automatic = value is None and name == "concurrency"
            if not (automatic or (type(value) is int and low <= value <= high)):
                raise InputError(f"{name} is an integer from {low} to {high:,}; got {value!r}.")
        for name in ("drain_timeout", "poll_interval"):
            check_seconds(name, getattr(self, name))
        if self.timeout is not None:
            check_seconds("timeout", self.timeout)
        if self.timeout == 0:
            raise InputError("No request could meet a timeout of 0. For no limit, leave it out.")
        if (self.pad or self.batchable) and not self.batch:
            raise InputError("pad and batchable apply to batches; add batch=True, or --batch.")
        if (self.tls_cert is None) != (self.tls_key is None):
            raise InputError("TLS needs both a certificate and its key; only one was given.")
        if not self.host:
            raise InputError("The host is empty. To listen on every interface, give 0.0.0.0.")
        if self.name == "":
            raise InputError("The model's name is empty.")
        DecodeLimits._or_default(self.limits)
        check_token(self.token)
        if self.no_token and self.token:
            raise InputError(
                f"--no-token contradicts the token, from {TOKEN_VARIABLE} or as given."
            )


def check_seconds(name: str, value: object) -> None:
    """Refuse what is not a finite duration."""
    if not (isinstance(value, int | float) and 0 <= value < math.inf):
        raise InputError(f"{name} is a number of seconds, 0 or more; got {value!r}.")


def check_token(token: object) -> None:
    """Refuse a token that no header can carry. An empty one is usually an unset variable."""
    if token is not None and not (isinstance(token, str) and re.fullmatch(r"[!-~]+", token)):
        raise InputError("A token is one or more printable ASCII characters, without spaces.")
