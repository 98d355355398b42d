"""The error that a failed call raises, on either transport."""

import re

from tensorwright._base.errors import Error, InputError, OutOfRangeError, RunError, TimeoutError
from tensorwright.serving._status import Status
from tensorwright.serving._transport.address import Address


class NotRunError(RunError):
    """The server was not reached, or turned the request away. Sending it again is safe."""

    def __reduce__(self) -> tuple[object, ...]:
        return RunError, self.args, vars(self)  # A pickle names only public classes.


class NotOfferedError(InputError):
    """The server lacks the method, the path or the model."""

    def __reduce__(self) -> tuple[object, ...]:
        return InputError, self.args, vars(self)


_ERRORS: dict[Status, type[Error]] = {
    Status.INVALID_ARGUMENT: InputError,
    Status.UNAUTHENTICATED: InputError,
    Status.PERMISSION_DENIED: InputError,
    Status.TOO_LARGE: InputError,
    Status.NOT_FOUND: NotOfferedError,
    Status.WRONG_METHOD: NotOfferedError,
    Status.UNIMPLEMENTED: NotOfferedError,
    Status.DEADLINE_EXCEEDED: TimeoutError,
}


# Envoy and TensorFlow Serving also send 503 and 429 for requests that ran, and no protocol has a
# status for one that never started. So this matches the words of servers that turned one away.
_TURNED_AWAY = re.compile(
    r"model.* is not ready|queue.* is full|exceeds maximum queue size|requests in flight fill"
    r"|no healthy upstream|the server is stopping",
    re.IGNORECASE,
)


def was_turned_away(status: Status, message: str) -> bool:
    """Whether a failure shows that the request never ran."""
    is_busy = status in (Status.RESOURCE_EXHAUSTED, Status.UNAVAILABLE)
    return is_busy and bool(_TURNED_AWAY.search(message[:2000]))


def error_for(address: Address, status: Status, code: object, message: str) -> Error:
    """The error to raise when a server answers with a failure."""
    kind = NotRunError if was_turned_away(status, message) else _ERRORS.get(status, RunError)
    if status is Status.INVALID_ARGUMENT and OutOfRangeError.MARK in message:
        kind = OutOfRangeError
    return kind(f"{address.url} answered {code}: {message[:2000]}")
