"""The survey of an .xls workbook's sheets. The records are those of [MS-XLS]."""

import io
import struct
from collections.abc import Iterator

from tensorwright._base.errors import DecodeError
from tensorwright._base.extras import require
from tensorwright.batch._reading.workbook.survey import (
    UNCALCULATED,
    Digits,
    ErrorCell,
    Range,
    Survey,
)

_EOF, _FILE_PASS, _BOUND_SHEET, _XF, _RECALC_ID, _FORMAT = 0x0A, 0x2F, 0x85, 0xE0, 0x1C1, 0x41E
_FORMULA, _MUL_RK, _LABEL_SST, _NUMBER, _LABEL, _BOOL_ERR, _RK = 6, 189, 253, 515, 516, 517, 638
_BOF = 0x809
_VALUES = {_FORMULA, _MUL_RK, _LABEL_SST, _NUMBER, _LABEL, _BOOL_ERR, _RK}
_ERROR_RESULT, _EMPTY_RESULT = 2, 3
_PASSWORD = "It has a password. Save a copy without one."


def survey_xls(data: bytes) -> list[Survey]:
    with require("olefile", "excel").OleFileIO(io.BytesIO(data)) as file:
        if file.exists("EncryptedPackage"):  # Any newer format is wrapped in this one.
            raise DecodeError(_PASSWORD)
        stream = file.openstream("Workbook" if file.exists("Workbook") else "Book").read()
    starts, formats, styles, is_calculated = [], {}, [], False
    for kind, body in _records(stream, 0):
        if kind == _FILE_PASS:
            raise DecodeError(_PASSWORD)
        if kind == _BOUND_SHEET:
            starts.append(struct.unpack_from("<I", body)[0])
        elif kind == _FORMAT:  # Its characters, without the flags before them or their high bytes.
            formats[body[:2]] = Digits.of(body[3:].translate(None, b"\0\1").decode("latin-1"))
        elif kind == _XF:
            styles.append(body[2:4])
        is_calculated |= kind == _RECALC_ID
    digits = {number: found for number, x in enumerate(styles) if (found := formats.get(x))}
    return [_survey(_records(stream, start), digits, is_calculated) for start in starts]


def _survey(
    records: Iterator[tuple[int, bytes]], digits: dict[int, Digits], is_calculated: bool
) -> Survey:
    survey, empty_results = Survey(), []
    rows, columns = set(), set()
    for kind, body in records:
        if kind not in _VALUES:
            continue
        row, first = struct.unpack_from("<HH", body)
        rows.add(row)
        for column, at in enumerate(range(4, len(body) - 2, 6) if kind == _MUL_RK else [4], first):
            columns.add(column)
            if found := digits.get(body[at] | body[at + 1] << 8):
                survey.corrections[row][column] = found
        # A formula's result is a float, unless its last two bytes say that it is something else.
        result = body[6] if kind == _FORMULA and body[12:14] == b"\xff\xff" else None
        if result == _ERROR_RESULT or (kind == _BOOL_ERR and body[7]):
            survey.corrections[row][first] = ErrorCell.of(body[8 if result else 6])
        if result == _EMPTY_RESULT:
            empty_results.append((row, first))
        else:
            is_calculated |= kind == _FORMULA
    # xlwt stores the empty text for every formula, and nothing else tells that from a result.
    for row, column in () if is_calculated else empty_results:
        survey.corrections[row][column] = UNCALCULATED
    if rows:
        survey.include(Range(min(rows), min(columns), max(rows), max(columns)))
    return survey


def _records(stream: bytes, at: int) -> Iterator[tuple[int, bytes]]:
    """Those of one part. A chart inside a sheet begins a part of its own, after the cells."""
    start = at
    while True:
        kind, size = struct.unpack_from("<HH", stream, at)
        if kind == _EOF or (kind == _BOF and at > start):
            return
        yield kind, stream[at + 4 : at + 4 + size]
        at += 4 + size
