"""A workbook's sheets, as rows of the values that a person sees."""

from __future__ import annotations

import io
import itertools
import zipfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, ClassVar, TypeAlias
from weakref import WeakValueDictionary

from tensorwright._base.errors import DecodeError, Error, with_context
from tensorwright._base.extras import require
from tensorwright._base.forks import ForkSafeLock
from tensorwright.batch._reading.workbook.ods import survey_ods
from tensorwright.batch._reading.workbook.package import Package
from tensorwright.batch._reading.workbook.survey import (
    MOST_CELLS,
    Digits,
    ErrorCell,
    Range,
    Survey,
    check_bytes,
)
from tensorwright.batch._reading.workbook.xls import survey_xls
from tensorwright.batch._reading.workbook.xlsb import XlsbSurveyor
from tensorwright.batch._reading.workbook.xlsx import XlsxSurveyor
from tensorwright.batch._storage import Location

Row: TypeAlias = list[Any]
"""Text, numbers, Booleans, dates and times. An empty cell is the empty text."""

_COMPOUND_FILE, _ARCHIVE = b"\xd0\xcf\x11\xe0", b"PK"


class Workbook:
    """A file, which is loaded when it is needed.

    A job passes over a sheet several times, and may have many files. So the readers of one file
    share one of these, and only the one that was used last stays loaded.
    """

    _all: ClassVar[WeakValueDictionary[Location, Workbook]] = WeakValueDictionary()
    _lock = ForkSafeLock()

    def __init__(self, file: Location) -> None:
        self._file = file
        self._contents: _Contents | None = None

    @classmethod
    def of(cls, file: Location) -> Workbook:
        with cls._lock:
            return cls._all.setdefault(file, cls(file))

    def __reduce__(self) -> tuple[object, ...]:
        return Workbook.of, (self._file,)

    def visibility(self) -> dict[str, bool]:
        """Each sheet's title, and whether it is shown."""
        with self._lock, _damage():
            return self._loaded().visibility

    def sheet(self, title: str) -> Sheet:
        with self._lock, _damage():
            return self._loaded().sheet(title)

    def _loaded(self) -> _Contents:
        if self._contents is None:
            for other in self._all.values():
                other._contents = None
            self._contents = _Contents(self._file)
        return self._contents


class _Contents:
    def __init__(self, file: Location) -> None:
        calamine = require("python_calamine", "excel")
        check_bytes(file.size, "It")
        data = file.read_bytes()
        self._survey = _surveyor(data)
        self._book = calamine.CalamineWorkbook.from_filelike(io.BytesIO(data))
        self.visibility = {
            sheet.name: sheet.visible == calamine.SheetVisibleEnum.Visible
            for sheet in self._book.sheets_metadata
            if sheet.typ == calamine.SheetTypeEnum.WorkSheet
        }
        self._sheets: dict[str, Sheet] = {}

    def sheet(self, title: str) -> Sheet:
        if title not in self._sheets:
            try:
                survey = self._survey(self._book.sheet_names.index(title))
            except DecodeError as error:
                raise with_context(f"Sheet {title!r}", error) from None
            if survey.cells + sum(sheet.cells for sheet in self._sheets.values()) > MOST_CELLS:
                self._sheets.clear()
            values = self._book.get_sheet_by_name(title, load_merged_cells=not survey.finds_merged)
            self._sheets[title] = Sheet(values, survey)
        return self._sheets[title]


