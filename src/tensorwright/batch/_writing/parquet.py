"""One Parquet file from row groups that were written apart.

Arrow writes each table as a whole file, and cannot append to one. Row groups hold no offsets, so
they are moved as they are, and only the footer that lists them is rewritten.
"""

from collections.abc import Iterable

import pyarrow as pa
import pyarrow.parquet as pq

from tensorwright.batch._writing import thrift
from tensorwright.batch._writing.encoder import Encoded, Encoder

_MAGIC = b"PAR1"
# Field numbers in parquet.thrift.
_FILE_ROWS, _FILE_ROW_GROUPS = 3, 4
_GROUP_COLUMNS, _GROUP_OFFSETS, _GROUP_ORDINAL = 1, (5,), 7
_COLUMN_OFFSETS, _COLUMN_METADATA = (2,), 3
_METADATA_OFFSETS = (9, 10, 11)


class ParquetEncoder(Encoder):
    def __init__(self, schema: pa.Schema) -> None:
        super().__init__(schema)
        # Scores and ids seldom repeat, and trying a dictionary on them triples the time to write.
        self._repetitive = [field.name for field in schema if field.type == pa.string()]

    def head(self) -> bytes:
        return _MAGIC

    def encode(self, table: pa.Table) -> Encoded:
        sink = pa.BufferOutputStream()
        pq.write_table(table, sink, use_dictionary=self._repetitive, write_page_checksum=True)
        file = sink.getvalue()
        footer_end = file.size - 4 - len(_MAGIC)
        footer_start = footer_end - int.from_bytes(file[footer_end : footer_end + 4], "little")
        return Encoded(file[len(_MAGIC) : footer_start], file[footer_start:footer_end].to_pybytes())

    def tail(self, notes: Iterable[tuple[int, bytes]]) -> bytes:
        footer = thrift.decode(self.encode(self._schema.empty_table()).note)
        rows, groups = 0, []
        for offset, note in notes:
            part = thrift.decode(note)
            rows += part[_FILE_ROWS].content
            for group in part[_FILE_ROW_GROUPS].content.content:
                groups.append(_moved(group, offset - len(_MAGIC)))
        footer[_FILE_ROWS].content = rows
        footer[_FILE_ROW_GROUPS].content.content = groups
        encoded = thrift.encode(footer)
        return encoded + len(encoded).to_bytes(4, "little") + _MAGIC


def _moved(group: thrift.Struct, distance: int) -> bytes:
    def shift(struct: thrift.Struct, numbers: tuple[int, ...]) -> None:
        for number in numbers:
            if number in struct and struct[number].content:  # Zero stands for no offset.
                struct[number].content += distance

    shift(group, _GROUP_OFFSETS)
    group.pop(_GROUP_ORDINAL, None)
    for column in group[_GROUP_COLUMNS].content.content:
        shift(column, _COLUMN_OFFSETS)
        shift(column[_COLUMN_METADATA].content, _METADATA_OFFSETS)
    return thrift.encode(group)
