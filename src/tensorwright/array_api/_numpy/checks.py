"""NumPy's checks of values, made when the model runs."""

from typing import Any

from tensorwright._ops.arguments import checked
from tensorwright.array_api._array import Array
from tensorwright.array_api._operands import converted


def refusing(x: Any, failed: Any, reason: str) -> Array:
    """Integers `x`, in a run that stops if any of `failed` is true."""
    return Array(checked(converted(x, int), converted(failed, bool), reason))
