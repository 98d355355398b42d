"""The survey of an .xlsb sheet. The records are those of [MS-XLSB], without their prefix `Brt`."""

import itertools
import struct
from collections.abc import Iterator

from tensorwright.batch._reading.workbook.package import Package
from tensorwright.batch._reading.workbook.survey import (
    Digits,
    ErrorCell,
    Range,
    Survey,
    check_bytes,
)

_ROW_HDR, _CELL_ISST, _SST_ITEM, _FMT, _XF = 0, 7, 19, 44, 47
_BUNDLE_SH, _MERGE_CELL, _BEGIN_CELL_XFS = 156, 176, 617
_VALUES, _ERRORS = range(2, 12), (3, 11)


class XlsbSurveyor:
    def __init__(self, package: Package) -> None:
        self._package = package
        book = _records(package.read(package.book))
        self._sheets = [_string(body, 8) for kind, body in book if kind == _BUNDLE_SH]
        strings = _records(package.of_kind("sharedStrings"))
        self._string_sizes = [len(body) // 2 for kind, body in strings if kind == _SST_ITEM]
        styles = _records(package.of_kind("styles"))
        head = itertools.takewhile(lambda record: record[0] != _BEGIN_CELL_XFS, styles)
        formats = {body[:2]: Digits.of(_string(body, 2)) for kind, body in head if kind == _FMT}
        used = (formats.get(body[2:4]) for kind, body in styles if kind == _XF)
        self._digits = {number: digits for number, digits in enumerate(used) if digits}

    def __call__(self, index: int) -> Survey:
        survey, row, text_size = Survey(finds_merged=True), 0, 0
        rows, columns = set(), set()
        for kind, body in _records(self._package.related(self._sheets[index])):
            if kind in _VALUES:
                column, style = struct.unpack_from("<II", body)
                rows.add(row)
                columns.add(column)
                if kind in _ERRORS:
                    survey.corrections[row][column] = ErrorCell.of(body[8])
                elif kind == _CELL_ISST:
                    text_size += self._string_sizes[struct.unpack_from("<I", body, 8)[0]]
                elif digits := self._digits.get(style & 0xFFFFFF):
                    survey.corrections[row][column] = digits
            elif kind == _ROW_HDR:
                [row] = struct.unpack_from("<I", body)
            elif kind == _MERGE_CELL:
                top, bottom, left, right = struct.unpack_from("<4I", body)
                survey.merged.append(Range(top, left, bottom, right))
        check_bytes(text_size, "A sheet's text")
        if rows:
            survey.include(Range(min(rows), min(columns), max(rows), max(columns)))
        return survey


def _records(data: bytes) -> Iterator[tuple[int, bytes]]:
    """Each has its type and then its size, in seven bits a byte."""
    at = 0
    while at < len(data):
        kind, size = data[at], data[at + 1]
        at += 2
        if kind & 0x80:
            kind, size = kind & 0x7F | size << 7, data[at]
            at += 1
        for shift in (7, 14, 21):
            if not size >> shift:
                break
            size = size & ~(1 << shift) | data[at] << shift
            at += 1
        yield kind, data[at : at + size]
        at += size


def _string(body: bytes, at: int) -> str:
    [length] = struct.unpack_from("<I", body, at)
    return body[at + 4 : at + 4 + 2 * length].decode("utf-16-le")
