"""Parsed JSON records as a chunk."""

import base64
import binascii
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from tensorwright._base.errors import DecodeError
from tensorwright._tables.chunk import BadRow, Chunk
from tensorwright._tables.columns import Columns, Header, natural_order, normalize_name
from tensorwright._tables.lists import text_lists

_DATA_URL = re.compile(r"^data:[^,]{0,100};base64,")


def header_of(records: Sequence[Mapping[str, Any]]) -> Header:
    """Every key once, however it is spelt. An object has no order, so they take the natural one."""
    spellings = {normalize_name(key): key for key in {key for row in records for key in row}}
    return Header(sorted({*records[0]} | _others(spellings, records[0]), key=natural_order))


def _others(spellings: Mapping[str, str], first: Mapping[str, Any]) -> set[str]:
    return {spellings[name] for name in spellings.keys() - map(normalize_name, first)}


def value_of(record: Mapping[str, Any], key: str, taken: Collection[str]) -> Any:
    """A record's value for `key`, or for another spelling of it that is not itself `taken`."""
    if key in record:
        return record[key]
    others = (other for other in record if other not in taken)
    return next((record[x] for x in others if normalize_name(x) == normalize_name(key)), None)


def chunk_of(
    records: Sequence[Mapping[str, Any]],
    header: Header,
    columns: Columns,
    pictures: Collection[str],
) -> Chunk:
    """The columns that feed inputs. Those of the inputs in `pictures` hold bytes, or base64."""
    keys = {name: header.names[header.position(name)] for name in columns.dtypes}
    binary = {column for name in pictures for column in columns.inputs.get(name, ())}
    inputs, bad = {}, []
    for name, key in keys.items():
        values = [value_of(record, key, keys.values()) for record in records]
        if name in binary:
            inputs[name] = pa.array([_bytes(name, value) for value in values], pa.large_binary())
            continue
        # pandas gives NaN for a missing string too.
        inputs[name], errors = text_lists([value if value == value else None for value in values])
        bad += [BadRow(row, name, error) for row, error in errors.items()]
    return Chunk(np.arange(len(records)), inputs, {}, bad)


def _bytes(name: str, value: Any) -> bytes:
    if isinstance(value, bytes):
        return value
    text: Any = value.get("b64") if isinstance(value, dict) else value
    try:
        return base64.b64decode("".join(_DATA_URL.sub("", text).split()), validate=True)
    except (binascii.Error, ValueError, TypeError):
        raise DecodeError(
            f"Expected {name!r} to be a picture in base64; got {value!r:.60}."
        ) from None
