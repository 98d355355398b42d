"""HTTP requests over kept-alive connections. No proxy is used and no redirect is followed."""

import contextlib
import http.client
import socket
import ssl
from collections.abc import Mapping
from contextvars import ContextVar
from typing import Any

import urllib3
from urllib3.connection import HTTPConnection, HTTPSConnection

from tensorwright._base.cancellation import Cancellation
from tensorwright._base.errors import DecodeError, Error, InputError, RunError
from tensorwright._base.forks import watch_forks
from tensorwright.serving._codecs.documents import read_document
from tensorwright.serving._status import Status
from tensorwright.serving._transport.address import Address
from tensorwright.serving._transport.errors import NotRunError, error_for

_TIMEOUT = urllib3.Timeout(connect=10, read=None)  # Once connected, cancellation ends a wait.
_MOST_IDLE_CONNECTIONS = 256
_STATUSES = {status.http: status for status in Status} | {
    403: Status.UNAUTHENTICATED,
    422: Status.INVALID_ARGUMENT,
}
_call: ContextVar[tuple[Cancellation, contextlib.ExitStack]] = ContextVar("http_call")


class _Cancellable(HTTPConnection):
    """A connection whose socket is shut when the call that uses it is cancelled."""

    def request(self, *arguments: Any, **keywords: Any) -> None:
        if self.sock is None:
            self.connect()
        self.timeout, link = None, self.sock
        cancellation, stack = _call.get()
        stack.enter_context(cancellation.stopping(lambda: _interrupt(link)))
        super().request(*arguments, **keywords)


class _CancellableTls(_Cancellable, HTTPSConnection):
    pass


class HttpTransport:
    """Any number of threads may share one; each call has a connection to itself."""

    def __init__(self, address: Address) -> None:
        self._address = address
        self._headers = {"content-type": "application/json"}
        if address.token:
            self._headers["authorization"] = f"Bearer {address.token}"
        self._pool = _new_pool(address)
        watch_forks(self)

    def after_fork(self) -> None:
        """On a connection shared with the parent, each could read the other's reply."""
        self._pool = _new_pool(self._address)

    def call(
        self,
        path: str,
        cancellation: Cancellation,
        body: bytes | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> tuple[bytes, Mapping[str, str]]:
        """GET, or POST `body`. Returns the body and headers of a successful reply."""
        method, address = "GET" if body is None else "POST", self._address
        try:
            with contextlib.ExitStack() as stack:
                stack.callback(_call.reset, _call.set((cancellation, stack)))
                fields = {**self._headers, **(headers or {})}
                response = self._pool.urlopen(
                    method, address.prefix + path, body, fields, redirect=False
                )
        except urllib3.exceptions.HTTPError as error:
            raise _failure(address.url, error) from None
        if response.status != 200:
            status = _STATUSES.get(response.status, Status.INTERNAL)
            raise error_for(address, status, response.status, _reason(response.data))
        return response.data, response.headers

    def close(self) -> None:
        """Close the connections."""
        self._pool.close()


def _new_pool(address: Address) -> urllib3.HTTPConnectionPool:
    options: dict[str, Any] = {"timeout": _TIMEOUT, "maxsize": _MOST_IDLE_CONNECTIONS}
    if address.secure:
        options["ssl_context"] = ssl.create_default_context(cafile=address.ca_cert)
    kind = urllib3.HTTPSConnectionPool if address.secure else urllib3.HTTPConnectionPool
    pool = kind(address.host, address.port, retries=False, **options)
    pool.ConnectionCls = _CancellableTls if address.secure else _Cancellable
    return pool


def _failure(url: str, error: Exception) -> Error:
    cause = next((part for part in error.args if isinstance(part, Exception)), error.__cause__)
    if isinstance(cause, ssl.SSLCertVerificationError):
        return InputError(f"Cannot connect to {url}: {cause}.")
    if isinstance(error, urllib3.exceptions.ConnectTimeoutError):  # So is a refused connection.
        return NotRunError(f"Cannot connect to {url}: {cause}.")
    if isinstance(cause, http.client.BadStatusLine) and cause.args[0].startswith("\0"):
        return InputError(f"{url} speaks HTTP/2. For gRPC, write grpc://.")
    return RunError(f"The connection to {url} failed: {cause or error!r}.")


def _interrupt(link: Any) -> None:
    with contextlib.suppress(OSError):
        socket.socket.shutdown(link, socket.SHUT_RDWR)  # Beneath TLS, which another thread is in.


def _reason(content: bytes) -> str:
    with contextlib.suppress(DecodeError):
        if isinstance(reason := read_document(content).get("error"), str):
            return reason
    return content[:2000].decode(errors="replace")
