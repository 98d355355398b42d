"""CSV, with small tensors spread over columns, and text that no spreadsheet will run."""

import json
from collections import Counter
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from tensorwright._base.errors import InputError
from tensorwright._tables.results import LABELS
from tensorwright._tables.spelling import TEXT, to_json, to_text
from tensorwright.batch._writing.encoder import Encoded, Encoder

MOST_SPREAD_COLUMNS = 4096
_FORMULA = r"^([\t\r\n]|[\s\p{Z}]*[=+\-@\x{ff1d}\x{ff0b}\x{ff0d}\x{ff20}])"
_NUMBER = r"^\s*[+-]?\d*[.,]?\d[\d.,]*([eE][+-]?\d+)?\s*$"


class CsvEncoder(Encoder):
    def __init__(self, schema: pa.Schema, delimiter: str, *, raw_text: bool) -> None:
        super().__init__(schema)
        self._delimiter, self._raw_text = delimiter, raw_text
        self._names = [name for field in schema for name in _spread_names(field)]
        name, count = Counter(self._names).most_common(1)[0]
        if count > 1:
            raise InputError(
                f"Two columns of the CSV file would be called {name!r}. "
                "Keep a column under another name, as NEW=COLUMN, or write another format."
            )

    def head(self) -> bytes:
        return bytes(self._lines([self._guarded(pa.array([name], TEXT)) for name in self._names]))

    def encode(self, table: pa.Table) -> Encoded:
        columns = [
            self._cells(part)
            for field, column in zip(self.schema, table.columns, strict=True)
            for part in _spread(column.combine_chunks(), _spread_shape(field))
        ]
        return self._lines(columns)

    def _lines(self, columns: list[pa.Array]) -> pa.Buffer:
        sink = pa.BufferOutputStream()
        options = arrow_csv.WriteOptions(include_header=False, delimiter=self._delimiter)
        arrow_csv.write_csv(pa.table(columns, self._names), sink, options)
        return sink.getvalue()

    def _cells(self, column: pa.Array) -> pa.Array:
        kind = column.type
        if pa.types.is_integer(kind) or kind in (pa.float32(), pa.float64(), pa.bool_()):
            return column
        nested = pa.types.is_nested(getattr(kind, "storage_type", kind))
        return self._guarded(to_json(column) if nested else to_text(column))

    def _guarded(self, text: pa.Array) -> pa.Array:
        """Put an apostrophe before text that would be a formula. A signed number is not one."""
        if self._raw_text or not pc.any(risky := pc.match_substring_regex(text, _FORMULA)).as_py():
            return text
        risky = pc.and_not(risky, pc.match_substring_regex(text, _NUMBER))
        return pc.if_else(risky, pc.utf8_replace_slice(text, 0, 0, "'"), text)


def _spread_shape(field: pa.Field) -> tuple[int, ...]:
    """The shape of the columns that a field spreads into, which is `()` for a single one."""
    shape, kind = [], field.type
    while pa.types.is_fixed_size_list(kind):
        shape.append(kind.list_size)
        kind = kind.value_type
    small = 0 < np.prod(shape, dtype=float) <= MOST_SPREAD_COLUMNS
    return tuple(shape) if small and not pa.types.is_nested(kind) else ()


def _spread_names(field: pa.Field) -> Iterator[str]:
    shape = _spread_shape(field)
    labels = json.loads((field.metadata or {}).get(LABELS, "[]"))
    for index in np.ndindex(shape):
        labelled = shape[-1:] == (len(labels),)
        parts = (*index[:-1], labels[index[-1]]) if labelled else index
        yield "_".join(map(str, (field.name, *parts)))


def _spread(column: pa.Array, shape: tuple[int, ...]) -> Iterator[pa.Array]:
    if not shape:
        yield column
        return
    for index in range(shape[0]):
        yield from _spread(pc.list_element(column, index), shape[1:])
