"""CSV, with small tensors spread over columns, and text that no spreadsheet will run."""

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from tensorwright._tables.spelling import TEXT, to_json, to_text
from tensorwright._tables.spreading import spread, spread_names
from tensorwright.batch._writing.encoder import Encoded, Encoder

_FORMULA = r"^([\t\r\n]|[\s\p{Z}]*[=+\-@\x{ff1d}\x{ff0b}\x{ff0d}\x{ff20}])"
_NUMBER = r"^\s*[+-]?\d*[.,]?\d[\d.,]*([eE][+-]?\d+)?\s*$"


class CsvEncoder(Encoder):
    def __init__(self, schema: pa.Schema, delimiter: str, *, raw_text: bool) -> None:
        super().__init__(schema)
        self._delimiter, self._raw_text = delimiter, raw_text
        self._names = spread_names(schema)

    def head(self) -> bytes:
        return bytes(self._lines([self._guarded(pa.array([name], TEXT)) for name in self._names]))

    def encode(self, table: pa.Table) -> Encoded:
        return self._lines([*map(self._cells, spread(table))])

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
