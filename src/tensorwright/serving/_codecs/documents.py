"""The JSON bodies of requests and replies."""

from typing import Any, TypeVar

import orjson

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
        document = orjson.loads(body)
        # orjson is several times faster, but lets a repeated key win. Each key has a colon.
        is_sound = type(document) is dict and _count_keys(document) == body.count(b":")
    except (orjson.JSONDecodeError, RecursionError):
        is_sound = False
    if not is_sound:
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


def _count_keys(document: Document) -> int:
    """The keys in an object and in the objects within it; never too many, seldom too few."""
    count = len(document)
    for value in document.values():
        if type(value) is dict:
            count += _count_keys(value)
        elif type(value) is list and value and type(value[0]) is dict:
            for element in value:
                count += _count_keys(element) if type(element) is dict else 0
    return count


def _shown(value: object) -> str:
    if isinstance(value, list | dict):
        return _KINDS[type(value)]
    return "nothing" if value is None else f"{value!r:.60}"
