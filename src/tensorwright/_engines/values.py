"""Values as they cross the engine boundary."""

from typing import Any

import numpy as np


def detached(value: Any) -> Any:
    """A copy that shares no memory with a feed, a weight or another result."""
    if isinstance(value, list):
        return [detached(element) for element in value]
    if isinstance(value, dict):
        return dict(value)
    return None if value is None else np.array(value, order="C")
