"""The JSON bodies of requests and replies."""

from typing import Any, TypeVar

import jiter

from tensorwright._base.errors import DecodeError
from tensorwright._tensor.json_reader import parse_json

T = TypeVar("T")
Document = dict[str, Any]

_KINDS = {
    str: "a string",
    list: "an array",
    dict: "an object",
    int: "an integer",
    bool: "a Boolean",
}


def read_document(body: bytes) -> Document:
    """Parse a JSON object."""
    try:
        document = jiter.from_json(body, allow_inf_nan=False, catch_duplicate_keys=True)
    except ValueError:
        # The standard library is several times slower on numbers. But it tells TensorFlow
        # Serving's bare `Infinity` from a number that overflows, and it words our errors.
        document = parse_json(body)
    if type(document) is not dict:
        raise DecodeError(f"Expected a JSON object, got {_shown(document)}.")
    return document


def member(document: object, key: str, kind: type[T], default: T | None = None) -> T:
    """An object's member, which must be of this kind. Without a default, it must be there."""
    if type(document) is not dict:
        raise DecodeError(f"Expected an object that can have {key!r}, got {_shown(document)}.")
    value = document.get(key)
    if type(value) is kind:
        return value
    if value is None and default is not None:
        return default
    raise DecodeError(f"Expected {key!r} to be {_KINDS[kind]}, got {_shown(value)}.")


def _shown(value: object) -> str:
    if isinstance(value, list | dict):
        return _KINDS[type(value)]
    return "nothing" if value is None else f"{value!r:.60}"
