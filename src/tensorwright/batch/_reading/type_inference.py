"""The type of a kept column, in a format that declares none."""

from collections.abc import Iterable
from datetime import date, datetime, time
from typing import Any

import pyarrow as pa

SCALARS = {str: pa.string(), bool: pa.bool_(), int: pa.int64(), float: pa.float64()}


class TypeInference:
    """What kinds of value a column has had, and how large."""

    def __init__(self) -> None:
        self._classes: set[type] = set()
        self._low: float = 0
        self._high: float = 0

    def add(self, values: list[Any]) -> None:
        self._classes |= set(map(_class_of, values)) - {type(None)}
        if self._classes <= {int, float}:
            numbers = [*filter(None, values)]
            self._low, self._high = min([self._low, *numbers]), max([self._high, *numbers])


def _class_of(value: object) -> type:
    """A workbook stores a date as its midnight."""
    return date if type(value) is datetime and value.time() == time() else type(value)


def typed(values: list[Any], kind: pa.DataType) -> pa.Array:
    """The values as a column of their common type."""
    if pa.types.is_timestamp(kind):
        values = [datetime.combine(x, time()) if type(x) is date else x for x in values]
    return pa.array(values, kind)


def common_type(seen: Iterable[TypeInference], otherwise: pa.DataType) -> pa.DataType:
    """A type that holds every value exactly, or `otherwise` if there is none."""
    parts = list(seen)
    classes = set[type]().union(*(part._classes for part in parts))
    low, high = min(part._low for part in parts), max(part._high for part in parts)
    if classes <= {str} or classes == {bool}:
        return SCALARS[next(iter(classes), str)]
    if classes <= {date, datetime}:
        return pa.timestamp("ms") if datetime in classes else pa.date32()
    if classes == {int} and low >= -(2**63) and high < 2**63:
        return pa.int64()
    if classes == {int} and low >= 0 and high < 2**64:
        return pa.uint64()
    return pa.float64() if classes <= {int, float} and max(-low, high) < 2**53 else otherwise
