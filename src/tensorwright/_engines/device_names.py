"""Reading the name of a device."""

import re

from tensorwright._base.errors import ModelError


def parse_device(device: str) -> tuple[str, int | None]:
    """Split a device such as `"gpu:1"` into its kind and its index."""
    match = re.fullmatch(r"([a-z]+)(?::(\d+))?", str(device).lower())
    if not match:
        raise ModelError(f'Expected a device such as "cpu", "gpu" or "gpu:1"; got {device!r}.')
    return match[1], None if match[2] is None else int(match[2])
