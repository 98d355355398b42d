"""Every exception that the library raises."""

import builtins
import difflib
import re
from collections.abc import Collection, Iterable

# A password may hold a slash or an @, as S3's keys do. Digits after the colon are a port.
_USER_AND_PASSWORD = re.compile(r"(://[^\s/:@\[]{0,256}:)(?!\d+[/?])\S{1,512}@")
_SECRET_PARAMETER = re.compile(
    r"([?&][\w-]{0,32}(?:password|secret|token|signature|sig|key)=)[^\s&'\"]+", re.IGNORECASE
)


def without_passwords(text: str) -> str:
    """`text`, with the passwords and signatures of its URLs blanked."""
    if "://" not in text:
        return text
    return _SECRET_PARAMETER.sub(r"\1***", _USER_AND_PASSWORD.sub(r"\1***@", text))


class Error(Exception):
    """The base of every error that Tensorwright raises."""

    def __init__(self, *args: object) -> None:
        # Messages quote what they were given, and end up in logs and bug reports.
        super().__init__(*(without_passwords(x) if isinstance(x, str) else x for x in args))


class DTypeError(Error, TypeError):
    """A value or an operand has the wrong data type."""


class ShapeError(Error, ValueError):
    """A value or an operand has the wrong shape."""


class InputError(Error, ValueError):
    """An input or an argument is missing, unknown or out of range."""


class UnusedOptionError(InputError):
    """An option of `pretrained` or of a command does not apply to this model.

    A server with several models gives the `option` to those that take it.
    """

    def __init__(self, message: str, option: str = "") -> None:
        super().__init__(message)
        self.option = option

    def __reduce__(self) -> tuple[object, ...]:
        return InputError, self.args  # A pickle names only public classes.


class DecodeError(Error, ValueError):
    """A message or a file is malformed, or exceeds a limit."""


class ModelError(Error, ValueError):
    """A model cannot be loaded, saved or compiled."""


class RunError(Error):
    """A call failed while it ran."""


class TimeoutError(RunError, builtins.TimeoutError):
    """A call did not finish within its time limit."""


class ClosedError(Error):
    """Something was used after it was closed."""


class OutOfRangeError(InputError, RunError):
    """A call failed while it ran, because an input is past one of the model's bounds."""

    MARK = "is out of range for the model"
    """Every such message has these words, by which a client knows the error again."""

    def __reduce__(self) -> tuple[object, ...]:
        return RunError, self.args, vars(self)  # A pickle names only public classes.


CALLER_ERRORS = (DTypeError, ShapeError, InputError, DecodeError)
"""The errors that the same inputs will always cause again."""


def suggestion(name: object, known: Iterable[str]) -> str:
    """Return `` Did you mean 'x'?`` for the known name nearest to `name`, or nothing."""
    by_folded = {candidate.casefold(): candidate for candidate in known}
    folded = f"{name!s:.200}".casefold()
    # Short names share letters by chance, as "kids" and "id" do, but a slip seldom hits the first.
    same_start = [candidate for candidate in by_folded if candidate[:1] == folded[:1]]
    nearest = difflib.get_close_matches(folded, by_folded, 1, 0.7)
    nearest = nearest or difflib.get_close_matches(folded, same_start, 1, 0.6)
    return f" Did you mean {by_folded[nearest[0]]!r}?" if nearest else ""


def listing(names: Iterable[object], most: int = 12) -> str:
    """Quote names for a message, shortening a long list."""
    quoted = [repr(name) for name in names]
    rest = f" and {len(quoted) - most} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + rest if quoted else "none"


def no_such(noun: str, name: object, known: Collection[str], likely: Collection[str] = ()) -> str:
    """The message for a name that is not among the `known` names. One of `likely` is suggested."""
    return (
        f"There is no {noun} called {name!r:.80}.{suggestion(name, likely or known)} "
        f"The {noun}s are {listing(known)}."
    )


def root_cause(error: BaseException) -> BaseException:
    """What lies beneath the wrappers that other libraries put around an error, or ours if any."""
    while error.__cause__ and not isinstance(error, Error):
        error = error.__cause__
    return error


def with_context(context: str, error: Error) -> Error:
    """Return an error of the same class whose message starts with where it happened."""
    return type(error)(f"{context}: {error}")
