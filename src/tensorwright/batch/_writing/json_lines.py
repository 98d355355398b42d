"""JSON Lines, spelt a column at a time."""

import base64
from collections.abc import Sequence

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc

from tensorwright._base.errors import DTypeError
from tensorwright.batch._arrow_types import is_binary, is_list
from tensorwright.batch._text import TEXT, content, join
from tensorwright.batch._writing.encoder import Encoded, Encoder

# As everywhere in this library, JSON's missing numbers are strings.
_SPECIAL_NUMBERS = {"nan": '"NaN"', "-nan": '"NaN"', "inf": '"Infinity"', "-inf": '"-Infinity"'}


class JsonLinesEncoder(Encoder):
    def encode(self, table: pa.Table) -> Encoded:
        columns = [column.combine_chunks() for column in table.columns]
        return Encoded(content(_objects(table.column_names, columns, "}\n")))


def to_json(cells: pa.Array) -> pa.Array:
    """Each cell as JSON text. A null stays null."""
    kind = cells.type
    if pa.types.is_dictionary(kind):
        return to_json(cells.dictionary_decode())
    if isinstance(kind, pa.JsonType):
        return cells.storage.cast(TEXT)
    if isinstance(kind, pa.FixedShapeTensorType):
        return to_json(cells.storage)
    if pa.types.is_map(kind):
        return to_json(cells.cast(pa.list_(pa.struct([kind.key_field, kind.item_field]))))
    if is_list(kind):
        offsets = np.append(0, np.cumsum(cells.value_lengths().fill_null(0), dtype=np.int64))
        items = to_json(cells.flatten()).fill_null("null")
        lists = pa.LargeListArray.from_arrays(offsets, items, mask=cells.is_null())
        return join("[", pc.binary_join(lists, pa.scalar(",", TEXT)), "]")
    if pa.types.is_struct(kind):
        objects = _objects([field.name for field in kind], cells.flatten(), "}")
        return pc.if_else(cells.is_valid(), objects, None)
    if pa.types.is_floating(kind):
        return _floats(cells)
    bare = pa.types.is_integer, pa.types.is_boolean, pa.types.is_decimal, pa.types.is_null
    return cells.cast(TEXT) if any(test(kind) for test in bare) else _quoted(to_text(cells))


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


def _objects(names: Sequence[str], columns: Sequence[pa.Array], end: str) -> pa.Array:
    parts: list[pa.Array | str] = []
    for name, column in zip(names, columns, strict=True):
        key = f"{',' if parts else ''}{orjson.dumps(name).decode()}:"
        parts += [key, to_json(column).fill_null("null")]
    return join("{", *parts, end)


def _floats(cells: pa.Array) -> pa.Array:
    cells = cells.cast(pa.float32()) if cells.type == pa.float16() else cells
    text = cells.cast(TEXT)
    # Without its point, a whole float would be read back as an integer.
    if pc.any(pc.equal(pc.floor(cells), cells)).as_py():
        whole = pc.ascii_is_decimal(pc.ascii_ltrim(text, "-"))
        text = pc.if_else(whole, join(text, ".0"), text)
    if pc.any(pc.invert(pc.is_finite(cells))).as_py():
        for spelt, standard in _SPECIAL_NUMBERS.items():
            text = pc.if_else(pc.equal(text, spelt), standard, text)
    return text


def _quoted(text: pa.Array) -> pa.Array:
    text = pc.replace_substring(pc.replace_substring(text, "\\", "\\\\"), '"', '\\"')
    data = np.frombuffer(content(text), np.uint8)
    for control in np.unique(data[data < 0x20]).tolist():
        text = pc.replace_substring(text, chr(control), orjson.dumps(chr(control))[1:-1])
    return join('"', text, '"')
