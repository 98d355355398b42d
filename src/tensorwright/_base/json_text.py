"""Parsing the JSON that users give us.

jiter parses it, since unlike orjson it can refuse a key that comes twice. What jiter declines goes
to the standard library, which tells a bare `Infinity` from a number that overflows, reads UTF-16,
and says where a mistake is. Writing is orjson's job.
"""

import contextlib
import json
from collections import Counter
from typing import Any

import jiter

from tensorwright._base.errors import DecodeError, InputError

LONG_BYTES = 2**23
"""Parsing more than this in one go keeps other threads waiting noticeably."""


class Unquoted(float):
    """NaN or an infinity without quotes, as Python and TensorFlow Serving write them."""


def parse_json(text: str | bytes, *, unique_keys: bool = True, interruptible: bool = False) -> Any:
    """Parse JSON with exact integers, or raise `DecodeError`.

    Without `unique_keys`, the last value of a repeated key wins, as in most other libraries. An
    `interruptible` parse is slower, but calls Python for each number, so other threads can run.
    """
    if not isinstance(text, str | bytes | bytearray):
        raise InputError(
            f"Expected JSON text, got a {type(text).__name__}. Parsed values go to tw.tensor."
        )
    if not interruptible:
        with contextlib.suppress(ValueError):
            data = text.encode() if isinstance(text, str) else bytes(text)
            return jiter.from_json(data, allow_inf_nan=False, catch_duplicate_keys=unique_keys)
    is_long = interruptible or len(text) > LONG_BYTES
    try:
        return json.loads(
            text.removeprefix("\ufeff") if isinstance(text, str) else text,
            parse_constant=Unquoted,
            parse_float=(lambda spelling: float(spelling)) if is_long else None,
            parse_int=(lambda spelling: int(spelling)) if is_long else None,
            object_pairs_hook=unique_members if unique_keys else None,
        )
    except RecursionError:
        raise DecodeError("The JSON is nested too deeply to parse.") from None
    except DecodeError:
        raise
    except json.JSONDecodeError as error:
        raise DecodeError(f"Not valid JSON: {_syntax_problem(error)}.") from None
    except ValueError as error:
        raise DecodeError(f"Not valid JSON: {error}.") from None


def unique_members(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """An `object_pairs_hook` that refuses a key that comes twice."""
    members = dict(pairs)
    if len(members) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise DecodeError(f"An object has the key {key!r:.60} twice.")
    return members


def _syntax_problem(error: json.JSONDecodeError) -> str:
    if not error.doc.strip():
        return "it is empty"
    found = error.doc[error.pos : error.pos + 20]
    problem = error.msg.removesuffix(" at")
    if found[:1] in ("]", "}") and error.doc[: error.pos].rstrip().endswith(","):
        problem = "a trailing comma"
    place = f"line {error.lineno} column {error.colno}"
    return f"{problem[0].lower()}{problem[1:]} at {place}, " + (
        f"before {found!r}" if found else "where the text ends"
    )
