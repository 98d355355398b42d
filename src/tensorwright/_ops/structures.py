"""Outputs nested in tuples, lists, dicts and NamedTuples."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from tensorwright._base.errors import DTypeError
from tensorwright._graph import Output
from tensorwright._graph.output_like import HoldsOutput, unwrapped


def leaves(nested: object, what: str) -> list[Output[Any]]:
    """The outputs in `nested`, in order. `what` names it in an error."""
    if isinstance(nested, Output | HoldsOutput):
        return [unwrapped(nested)]
    if not isinstance(nested, Mapping | tuple | list):
        raise DTypeError(
            f"{what} must be an Output, or a tuple, list or dict of them; got {nested!r:.60}. "
            "Use tw.constant(data) to make one."
        )
    parts = nested.values() if isinstance(nested, Mapping) else nested
    return [leaf for part in parts for leaf in leaves(part, what)]


def rebuilt(nested: Any, values: Iterable[object]) -> Any:
    """`nested` with `values` in place of its outputs."""
    return _rebuilt(nested, iter(values))


def _rebuilt(nested: Any, values: Iterator[object]) -> Any:
    if isinstance(nested, Output | HoldsOutput):
        return next(values)
    if isinstance(nested, Mapping):
        return {key: _rebuilt(part, values) for key, part in nested.items()}
    parts = [_rebuilt(part, values) for part in nested]
    return nested._make(parts) if hasattr(nested, "_make") else type(nested)(parts)


def matching_leaves(nested: Any, pattern: Any, what: str) -> list[Output[Any]]:
    """The outputs in `nested`, in the order of `pattern`, whose form and types they must have."""
    nested, pattern = unwrapped(nested), unwrapped(pattern)
    if isinstance(pattern, Output):
        if isinstance(nested, Output) and nested.dtype is pattern.dtype:
            return [nested]
    elif isinstance(pattern, Mapping):
        if isinstance(nested, Mapping) and nested.keys() == pattern.keys():
            return [x for key in pattern for x in matching_leaves(nested[key], pattern[key], what)]
    elif isinstance(nested, tuple | list) and len(nested) == len(pattern):
        pairs = zip(nested, pattern, strict=True)
        return [x for part, like in pairs for x in matching_leaves(part, like, what)]
    raise DTypeError(f"{what} must have one form and the same types; got {pattern} and {nested}.")
