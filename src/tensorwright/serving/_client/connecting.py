"""From a client's arguments to its transport and stub."""

from typing import Any
from urllib.parse import urlsplit

from tensorwright._base.errors import InputError, no_such
from tensorwright._wire import DecodeLimits
from tensorwright.serving._options import FilePath, check_token
from tensorwright.serving._protocols.hydrosphere import stubs as hydrosphere
from tensorwright.serving._protocols.kserve import stubs as kserve
from tensorwright.serving._protocols.stub import Stub
from tensorwright.serving._protocols.tensorflow import stubs as tensorflow
from tensorwright.serving._transport.address import Address
from tensorwright.serving._transport.grpc import GrpcTransport
from tensorwright.serving._transport.http import HttpTransport

_STUBS: dict[str, dict[str, type[Stub[Any]]]] = {
    "kserve": {"http": kserve.KServeHttp, "grpc": kserve.KServeGrpc},
    "tensorflow": {"http": tensorflow.TensorFlowHttp, "grpc": tensorflow.TensorFlowGrpc},
    "hydrosphere2": {"grpc": hydrosphere.Hydrosphere2},
    "hydrosphere3": {"grpc": hydrosphere.Hydrosphere3},
    "hydrosphere3-application": {"grpc": hydrosphere.Hydrosphere3Application},
}
_DEFAULT_PORTS = {"http": 80, "https": 443, "grpc": 80, "grpcs": 443}


def connect(
    url: str,
    protocol: str,
    model: str | None,
    version: int | str | None,
    signature_name: str | None,
    token: str | None,
    ca_cert: FilePath | None,
    limits: DecodeLimits | None,
) -> Stub[Any]:
    """The stub for a protocol at a URL. It connects when it is first used."""
    if protocol not in _STUBS:
        raise InputError(no_such("protocol", protocol, _STUBS))
    check_token(token)
    scheme, address = _parse(url, token, ca_cert)
    if scheme not in _STUBS[protocol]:
        raise InputError(f"Hydrosphere is called over gRPC; start the URL with grpc://, not {url}.")
    if not model and protocol not in ("hydrosphere2", "hydrosphere3"):
        raise InputError(f"The {protocol} protocol needs the model's name; pass model=...")
    number = "" if version is None else str(version)
    if number and protocol.startswith("hydrosphere3"):
        raise InputError("Hydrosphere 3's requests carry no version; it is part of the name.")
    if number and protocol != "kserve" and not (number.isdecimal() and len(number) < 19):
        raise InputError(f"Expected the version's number; got {version!r}.")
    limits = DecodeLimits._or_default(limits)
    try:
        transport = HttpTransport(address) if scheme == "http" else GrpcTransport(address)
    except OSError as error:
        raise InputError(f"Cannot read certificates from {ca_cert}: {error}.") from None
    return _STUBS[protocol][scheme](transport, model or "", number, signature_name or "", limits)


def _parse(url: str, token: str | None, ca_cert: FilePath | None) -> tuple[str, Address]:
    try:
        parts = urlsplit(url)
        host, port = parts.hostname, parts.port or _DEFAULT_PORTS[parts.scheme]
    except (ValueError, KeyError, AttributeError):
        host = None
    if not host or parts.scheme not in _DEFAULT_PORTS:
        raise InputError(
            f"Expected a URL such as http://localhost:8000 or grpc://localhost:8001; got {url!r}."
        )
    scheme, prefix = parts.scheme.removesuffix("s"), parts.path.rstrip("/")
    if "@" in parts.netloc or parts.query or (prefix and scheme == "grpc"):
        raise InputError("A URL here has no user or query, and for gRPC no path. Use token=...")
    if ca_cert and scheme == parts.scheme:
        raise InputError(f"ca_cert is for TLS, which {url} does not use; write {scheme}s://.")
    return scheme, Address(url, host, port, prefix, scheme != parts.scheme, ca_cert, token)
