"""What the two transports share: their settings, and what a failed call becomes."""

from dataclasses import dataclass, field

from tensorwright._base.errors import Error, InputError, RunError, TimeoutError
from tensorwright.serving._options import FilePath
from tensorwright.serving._status import Status


@dataclass(frozen=True)
class Address:
    """Where a server is, and how to prove things to it and about it."""

    url: str
    host: str
    port: int
    prefix: str
    secure: bool
    ca_cert: FilePath | None
    token: str | None = field(repr=False)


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


def failure(address: Address, status: Status, code: object, message: str) -> Error:
    """The error for a server's answer."""
    return _ERRORS.get(status, RunError)(f"{address.url} answered {code}: {message[:2000]}")
