"""Narrowing casts of one host value."""

import math
import re
from typing import Any

import numpy as np

from tensorwright._base.errors import DTypeError, InputError

# Graphs check text against the same patterns, since ONNX Runtime would read "12abc" as 12.
INTEGER_SPELLING = r" *[+-]?[0-9]+ *"
FLOAT_SPELLING = r"(?i) *[+-]?(([0-9]+\.?[0-9]*|\.[0-9]+)(e[+-]?[0-9]+)?|inf|infinity|nan) *"
_LONGEST_INTEGER = 4000


def cast_scalar(value: object, kind: str, target: np.dtype[Any], name: str) -> Any:
    """Convert `value` to the data type called `name`, which is of `kind` and held as `target`."""
    plain = value.item() if isinstance(value, np.generic) else value
    if kind == "object" or not isinstance(plain, int | float | complex | str | bytes):
        raise DTypeError(f"A {type(value).__name__} cannot be cast to {name}.")
    if kind == "string":
        return _format(plain)
    number = _parse(plain, kind, name) if isinstance(plain, str | bytes) else plain
    if kind == "bool":
        return np.bool_(number != 0)
    real = number.real
    if kind == "int":
        whole = int(real) if isinstance(real, int) or math.isfinite(real) else 0
        return np.array(whole % 2**64, np.uint64).astype(target)[()]
    if isinstance(number, int) and not -(2**63) <= number < 2**64:
        infinity = math.inf if number > 0 else -math.inf
        real = number = float(number) if abs(number) < 2**1023 else infinity
    with np.errstate(all="ignore"):
        return np.array(number if kind == "complex" else real).astype(target)[()]


def _format(value: complex | str | bytes) -> str:
    """Spell a value as ONNX's Cast does."""
    if isinstance(value, str):
        return value
    if isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeDecodeError as error:
            raise InputError(f"{value!r} is not UTF-8 text.") from error
    if isinstance(value, int):
        return str(int(value))
    if isinstance(value, float):
        return "NaN" if math.isnan(value) else f"{value:.8g}".replace("inf", "INF")
    raise DTypeError("A complex number cannot be cast to string; cast its parts.")


def _parse(text: str | bytes, kind: str, name: str) -> int | float:
    spelling = text.decode(errors="replace") if isinstance(text, bytes) else text
    if not re.fullmatch(INTEGER_SPELLING if kind == "int" else FLOAT_SPELLING, spelling):
        raise InputError(f"{text!r} does not spell a value of type {name}.")
    if kind != "int":
        return float(spelling)
    limit = 2**64 if name.removeprefix("q").startswith("u") else 2**63
    if len(spelling) > _LONGEST_INTEGER or not -(2**63) <= int(spelling) < limit:
        raise InputError(f"{text!r:.60} does not fit in 64 bits, so it cannot be cast to {name}.")
    return int(spelling)