class Sheet:
    """calamine's values with the survey's corrections. Rows count from 1, as people see them."""

    def __init__(self, values: Any, survey: Survey) -> None:
        self._values, self._corrections = values, survey.corrections
        if values.start:
            survey.include(Range(*values.start, *values.end))
        self._extent = extent = survey.extent or Range(0, 0, -1, -1)
        self.last_row, self.cells = extent.bottom + 1, extent.cells
        corrections = (cell for row in self._corrections.values() for cell in row.values())
        self.has_errors = any(isinstance(cell, ErrorCell) for cell in corrections)
        merged = survey.merged
        if not survey.finds_merged:
            merged = [Range(*a, *b) for a, b in values.merged_cell_ranges or ()]
        self.merged = [
            Range(top + 1, left - extent.left, bottom, min(right, extent.right) - extent.left)
            for top, left, end, right in merged
            if extent.left <= left <= extent.right and (bottom := min(end + 1, self.last_row)) > top
        ]
        """By the rows' numbers, and the cells' positions in them."""
        if sum(area.cells for area in self.merged) > MOST_CELLS:
            raise ValueError("its merged cells overlap")

    def rows(self, header: int | None = None) -> Iterator[Row]:
        """Every row, from the first. A merged cell below the `header` fills all that it covers.

        Without a header it fills only its first column, so that a title does not look like one.
        """
        starting = defaultdict(list)
        for area in self.merged:
            starting[area.top].append(area if header else area._replace(right=area.left))
        active: list[tuple[Range, object]] = []
        for number, row in enumerate(self._corrected(), 1):
            if number in starting and number > (header or 0):
                active += [(area, row[area.left]) for area in starting[number]]
            if active:
                for area, value in active:
                    row[area.left : area.right + 1] = [value] * (area.right - area.left + 1)
                active = [item for item in active if item[0].bottom > number]
            yield row

    def _corrected(self) -> Iterator[Row]:
        extent, values = self._extent, self._values
        width = extent.right - extent.left + 1
        before = [""] * (values.start[1] - extent.left if values.start else 0)
        filled: Iterable[Row] = values.iter_rows() if values.start else ()
        stored = itertools.chain(filled, itertools.repeat(Row()))
        for at, row in enumerate(itertools.islice(stored, self.last_row)):
            if len(row) < width:
                row = (before + row + [""] * width)[:width]
            if at in self._corrections:
                for column, correction in self._corrections[at].items():
                    if extent.left <= column <= extent.right:
                        position = column - extent.left
                        row[position] = _corrected(row[position], correction)
            yield row


def _corrected(value: Any, correction: object) -> object:
    if not isinstance(correction, Digits):
        return correction
    is_whole = type(value) in (int, float) and value >= 0 and value % 1 == 0
    return str(int(value)).zfill(correction.width) if is_whole else value


def _surveyor(data: bytes) -> Callable[[int], Survey]:
    """What surveys a sheet, given its position. A file's name often misstates its format."""
    if data.startswith(_COMPOUND_FILE):
        return _all_at_once(survey_xls(data))
    if not data:
        raise DecodeError("It is empty.")
    if not data.startswith(_ARCHIVE):
        raise DecodeError(
            "It is not a workbook. If it is delimited text, pass --from csv. If Excel opens it, "
            "save it there as .xlsx."
        )
    archive = zipfile.ZipFile(io.BytesIO(data))
    for part in archive.infolist():
        check_bytes(part.file_size, f"Its part {part.filename!r}")
    if "content.xml" in archive.namelist():
        with archive.open("content.xml") as content:
            return _all_at_once(survey_ods(content))
    package = Package(archive)
    return XlsbSurveyor(package) if package.book.endswith(".bin") else XlsxSurveyor(package)


def _all_at_once(surveys: list[Survey]) -> Callable[[int], Survey]:
    """calamine reads every sheet of these formats as it opens the file."""
    if sum(survey.cells for survey in surveys) > MOST_CELLS:
        raise DecodeError(f"Its sheets are over the limit of {MOST_CELLS:,} cells. Save it as CSV.")
    return surveys.__getitem__


@contextmanager
def _damage() -> Iterator[None]:
    try:
        yield
    except (Error, MemoryError, PermissionError, KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:  # A panic in calamine's Rust is no `Exception`.
        raise DecodeError(
            f"It is not a workbook, or is damaged or has a password: {error}"
        ) from None
