"""`Function`: Python code that is served or scores a table, as a model does."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tensorwright._base.cancellation import Cancellation
from tensorwright._base.errors import CALLER_ERRORS, Error, InputError, RunError
from tensorwright._runtime.runner import Arrays
from tensorwright._tensor import Signature, Tensor, wrap
from tensorwright._tensor.checking import check_inputs
from tensorwright._tensor.incoming import Array


@dataclass(frozen=True)
class Function:
    """A Python function with a signature, for what ONNX cannot do.

    It is called as `Session.run` is: with a dict of checked tensors, returning a mapping of
    outputs, which are checked too. Raising `tw.InputError` blames the caller.

    >>> from tensorwright import Field, String
    >>> shout = Function(
    ...     lambda inputs: {"loud": inputs["text"].item().upper()},
    ...     Signature([Field("text", String, [])], [Field("loud", String, [])]),
    ... )
    >>> shout.function(shout.signature.example())
    {'loud': 'FOO'}
    """

    function: Callable[[dict[str, Tensor[Any]]], Mapping[str, object]]
    signature: Signature

    def __post_init__(self) -> None:
        if not callable(self.function) or inspect.iscoroutinefunction(self.function):
            raise InputError(f"Expected a plain function, not async; got {self.function!r:.80}.")
        if not (isinstance(self.signature, Signature) and self.signature.outputs):
            raise InputError(f"Expected a tw.Signature with outputs; got {self.signature!r:.80}.")


def call_function(
    function: Function, arrays: Arrays, outputs: Sequence[str], _: Cancellation | None
) -> list[Array]:
    """Call a user's function. Whatever it does wrong becomes an error of this call alone."""
    signature = function.signature
    inputs = {name: wrap(signature.inputs[name].dtype, array) for name, array in arrays.items()}
    try:
        returned = function.function(inputs)
    except (*CALLER_ERRORS, RunError):
        raise
    except BaseException as error:
        raise RunError(f"The function raised {type(error).__name__}: {error}") from error
    try:
        results = check_inputs(signature.outputs, returned, "output")
        # A function may refill one buffer on every call, before the last reply is written.
        return [results[name]._array.copy() for name in outputs]
    except (Error, KeyError) as error:
        raise RunError(f"The function's result does not fit its signature. {error}") from None
