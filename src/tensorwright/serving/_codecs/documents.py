"""The JSON bodies of requests and replies."""

import time
from typing import Any, TypeVar

from tensorwright._base.errors import DecodeError
from tensorwright._base.json_text import LONG_BYTES, parse_json
from tensorwright._wire import DecodeLimits

T = TypeVar("T")
Document = dict[str, Any]

_OBJECT_BYTES = {b",": 32, b'"': 32, b"[": 96, b"{": 256}
"""About what each of these marks costs once it is parsed."""
_MOST_BYTES_WITHOUT_A_PAUSE = 96 << 20
"""Three million numbers. The quick parser holds the interpreter, and health checks wait for it."""
_STEP_BYTES = 2**18
_BREATH_SECONDS = 0.01
_KINDS = {
    str: "a string",
    list: "an array",
    dict: "an object",
    int: "an integer",
    bool: "a Boolean",
}


def read_json(body: bytes, limits: DecodeLimits | None = None) -> Any:
    """Parse JSON, unless it would swell past `limits` as Python's objects."""
    if limits and len(body) * max(_OBJECT_BYTES.values()) > limits.max_bytes:
        size = sum(
            body.count(mark, start, start + _STEP_BYTES) * each
            for start in range(0, len(body), _STEP_BYTES)
            for mark, each in _OBJECT_BYTES.items()
        )
        if size > limits.max_bytes:
            finding = f"The JSON has so many values that parsing it would take {size:,} bytes"
            raise limits._exceeded("max_bytes", finding)
        if size > _MOST_BYTES_WITHOUT_A_PAUSE:
            return parse_json(body, interruptible=True)
    try:
        return parse_json(body)
    finally:
        if len(body) > LONG_BYTES:  # That held the interpreter, so let waiting threads finish.
            time.sleep(_BREATH_SECONDS)


def read_document(body: bytes, limits: DecodeLimits | None = None) -> Document:
    """Parse a JSON object."""
    document = read_json(body, limits)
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
