"""Name and device scopes. Each thread and each async task has its own."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from tensorwright._base.errors import InputError

_NAME = re.compile(r"[A-Za-z0-9.][A-Za-z0-9_.\-/]*")
_DEVICE = re.compile(
    r"(?:/?job:(?P<job>[A-Za-z]\w*))?(?:/?replica:(?P<replica>\d+))?(?:/?task:(?P<task>\d+))?"
    r"(?:/?(?:device:)?(?P<kind>[A-Za-z]+)(?::(?:(?P<index>\d+)|\*))?)?",
    re.ASCII,
)


@dataclass(frozen=True)
class NameScope:
    """An open name scope. A graph gives it a unique prefix when it first holds one of its ops."""

    name: str
    parent: NameScope | None
    prefixes: dict[object, str] = field(default_factory=dict)


current_name_scope: ContextVar[NameScope | None] = ContextVar("name_scope", default=None)
current_device: ContextVar[str] = ContextVar("device", default="")


def checked_name(name: str) -> str:
    """`name`, if an op or a scope may have it."""
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise InputError(
            f"A name holds letters, digits and any of _ . - / and starts with a letter, a digit "
            f"or a dot; got {name!r}."
        )
    return name


@contextmanager
def name_scope(name: str) -> Iterator[None]:
    """Start the names of new ops with `name/`.

    Scopes nest, and one that is entered again gets a suffix. A name that ends in `/` is the whole
    prefix, and `""` returns to the top.

    >>> import tensorwright as tw
    >>> with tw.Graph(), name_scope("pool"):
    ...     (tw.placeholder(tw.Float32, [3]) + 1).name
    'pool/Add:0'
    """
    scope = None
    if name != "":
        name = checked_name(name.replace(":", "_") if isinstance(name, str) else name)
        scope = NameScope(name, current_name_scope.get())
    token = current_name_scope.set(scope)
    try:
        yield
    finally:
        current_name_scope.reset(token)


@contextmanager
def device(name: str | None) -> Iterator[None]:
    """Ask for new ops to run on a device, such as `"cpu:0"`. A session refuses one it lacks.

    An inner scope overrides an outer one part by part, and `None` clears it.

    >>> import tensorwright as tw
    >>> with device("cpu:0"):
    ...     tw.zeros([2]).device
    '/device:CPU:0'
    """
    parts = {} if name is None else _device_parts(current_device.get()) | _device_parts(name)
    text = "".join(f"/{key}:{parts[key]}" for key in ("job", "replica", "task") if key in parts)
    if "kind" in parts:
        index = f":{int(parts['index'])}" if "index" in parts else ""
        text += f"/device:{parts['kind'].upper()}{index}"
    token = current_device.set(text)
    try:
        yield
    finally:
        current_device.reset(token)


def _device_parts(name: str) -> dict[str, str]:
    match = _DEVICE.fullmatch(name) if isinstance(name, str) else None
    if match is None:
        raise InputError(
            f"Expected a device such as 'cpu', 'gpu:0' or '/job:a/device:GPU:0'; got {name!r}."
        )
    return {key: part for key, part in match.groupdict().items() if part is not None}
