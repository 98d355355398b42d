"""The error that a failed call raises, on either transport."""

from tensorwright._base.errors import Error, InputError, RunError, TimeoutError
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
    Status.TOO_LARGE: InputError,
    Status.NOT_FOUND: NotOfferedError,
    Status.WRONG_METHOD: NotOfferedError,
    Status.UNIMPLEMENTED: NotOfferedError,
    Status.RESOURCE_EXHAUSTED: NotRunError,
    Status.UNAVAILABLE: NotRunError,
    Status.DEADLINE_EXCEEDED: TimeoutError,
}


def error_for(address: Address, status: Status, code: object, message: str) -> Error:
    """The error to raise when a server answers with a failure."""
    return _ERRORS.get(status, RunError)(f"{address.url} answered {code}: {message[:2000]}")
