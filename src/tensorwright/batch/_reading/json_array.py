"""A JSON array of records, read one record at a time."""

import json
import re
from collections.abc import Iterator
from typing import TextIO

from tensorwright._base.errors import DecodeError
from tensorwright.batch._reading.lines import MOST_ROW_CHARACTERS

_STEP = 1 << 16
_START = re.compile(r"\s*\[\s*[{\]]")
_SPACE = re.compile(r"\s*")
_DECODER = json.JSONDecoder(parse_int=len, parse_float=len)  # Only a record's end is wanted.


def first_characters(text: TextIO) -> Iterator[str]:
    yield text.read(_STEP)


def is_array(start: str) -> bool:
    """Whether a file that starts like this is an array of records."""
    return bool(_START.match(start))


def elements(text: TextIO) -> Iterator[str]:
    """Each element's text, as one line."""
    buffer = text.read(_STEP)
    at, count = buffer.index("[") + 1, 0

    def more() -> bool:
        nonlocal buffer, at
        held = len(buffer) - at
        added = text.read(max(_STEP, held)) if held < MOST_ROW_CHARACTERS else ""
        buffer, at = buffer[at:] + added, 0
        return bool(added)

    def next_mark() -> str:
        nonlocal at
        while (at := _SPACE.match(buffer, at).end()) == len(buffer):  # type: ignore[union-attr]
            if not more():
                return ""
        return buffer[at]

    while next_mark() != "]":
        if count:
            if next_mark() != ",":
                raise DecodeError(
                    f"Expected , or ] after record {count}; got {buffer[at : at + 20]!r}."
                )
            at += 1
            next_mark()
        count += 1
        while True:
            try:
                end = _DECODER.raw_decode(buffer, at)[1]
                break
            except (json.JSONDecodeError, RecursionError) as error:
                if not more():
                    reason = getattr(error, "msg", "it is nested too deeply")
                    raise DecodeError(
                        f"Record {count} is not JSON ({reason}): {buffer[:60]!r}."
                    ) from None
        yield buffer[at:end].replace("\n", " ").replace("\r", " ") + "\n"
        at = end
    at += 1
    if next_mark():
        raise DecodeError(f"There is more after the array of records: {buffer[at : at + 20]!r}.")
