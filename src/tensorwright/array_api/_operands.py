"""What NumPy code passes, as the strict ops take it."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorwright._base.errors import DTypeError
from tensorwright._graph import Output
from tensorwright._ops.arguments import checked
from tensorwright._ops.manipulation import stack
from tensorwright.array_api._storage import Storage
from tensorwright.array_api._values import Value, data_of, output_of, settled, strict_type
from tensorwright.dtypes import String

_NUMBERS = bool, int, float, complex


def is_weak(x: object) -> bool:
    """Whether `x` is a Python number, or stands for one."""
    return type(x) in _NUMBERS or (isinstance(x, Storage) and x._is_weak)


def value_of(x: Any) -> Value:
    """Anything that `asarray` takes, as data or as an output."""
    if isinstance(x, Storage):
        return x._value
    if isinstance(x, Output):
        return settled(x)
    if not holds_lazy(x):
        return data_of(x)
    parts = [output_of(value_of(part)) for part in x]
    dtype = np.result_type(*(part.dtype.numpy for part in parts))
    return stack([converted(part, dtype) for part in parts])


def holds_lazy(x: object) -> bool:
    """Whether `x`, or anything in its nested lists, has no value yet."""
    if isinstance(x, list | tuple):
        return any(map(holds_lazy, x))
    return isinstance(x._value if isinstance(x, Storage) else x, Output)


def converted(x: Any, dtype: Any) -> Output[Any]:
    """Anything that `asarray` takes, as an output of `dtype`."""
    if type(x) in _NUMBERS:
        with np.errstate(over="ignore"):
            return output_of(data_of(x, dtype))
    source, target = output_of(value_of(x)), strict_type(dtype)
    if target is String and source.dtype is not String:
        raise DTypeError(f"A graph does not mix {source.dtype} with strings. Convert with astype.")
    narrows = source.dtype.is_integer and target.is_integer and target is not source.dtype
    if narrows and is_weak(x):
        differs = source.cast(target).cast(source.dtype) != source
        source = checked(source, differs, f"a size does not fit {target}")
    cast: Output[Any] = source.cast(target)
    return cast


def plain(size: Any) -> Any:
    """An index, a size or a list of them, as the strict functions take it."""
    if isinstance(size, list | tuple):
        return [plain(item) for item in size]
    if isinstance(size, Storage | np.ndarray | np.generic) and size.dtype.kind in "iu":
        value = value_of(size)
        return converted(size, np.int64) if isinstance(value, Output) else value.tolist()
    return size


def plain_key(key: Any) -> tuple[Any, ...]:
    """What stood between brackets, as an `Output` takes it."""

    def item(part: Any) -> Any:
        if isinstance(part, slice):
            return slice(plain(part.start), plain(part.stop), plain(part.step))
        if part is None or part is ... or type(part) is int:
            return part
        is_empty = isinstance(part, list | tuple) and not part
        return converted(part, np.int64) if is_empty else output_of(value_of(part))

    return tuple(map(item, key if isinstance(key, tuple) else [key]))
