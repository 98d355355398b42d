"""Taking the two ports, before any model is loaded, so that a mistake shows at once."""

import os
import socket
import ssl
import sys
from contextlib import ExitStack
from typing import Self

from tensorwright._base.errors import InputError
from tensorwright.serving._core.access import check_exposure
from tensorwright.serving._logs import log
from tensorwright.serving._options import Options

_OTHER_FILES = 256


class Ports:
    """The bound HTTP socket, and the address that gRPC binds for itself."""

    def __init__(self, options: Options) -> None:
        _check_certificate(options)
        if options.workers > 1 and sys.platform != "linux":
            raise InputError("Several workers need Linux, which can share a gRPC port among them.")
        self.http = _bound(options, options.http_port, "HTTP")
        with ExitStack() as on_failure:
            on_failure.enter_context(self.http)
            self._reservation = _bound(options, options.grpc_port, "gRPC")
            on_failure.enter_context(self._reservation)
            self._port_lock = _port_lock(self._reservation)
            on_failure.pop_all()
        http_address, self.grpc_address = _address(self.http), _address(self._reservation)
        secure = "s" if options.tls_cert else ""
        self.http_url = f"http{secure}://{http_address}"
        self.grpc_url = f"grpc{secure}://{self.grpc_address}"
        if http_address == self.grpc_address:
            self.close()
            raise InputError(f"HTTP and gRPC need different ports; both have {options.http_port}.")

    def announce(self) -> None:
        """Say where the server is, now that it answers."""
        self._release_port_lock()  # Listening now keeps others off the port.
        log("listening", http=self.http_url, grpc=self.grpc_url)

    def open(self) -> None:
        """Listen for HTTP, and free the other port: outside Linux, gRPC cannot bind a held one."""
        self._release()
        try:
            self.http.listen()  # Fails if another program took the port; uvloop would hide that.
        except OSError as error:
            raise InputError(f"Cannot listen on {self.http_url}: {error.strerror}.") from None

    def close(self) -> None:
        """Let go of both ports."""
        self.http.close()
        self._release()

    def _release(self) -> None:
        self._reservation.close()
        self._release_port_lock()

    def _release_port_lock(self) -> None:
        if self._port_lock:
            self._port_lock.close()
            self._port_lock = None  # A closed socket cannot be sent to a worker that is restarted.

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def connection_limit(options: Options) -> int:
    """How many connections each port may have. The process must be allowed to open them all."""
    if sys.platform == "win32":
        return options.max_connections
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 2 * options.max_connections + _OTHER_FILES
    if 0 <= soft < wanted:
        soft = wanted if hard < 0 else min(wanted, hard)
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
        return max((soft - _OTHER_FILES) // 2, 1)
    return options.max_connections


def _bound(options: Options, port: int, purpose: str) -> socket.socket:
    host, bound = options.host, None
    try:
        choices = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        family, kind, protocol, _, address = min(choices, key=lambda choice: choice[0])
        check_exposure(str(address[0]), options)
        bound = socket.socket(family, kind, protocol)
        if os.name == "posix":  # A restart need not wait for the last run's connections to expire.
            bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        bound.bind(address)
    except (OSError, UnicodeError) as error:
        if bound:
            bound.close()
        reason = getattr(error, "strerror", error)
        raise InputError(f"Cannot listen for {purpose} on {host}, port {port}: {reason}.") from None
    return bound


def _port_lock(bound: socket.socket) -> socket.socket | None:
    """Keep a second server off a gRPC port while this one loads. Linux would let them share it."""
    if sys.platform != "linux":
        return None
    lock = socket.socket(socket.AF_UNIX)
    try:
        lock.bind(f"\0tensorwright {_address(bound)}")  # An abstract name: no file is left.
    except OSError as error:
        lock.close()
        raise InputError(
            f"Cannot listen for gRPC on {_address(bound)}: {error.strerror}."
        ) from None
    return lock


def _address(bound: socket.socket) -> str:
    host, port = bound.getsockname()[:2]
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _check_certificate(options: Options) -> None:
    if options.tls_cert is None:
        return
    try:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(options.tls_cert, options.tls_key, password="")
    except OSError as error:
        raise InputError(
            f"Cannot use {options.tls_cert} and {options.tls_key} for TLS: {error}. "
            "Expected a PEM certificate and its unencrypted key."
        ) from None
