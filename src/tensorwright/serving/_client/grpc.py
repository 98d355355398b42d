"""Unary gRPC calls, from bytes to bytes."""

import contextlib
from pathlib import Path
from typing import Any

from tensorwright._engines.cancellation import Cancellation
from tensorwright._errors import Error, RunError
from tensorwright._extras import require
from tensorwright.serving._client.transport import Address, NotRunError, failure
from tensorwright.serving._status import Status

_SETTINGS = {
    "grpc.max_receive_message_length": -1,
    "grpc.enable_http_proxy": 0,
    "grpc.initial_reconnect_backoff_ms": 100,
    "grpc.max_reconnect_backoff_ms": 1000,
    "grpc.use_local_subchannel_pool": 1,
}
# UNAVAILABLE also reports a connection that broke in the middle of a call. These never ran.
_NEVER_CONNECTED = ("failed to connect", "resol")
_TURNED_AWAY = ("is not ready", "exceeds maximum queue size")


class GrpcTransport:
    """Any number of threads may share one."""

    def __init__(self, address: Address) -> None:
        self._address = address
        self._grpc = grpc = require("grpc", "serve")
        host = f"[{address.host}]" if ":" in address.host else address.host
        target, settings = f"dns:///{host}:{address.port}", list(_SETTINGS.items())
        if address.secure:
            roots = Path(address.ca_cert).read_bytes() if address.ca_cert else None
            self._channel = grpc.secure_channel(
                target, grpc.ssl_channel_credentials(roots), settings
            )
        else:
            self._channel = grpc.insecure_channel(target, settings)
        self._metadata = [("authorization", f"Bearer {address.token}")] if address.token else None

    def call(self, path: str, cancellation: Cancellation, request: bytes) -> bytes:
        """Call a method. Cancelling here cancels on the server too."""
        cancellation.check()
        future = self._channel.unary_unary(path).future(request, metadata=self._metadata)
        try:
            with (
                cancellation.stopping(future.cancel),
                contextlib.suppress(self._grpc.FutureCancelledError, self._grpc.RpcError),
            ):
                reply: bytes = future.result()
                return reply
            raise self._failure(future)
        finally:
            future.cancel()

    def close(self) -> None:
        """Close the channel."""
        self._channel.close()

    def _failure(self, call: Any) -> Error:
        code, details = call.code().name, call.details() or ""
        status = Status.__members__.get(code.replace("PERMISSION_DENIED", "UNAUTHENTICATED"))
        if status is Status.RESOURCE_EXHAUSTED and "larger than max" in details:
            status = Status.TOO_LARGE
        elif status is Status.UNAVAILABLE:
            if any(sign in details.lower() for sign in _NEVER_CONNECTED):
                return NotRunError(f"Cannot connect to {self._address.url}: {details}.")
            if not any(sign in details.lower() for sign in _TURNED_AWAY):
                return RunError(f"The connection to {self._address.url} failed: {details}.")
        return failure(self._address, status or Status.INTERNAL, code, details)
