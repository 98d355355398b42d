"""HTTP requests over kept-alive connections. No proxy is used and no redirect is followed."""

import contextlib
import http.client
import selectors
import socket
import ssl
from collections.abc import Mapping

from tensorwright._base.cancellation import Cancellation
from tensorwright._base.errors import DecodeError, InputError, RunError
from tensorwright._base.forks import watch_forks
from tensorwright.serving._codecs.documents import read_document
from tensorwright.serving._status import Status
from tensorwright.serving._transport.address import Address
from tensorwright.serving._transport.errors import NotRunError, error_for

_CONNECT_SECONDS = 10
_STATUSES = {status.http: status for status in Status} | {
    403: Status.UNAUTHENTICATED,
    422: Status.INVALID_ARGUMENT,
}


class HttpTransport:
    """Any number of threads may share one; each call has a connection to itself."""

    def __init__(self, address: Address) -> None:
        self._address = address
        self._tls = ssl.create_default_context(cafile=address.ca_cert) if address.secure else None
        self._headers = {"authorization": f"Bearer {address.token}"} if address.token else {}
        self._idle: list[http.client.HTTPConnection] = []
        watch_forks(self)

    def after_fork(self) -> None:
        """On a connection shared with the parent, each could read the other's reply."""
        self.close()

    def call(
        self,
        path: str,
        cancellation: Cancellation,
        body: bytes | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> tuple[bytes, http.client.HTTPMessage]:
        """GET, or POST `body`. Returns the body and headers of a successful reply."""
        address, connection = self._address, self._connection()
        link = connection.sock
        try:
            with cancellation.stopping(lambda: _interrupt(link)):
                fields = {"content-type": "application/json", **self._headers, **(headers or {})}
                # A server may refuse, and hang up, before it has read the body.
                with contextlib.suppress(BrokenPipeError, ConnectionResetError):
                    method = "GET" if body is None else "POST"
                    connection.request(method, address.prefix + path, body, fields)
                response = connection.getresponse()
                content = response.read()
        except BaseException as error:
            connection.close()
            if cancellation.reason or not isinstance(error, OSError | http.client.HTTPException):
                raise
            if isinstance(error, http.client.BadStatusLine) and error.args[0].startswith("\0"):
                raise InputError(f"{address.url} speaks HTTP/2. For gRPC, write grpc://.") from None
            raise RunError(f"The connection to {address.url} failed: {error!r}.") from None
        self._idle.append(connection)
        if response.status != 200:
            status = _STATUSES.get(response.status, Status.INTERNAL)
            raise error_for(address, status, response.status, _reason(content))
        return content, response.headers

    def close(self) -> None:
        """Close the connections."""
        while self._idle:
            self._idle.pop().close()

    def _connection(self) -> http.client.HTTPConnection:
        with contextlib.suppress(IndexError):
            while not _is_open(connection := self._idle.pop()):
                connection.close()
            return connection
        host, port, url = self._address.host, self._address.port, self._address.url
        connection = (
            http.client.HTTPSConnection(host, port, timeout=_CONNECT_SECONDS, context=self._tls)
            if self._tls
            else http.client.HTTPConnection(host, port, timeout=_CONNECT_SECONDS)
        )
        try:
            connection.connect()
        except OSError as error:
            connection.close()
            kind = InputError if isinstance(error, ssl.SSLCertVerificationError) else NotRunError
            raise kind(f"Cannot connect to {url}: {error}.") from None
        connection.sock.settimeout(None)  # From here on, cancellation ends a wait.
        return connection


def _is_open(connection: http.client.HTTPConnection) -> bool:
    """An idle connection has nothing to read, unless the server has closed it."""
    if connection.sock is None:
        return False
    with selectors.DefaultSelector() as selector:
        selector.register(connection.sock, selectors.EVENT_READ)
        return not selector.select(0)


def _interrupt(link: socket.socket) -> None:
    with contextlib.suppress(OSError):
        socket.socket.shutdown(link, socket.SHUT_RDWR)  # Beneath TLS, which another thread is in.


def _reason(content: bytes) -> str:
    with contextlib.suppress(DecodeError):
        if isinstance(reason := read_document(content).get("error"), str):
            return reason
    return content[:2000].decode(errors="replace")
