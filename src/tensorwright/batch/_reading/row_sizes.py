"""Cutting columns into chunks by the bytes that their rows really take.

A file's own sizes say little: a dictionary stores a text once, however many rows repeat it.
"""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tensorwright._tables.arrow_types import is_binary, is_list, is_text
from tensorwright._tensor.incoming import Array
from tensorwright.batch._reading.reader import CHUNK_BYTES

_WORST_CASE_BYTES = 4 * CHUNK_BYTES
"""What one read may take if every text in it is as long as the longest."""
_VALUE_BYTES = 4
_LONGEST_DELTA = 1 << 20


def parquet_rows(file: pa.NativeFile, parquet: Any, group: int, names: list[str], most: int) -> int:
    """How many rows of a row group can be decoded at a time."""
    layout, tops = parquet.metadata.row_group(group), set(names)
    usual = worst = 0.0
    for column in map(layout.column, range(layout.num_columns)):
        path, stored = column.path_in_schema, column.total_uncompressed_size
        if path in tops or path.partition(".")[0] in tops:
            usual += max(stored, _VALUE_BYTES * column.num_values) / layout.num_rows
            is_bytes, longest = column.physical_type.endswith("BYTE_ARRAY"), 0
            if is_bytes and "DELTA_BYTE_ARRAY" in column.encodings:
                longest = min(stored, _LONGEST_DELTA)
            elif is_bytes and column.has_dictionary_page and stored * most > CHUNK_BYTES:
                longest = _longest_in_dictionary(file, parquet, group, path)
            worst += longest * column.num_values / layout.num_rows
    return max(1, int(min(most, CHUNK_BYTES / max(usual, 1), _WORST_CASE_BYTES / max(worst, 1))))


def _longest_in_dictionary(file: pa.NativeFile, parquet: Any, group: int, path: str) -> int:
    """The dictionary comes whole with the first row that has a value."""
    options = {"metadata": parquet.metadata, "buffer_size": CHUNK_BYTES // 8, "pre_buffer": False}
    encoded = pq.ParquetFile(file, read_dictionary=[path], **options)
    for batch in encoded.iter_batches(64, [group], [path], use_threads=False):
        cells = batch.column(0)
        while is_list(cells.type) or pa.types.is_struct(cells.type):
            cells = cells.flatten() if is_list(cells.type) else cells.flatten()[0]
        if len(values := getattr(cells, "dictionary", cells)):
            return int(np.max(_cell_bytes(values)))
    return 0


def _cell_bytes(cells: pa.Array) -> Array | float:
    """The decoded size of each cell, or of all if they have one."""
    kind = cells.type
    if isinstance(cells, pa.ExtensionArray):
        return _cell_bytes(cells.storage)
    if pa.types.is_dictionary(kind):
        each = np.append(np.broadcast_to(_cell_bytes(cells.dictionary), len(cells.dictionary)), 0)
        sizes: Array = each[cells.indices.cast(pa.int64()).fill_null(-1).to_numpy()]
        return sizes
    if is_text(kind) or is_binary(kind):
        plain = cells.cast(pa.large_binary()) if "view" in str(kind) else cells
        sizes = pc.binary_length(plain).fill_null(0).to_numpy()
        return sizes + _VALUE_BYTES
    if pa.types.is_struct(kind):
        return sum(map(_cell_bytes, cells.flatten()))
    if not is_list(kind):
        return float(kind.bit_width / 8 if pa.types.is_primitive(kind) else 4 * _VALUE_BYTES)
    items = _cell_bytes(cells.flatten())
    if pa.types.is_fixed_size_list(kind) and not isinstance(items, np.ndarray):
        return float(kind.list_size * items)
    counts = cells.value_lengths().fill_null(0).to_numpy()
    if not isinstance(items, np.ndarray):
        sizes = counts * float(items)
    else:
        sizes = np.diff(np.append(0, items.cumsum())[np.append(0, counts.cumsum())])
    return sizes


def regroup(batches: Iterable[pa.RecordBatch], skip: int, rows: int) -> Iterator[pa.RecordBatch]:
    """The rows after the first `skip`, in chunks that do not depend on how the file groups them."""
    held: list[pa.RecordBatch] = []
    count, size = 0, 0.0
    for batch in batches:
        batch, skip = batch.slice(min(skip, len(batch))), max(skip - len(batch), 0)
        each = np.broadcast_to(sum(map(_cell_bytes, batch.columns)), len(batch))
        totals, start = np.append(0, each.cumsum()), 0
        while start < len(batch):
            fitting = int(np.searchsorted(totals, totals[start] + CHUNK_BYTES - size, "right")) - 1
            stop = min(max(fitting, start + (not held)), start + rows - count)
            held.append(batch.slice(start, stop - start))
            count, size, start = count + stop - start, size + totals[stop] - totals[start], stop
            if start < len(batch) or count == rows or size >= CHUNK_BYTES:
                yield _joined(held)
                held, count, size = [], 0, 0.0
    if held:
        yield _joined(held)


def _joined(batches: list[pa.RecordBatch]) -> pa.RecordBatch:
    filled = [batch for batch in batches if len(batch)]
    return filled[0] if len(filled) == 1 else pa.concat_batches(filled)
