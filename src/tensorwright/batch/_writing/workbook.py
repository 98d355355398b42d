"""Excel workbooks. Like Parquet, one is written by way of a journal."""

import math
import shutil
import traceback
from collections.abc import Callable
from contextlib import suppress
from datetime import date, datetime
from pathlib import Path
from typing import Any

import pyarrow as pa

from tensorwright._base.errors import InputError
from tensorwright._base.extras import require
from tensorwright._tables.spelling import to_json, to_text
from tensorwright._tables.spreading import spread, spread_names
from tensorwright.batch._storage import Location
from tensorwright.batch._writing.parquet import JournalEncoder

_MOST_ROWS, _MOST_COLUMNS, _MOST_CHARACTERS = 2**20, 2**14, 2**15 - 1
_MOST_EXACT = 10**15  # Excel keeps 15 digits of a number.
_OTHER_FORMAT = "Write Parquet or CSV instead."


class WorkbookEncoder(JournalEncoder):
    suffix = ".xlsx"

    def open_file(self, path: Any, place: Location) -> "WorkbookFile":
        beside = Path(place.path).with_name(f".{place.name}.tmp")
        scratch = place.in_cache().with_suffix(".tmp") if place.remote else beside
        return WorkbookFile(path, self.schema, scratch)


class WorkbookFile:
    """One sheet, written a row at a time. Text is stored as text, so no cell becomes a formula.

    XlsxWriter's temporary files go in `scratch`, where the next attempt finds and removes them.
    """

    def __init__(self, path: Any, schema: pa.Schema, scratch: Path) -> None:
        self._names = spread_names(schema)
        if len(self._names) > _MOST_COLUMNS:
            raise InputError(f"A sheet holds {_MOST_COLUMNS:,} columns at most. {_OTHER_FORMAT}")
        self._scratch = scratch
        shutil.rmtree(scratch, ignore_errors=True)
        scratch.mkdir(0o700, parents=True)
        options = {"constant_memory": True, "use_zip64": True, "tmpdir": str(scratch)}
        self._book = require("xlsxwriter", "excel").Workbook(path, options)
        # The archive's own fixed date, so that the same rows give the same bytes.
        self._book.set_properties({"created": datetime(1980, 1, 1)})
        self._sheet, self._row = self._book.add_worksheet("Scores"), 0
        self._dates = [
            self._book.add_format({"num_format": f"yyyy-mm-dd{x}"}) for x in ("", " hh:mm:ss")
        ]
        self._sheet.freeze_panes(1, 0)
        self._write_row(self._names)

    def write_table(self, table: pa.Table) -> None:
        if self._row + len(table) > _MOST_ROWS:
            raise InputError(f"A sheet holds {_MOST_ROWS - 1:,} rows at most. {_OTHER_FORMAT}")
        for row in zip(*map(_values, spread(table)), strict=True):
            self._write_row(row)

    def close(self) -> None:
        if self._book.fileclosed:
            return
        try:
            self._book.close()
        except require("xlsxwriter.exceptions", "excel").FileCreateError as error:
            # It leaves its archive open, which would print this failure again when it is freed.
            for frame, _ in traceback.walk_tb(error.args[0].__traceback__):
                if archive := frame.f_locals.get("xlsx_file"):
                    with suppress(OSError):
                        archive.close()
            raise error.args[0] from None
        finally:
            self._book.fileclosed = True
            with suppress(OSError):
                self._sheet.row_data_fh.close()
            shutil.rmtree(self._scratch, ignore_errors=True)

    def _write_row(self, values: Any) -> None:
        for column, value in enumerate(values):
            if value is not None:
                write, *arguments = self._cell(column, value)
                write(self._row, column, *arguments)
        self._row += 1

    def _cell(self, column: int, value: Any) -> tuple[Callable[..., object], *tuple[Any, ...]]:
        sheet = self._sheet
        if isinstance(value, bool):
            return sheet.write_boolean, value
        if isinstance(value, float) and math.isfinite(value):
            return sheet.write_number, value
        if isinstance(value, int) and abs(value) < _MOST_EXACT:
            return sheet.write_number, value
        if isinstance(value, date) and value.year > 1900:
            has_time = any(value.timetuple()[3:6])
            return sheet.write_datetime, value, self._dates[has_time]
        if len(text := str(value)) > _MOST_CHARACTERS:
            raise InputError(
                f"Column {self._names[column]!r} has {len(text):,} characters in row {self._row}, "
                f"and a cell holds {_MOST_CHARACTERS:,} at most. {_OTHER_FORMAT}"
            )
        return sheet.write_string, text


def _values(cells: pa.Array) -> Any:
    kind = cells.type
    if kind == pa.float32():  # By way of its shortest spelling, so that 0.1 stays 0.1.
        return cells.cast(pa.string()).cast(pa.float64()).to_pylist()
    is_local_time = pa.types.is_timestamp(kind) and kind.tz is None and kind.unit != "ns"
    is_number = pa.types.is_integer(kind) or kind in (pa.float64(), pa.bool_())
    if is_number or is_local_time or pa.types.is_date(kind):
        return cells.to_pylist()
    is_nested = pa.types.is_nested(getattr(kind, "storage_type", kind))
    return (to_json(cells) if is_nested else to_text(cells)).to_pylist()
