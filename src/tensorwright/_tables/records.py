"""Records as chunks. Each is bound by its own keys, so it is judged alike alone and in a list."""

import base64
import binascii
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from decimal import Decimal
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa

from tensorwright._base.errors import DecodeError, Error, InputError, with_context
from tensorwright._tables.cells import CellErrors
from tensorwright._tables.chunk import BadRow, Cells, Chunk
from tensorwright._tables.columns import Columns, Header
from tensorwright._tables.lists import MOST_DEPTH, conversations, depth_of, text_lists

Record: TypeAlias = Mapping[Any, Any]

_DATA_URL = re.compile(r"^data:[^,]{0,100};base64,")
_NUMBERS = frozenset([float, int, bool, type(None)])
_SCALARS = _NUMBERS | {str, bytes, dict}
_MOST_EXTRA_COLUMNS = 10_000
"""In all groups but the first. Converting a column has a fixed cost, however few rows it has."""


class RecordGroup(NamedTuple):
    """Records that feed the inputs in the same way. The chunk's numbers are their positions."""

    chunk: Chunk
    columns: Columns


def record_groups(
    records: Sequence[Record], bind: Callable[[Header], Columns], pictures: Collection[str] = ()
) -> list[RecordGroup]:
    """A record that lacks a key is an error. The inputs in `pictures` take bytes, or base64."""
    bindings: dict[tuple[Any, ...], tuple[Columns, int, list[Any]]] = {}
    kinds: dict[str, int] = {}
    groups: dict[object, tuple[Columns, dict[int, list[Any]]]] = {}
    for position, record in enumerate(records):
        if (keys := tuple(record)) not in bindings:
            try:
                header = Header(map(str, keys), is_ordered=False)
                columns = bind(header)
                found = header.positions(columns)
            except Error as error:
                raise with_context(f"Record {position}", error) from None
            kind = kinds.setdefault(repr(columns.inputs), len(kinds))
            bindings[keys] = columns, kind, [keys[found[name]] for name in columns.dtypes]
        columns, kind, own_keys = bindings[keys]
        values, depths = [record[key] for key in own_keys], tuple[object, ...]()
        if not _SCALARS.issuperset(map(type, values)):
            values = [*map(_plain, values)]
            depths = tuple((at, x) for at, x in enumerate(map(depth_of, values)) if x)
        if (kind, depths) not in groups:
            _check_variety(len(groups) * len(values))
            groups[kind, depths] = columns, {}
        groups[kind, depths][1][position] = values
    return [RecordGroup(_chunk(rows, x, pictures), x) for x, rows in groups.values()]


def _check_variety(columns: int) -> None:
    if columns > _MOST_EXTRA_COLUMNS:
        raise InputError(
            "The records differ too much in their keys or in the nesting of their lists. "
            "Send fewer at a time."
        )


def _plain(value: Any, depth: int = 0) -> Any:
    """A value of NumPy's or pandas's, as JSON would hold it."""
    if isinstance(value, np.ndarray | np.generic):
        is_time = value.dtype.kind in "mM"  # In nanoseconds, it would become a plain number.
        return (value.astype(f"{value.dtype.kind}8[us]") if is_time else value).tolist()
    if isinstance(value, list | tuple) and depth < MOST_DEPTH:
        is_plain = _SCALARS.issuperset(map(type, value))
        return [*value] if is_plain else [_plain(element, depth + 1) for element in value]
    if isinstance(value, Decimal):
        return str(value)
    return None if type(value).__name__ == "NAType" else value


def _chunk(rows: Mapping[int, list[Any]], columns: Columns, pictures: Collection[str]) -> Chunk:
    binary = {column for name in pictures for column in columns.inputs.get(name, ())}
    positions, inputs, bad = [*rows], {}, []
    for name, values in zip(columns.dtypes, zip(*rows.values(), strict=True), strict=True):
        inputs[name], errors = _files(values) if name in binary else _cells(values, name, columns)
        bad += [BadRow(positions[at], name, error) for at, error in errors.items()]
    return Chunk(np.array(positions), inputs, {}, bad)


def _cells(values: Sequence[Any], name: str, columns: Columns) -> tuple[Cells, CellErrors]:
    feeds_floats = all(dtype._kind == "float" for dtype in columns.dtypes[name])
    if feeds_floats and _NUMBERS.issuperset(map(type, values)):
        try:
            return np.array(values, np.float64), {}
        except OverflowError:
            pass
    read = conversations if columns.holds_messages(name) else text_lists
    # pandas gives NaN for a missing string too.
    return read([None if isinstance(x, float) and x != x else x for x in values])


def _files(values: Sequence[Any]) -> tuple[Cells, CellErrors]:
    contents, faults = [], CellErrors()
    for position, value in enumerate(values):
        try:
            contents.append(_bytes(value))
        except (binascii.Error, ValueError, TypeError):
            contents.append(b"")
            faults[position] = DecodeError(
                f"Expected a file's content, as bytes or in base64; got {value!r:.60}."
            )
    return pa.array(contents, pa.large_binary()), faults


def _bytes(value: Any) -> bytes:
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    text: Any = value.get("b64") if isinstance(value, dict) else value
    return base64.b64decode("".join(_DATA_URL.sub("", text).split()), validate=True)
