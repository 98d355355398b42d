"""How a request ended, as a status that both HTTP and gRPC can report."""

import re
from enum import Enum

from tensorwright._base.errors import CALLER_ERRORS, Error, RunError, TimeoutError

_MAX_MESSAGE_BYTES = 2000  # Percent-encoding can triple it, and gRPC drops trailers over 8 kB.
_SOURCE_LINE = re.compile(r"(?:,|It was) built at .*")


class Status(Enum):
    """An outcome's HTTP status, and the name of its gRPC code."""

    OK = 200, "OK"
    INVALID_ARGUMENT = 400, "INVALID_ARGUMENT"
    UNAUTHENTICATED = 401, "UNAUTHENTICATED"
    PERMISSION_DENIED = 403, "PERMISSION_DENIED"
    NOT_FOUND = 404, "NOT_FOUND"
    WRONG_METHOD = 405, "UNIMPLEMENTED"
    TOO_LARGE = 413, "RESOURCE_EXHAUSTED"
    RESOURCE_EXHAUSTED = 429, "RESOURCE_EXHAUSTED"
    CANCELLED = 499, "CANCELLED"
    INTERNAL = 500, "INTERNAL"
    UNIMPLEMENTED = 501, "UNIMPLEMENTED"
    UNAVAILABLE = 503, "UNAVAILABLE"
    DEADLINE_EXCEEDED = 504, "DEADLINE_EXCEEDED"

    def __init__(self, http: int, grpc: str) -> None:
        self.http, self.grpc = http, grpc


class StatusError(Error):
    """The server will not answer a request, for a reason that has a status of its own."""

    def __init__(self, status: Status, message: str) -> None:
        super().__init__(message)
        self.status = status


def status_of(error: BaseException) -> Status:
    """The status that tells a client about `error`."""
    if isinstance(error, StatusError):
        return error.status
    if isinstance(error, CALLER_ERRORS):
        return Status.INVALID_ARGUMENT
    if isinstance(error, TimeoutError):
        return Status.DEADLINE_EXCEEDED
    return Status.INTERNAL if isinstance(error, Exception) else Status.CANCELLED


def message_of(error: BaseException) -> str:
    """The words for an error that `RequestContext.fail` returned, fit for any protocol."""
    text = _SOURCE_LINE.sub("", str(error)) if isinstance(error, Error) else "It was cancelled."
    if isinstance(error, RunError):  # The engine's own words follow, with paths and source lines.
        text = text.partition("\n")[0]
    encoded = text[:_MAX_MESSAGE_BYTES].encode(errors="backslashreplace")
    return encoded[:_MAX_MESSAGE_BYTES].decode(errors="ignore")


def not_offered(feature: str, instead: str) -> StatusError:
    """The refusal of a protocol's feature that this server lacks."""
    return StatusError(Status.UNIMPLEMENTED, f"This server does not offer {feature}. {instead}")
