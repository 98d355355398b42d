"""Unary gRPC calls, from bytes to bytes."""

import contextlib
import os
import ssl
import time
from pathlib import Path
from typing import Any

from tensorwright._base.cancellation import Cancellation
from tensorwright._base.errors import Error, RunError
from tensorwright._base.extras import require
from tensorwright.serving._status import Status
from tensorwright.serving._transport.address import Address
from tensorwright.serving._transport.errors import NotRunError, error_for, was_turned_away

_SETTINGS = {
    "grpc.max_receive_message_length": -1,
    "grpc.enable_http_proxy": 0,
    "grpc.initial_reconnect_backoff_ms": 100,
    "grpc.max_reconnect_backoff_ms": 1000,
    "grpc.use_local_subchannel_pool": 1,
}
_FOREVER = 1e8
"""Seconds. gRPC takes a far longer timeout for one that has passed."""
_SYNONYMS = {
    "PERMISSION_DENIED": Status.UNAUTHENTICATED,
    "FAILED_PRECONDITION": Status.INVALID_ARGUMENT,
    "OUT_OF_RANGE": Status.INVALID_ARGUMENT,
}
# UNAVAILABLE also reports a connection that broke in the middle of a call, so the text decides.
_NEVER_CONNECTED = ("failed to connect", "dns resolution failed", "errors resolving")
_TOO_LARGE = ("larger than max", "max_call_bytes")


class GrpcTransport:
    """Any number of threads may share one."""

    def __init__(self, address: Address) -> None:
        self._address = address
        self._grpc = grpc = require("grpc", "serve")
        host = f"[{address.host}]" if ":" in address.host else address.host
        target, settings = f"dns:///{host}:{address.port}", list(_SETTINGS.items())
        if address.secure:
            roots = Path(address.ca_cert).read_bytes() if address.ca_cert else _system_roots()
            self._channel = grpc.secure_channel(
                target, grpc.ssl_channel_credentials(roots), settings
            )
        else:
            self._channel = grpc.insecure_channel(target, settings)
        self._metadata = [("authorization", f"Bearer {address.token}")] if address.token else None

    def call(self, path: str, cancellation: Cancellation, request: bytes) -> bytes:
        """Call a method. Cancelling here cancels on the server too."""
        cancellation.check()
        seconds = cancellation.deadline and min(cancellation.deadline - time.monotonic(), _FOREVER)
        future = self._channel.unary_unary(path).future(request, seconds, self._metadata)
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
        status = _SYNONYMS.get(code) or Status.__members__.get(code, Status.INTERNAL)
        turned_away = was_turned_away(status, details)
        if status is Status.RESOURCE_EXHAUSTED and not turned_away:
            status = Status.TOO_LARGE if any(x in details for x in _TOO_LARGE) else Status.INTERNAL
        elif status is Status.UNAVAILABLE and not turned_away:
            if details.lower().startswith(_NEVER_CONNECTED):
                return NotRunError(f"Cannot connect to {self._address.url}: {details}.")
            return RunError(f"The connection to {self._address.url} failed: {details}.")
        return error_for(self._address, status, code, details)


def _system_roots() -> bytes | None:
    """The authorities that `https://` trusts. gRPC itself would trust only those in its wheel."""
    if "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH" in os.environ:
        return None
    context = ssl.create_default_context()
    # OpenSSL reads a folder of authorities only when it verifies, so they are loaded here.
    folder = ssl.get_default_verify_paths().capath
    for path in Path(folder).glob("*.[0-9]") if folder else ():
        with contextlib.suppress(OSError):
            context.load_verify_locations(path)
    certificates = context.get_ca_certs(binary_form=True)
    return "".join(map(ssl.DER_cert_to_PEM_cert, certificates)).encode() or None
