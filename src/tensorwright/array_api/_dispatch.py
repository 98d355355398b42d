"""Which of our functions stands for each of NumPy's, and how a call's arguments reach it."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from tensorwright._base.errors import DTypeError

F = TypeVar("F", bound=Callable[..., Any])
_WITHOUT_EFFECT = {"order", "subok", "overwrite_input"}
"""Arguments about memory, which are dropped unless our function names them."""
IMPLEMENTATIONS: dict[object, Callable[..., Any]] = {}
"""Ours for each of NumPy's functions and ufuncs. The other modules fill it in."""


def implements(*functions: object) -> Callable[[F], F]:
    """Have NumPy's functions call the decorated one.

    It gets their required arguments by position, and the others by NumPy's names.
    """

    def register(ours: F) -> F:
        IMPLEMENTATIONS.update(dict.fromkeys(functions, ours))
        return ours

    return register


def normalised(
    function: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """A call of NumPy's, however it was spelled, in the form that `implements` describes."""
    if function not in IMPLEMENTATIONS:
        raise DTypeError(
            f"{name_of(function)} has no form in a graph. Write it with other functions; the "
            "manual's page on NumPy code lists them."
        )
    theirs = None if _is_of_ufunc(function) else _signature(function)
    if theirs is None:
        return arguments, dict(keywords)
    try:
        given = theirs.bind(*arguments, **keywords).arguments
    except TypeError:  # The signatures of NumPy's C functions allow less than the functions do.
        return arguments, dict(keywords)
    ours = _our_signature(IMPLEMENTATIONS[function]).parameters
    required, optional = [], {}
    for name, value in given.items():
        parameter = theirs.parameters[name]
        if parameter.kind is parameter.VAR_POSITIONAL:
            required.extend(value)
        elif parameter.kind is parameter.VAR_KEYWORD:
            optional.update(value)
        elif parameter.kind is parameter.POSITIONAL_ONLY or parameter.default is parameter.empty:
            required.append(value)
        elif not _is_default(value, parameter) and (name in ours or name not in _WITHOUT_EFFECT):
            optional[name] = value
    return tuple(required), optional


def call(function: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    """Our result for a normalised call."""
    ours = IMPLEMENTATIONS[function]
    try:
        _our_signature(ours).bind(*arguments, **keywords)
    except TypeError as error:
        raise DTypeError(f"In a graph, {name_of(function)} cannot be called so: {error}.") from None
    return ours(*arguments, **keywords)


def _is_of_ufunc(function: Any) -> bool:
    """Whether this is a ufunc or a method of one, whose arguments NumPy has put in order."""
    return isinstance(getattr(function, "__self__", function), np.ufunc)


def name_of(function: Any) -> str:
    """The name for an error."""
    owner = getattr(function, "__self__", None)
    prefix = owner.__name__ if isinstance(owner, np.ufunc) else getattr(function, "__module__", "")
    return f"{prefix}.{function.__name__}".lstrip(".")


def _is_default(value: object, parameter: inspect.Parameter) -> bool:
    return type(value) is type(parameter.default) and value == parameter.default


@functools.cache
def _signature(function: Any) -> inspect.Signature | None:
    try:
        return inspect.signature(function)
    except ValueError:  # Before NumPy 2.4, its C functions have none.
        return None


_our_signature = functools.cache(inspect.signature)
