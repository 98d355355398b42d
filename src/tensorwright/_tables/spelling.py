"""The JSON and text forms of cells."""

import base64
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import orjson
import pyarrow as pa

from tensorwright._base.errors import DTypeError
from tensorwright._tables.arrow_types import is_binary, is_list

TEXT = pa.large_string()
# As everywhere in this library, the numbers that JSON lacks are strings.
_SPECIAL_NUMBERS = {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}


def json_records(table: pa.Table) -> list[bytes]:
    """Each row as a JSON object."""
    rows = _objects(table.column_names, [column.combine_chunks() for column in table.columns])
    return [orjson.dumps(row, option=orjson.OPT_SERIALIZE_NUMPY) for row in rows]


def to_json(cells: pa.Array) -> pa.Array:
    """Each cell as JSON text. A null stays null."""
    texts = [orjson.dumps(value, option=orjson.OPT_SERIALIZE_NUMPY) for value in _values(cells)]
    return pa.array(texts, TEXT, mask=cells.is_null())


def to_text(cells: pa.Array) -> pa.Array:
    """Cells that hold no list or struct, as text: times as Arrow spells them, bytes in base64."""
    if isinstance(cells.type, pa.UuidType):
        return pa.array([cell and str(cell) for cell in cells.to_pylist()], TEXT)
    if isinstance(cells, pa.ExtensionArray):
        return to_text(cells.storage)
    if is_binary(cells.type):
        return pa.array([cell and base64.b64encode(cell) for cell in cells.to_pylist()], TEXT)
    try:
        return cells.cast(TEXT)
    except pa.ArrowException:
        raise DTypeError(f"A column of {cells.type} has no text form. Write Parquet.") from None


def _values(cells: pa.Array) -> Any:
    """A sequence of what orjson should write for each cell."""
    kind = cells.type
    if pa.types.is_dictionary(kind):
        return _values(cells.dictionary_decode())
    if isinstance(kind, pa.FixedShapeTensorType):
        return _values(cells.storage)
    if pa.types.is_map(kind):
        return _values(cells.cast(pa.list_(pa.struct([kind.key_field, kind.item_field]))))
    if cells.null_count:
        present = iter(_values(cells.drop_null()))
        return [next(present) if valid else None for valid in cells.is_valid().to_pylist()]
    if is_list(kind):
        items = _values(cells.flatten())
        ends = itertools.accumulate(cells.value_lengths().to_pylist(), initial=0)
        return [items[start:end] for start, end in itertools.pairwise(ends)]
    if pa.types.is_struct(kind):
        return _objects([field.name for field in kind], cells.flatten()) or [{}] * len(cells)
    if pa.types.is_floating(kind):
        return _floats(cells)
    if pa.types.is_integer(kind) or pa.types.is_boolean(kind):
        return cells.to_pylist()
    texts = to_text(cells).to_pylist()
    is_json = isinstance(kind, pa.JsonType) or pa.types.is_decimal(kind)
    return [*map(orjson.Fragment, texts)] if is_json else texts


def _objects(names: Sequence[str], columns: Sequence[pa.Array]) -> list[dict[str, Any]]:
    return [dict(zip(names, row, strict=True)) for row in zip(*map(_values, columns), strict=True)]


def _floats(cells: pa.Array) -> Any:
    """NumPy's floats, since Python's would turn a float32 0.1 into 0.10000000149011612."""
    numbers = cells.to_numpy()
    finite = np.isfinite(numbers)
    if finite.all():
        return numbers
    values = list(numbers)
    for position in np.flatnonzero(~finite):
        values[position] = _SPECIAL_NUMBERS[str(values[position])]
    return values
