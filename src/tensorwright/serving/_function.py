"""`Function`: Python code that is served like a model."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from tensorwright._base.errors import InputError
from tensorwright._tensor import Signature, Tensor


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
