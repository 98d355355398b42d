"""The survey of an .xlsx sheet.

Parsing its XML in Python would take five times as long as calamine does. So patterns find the few
cells that may need a correction, and only those are parsed.
"""

import re
from collections.abc import Iterator
from functools import cache
from xml.etree import ElementTree

import numpy as np

from tensorwright._base.forks import cached_property
from tensorwright.batch._reading.workbook.package import Package
from tensorwright.batch._reading.workbook.survey import (
    MOST_BYTES,
    UNCALCULATED,
    Digits,
    ErrorCell,
    Range,
    Survey,
    check_bytes,
)

_BLOCK_BYTES, _LONGEST_REFERENCE = 1 << 20, 13
_CELL_START = b'<c r="'
_ODD_CELL_START = re.compile(rb'<c(?! r="[A-Z]+\d)[\s/>]')
_ROW_OR_CELL = re.compile(rb"<(row|c)(\s[^>]*?)?(/?)>")
_CELL = re.compile(rb'(?s)<c r="([A-Z]+\d+)"([^>]*)(?<!/)>(.*?)</c>')
_ATTRIBUTE = re.compile(rb"""([\w:]+)\s*=\s*["']([^"']*)""")
_REFERENCE = re.compile(rb"\$?([A-Z]+)\$?(\d+)")
_VALUE = re.compile(rb"<v(?:\s[^>]*)?(?:/>|>([^<]*)</v>)")
_FORMULA = re.compile(rb"<f([\s/][^>]*)?>")
_SHARED_STRING = re.compile(rb"""t=["']s["'][^>]*>\s*<v>(\d+)""")
_LONG_INTEGER = rb"-?\d{16,20}"  # calamine would round it to a float.


class XlsxSurveyor:
    def __init__(self, package: Package) -> None:
        self._package = package
        book = ElementTree.fromstring(package.read(package.book))
        self._sheets = [
            next(value for name, value in sheet.items() if name.endswith("}id"))
            for sheet in book.iterfind("{*}sheets/{*}sheet")
        ]
        # Libraries that cannot calculate store 0 for each formula, and set this.
        asked = (settings.get("fullCalcOnLoad") for settings in book.iterfind("{*}calcPr"))
        self._is_uncalculated = not {"1", "true"}.isdisjoint(asked)

    def __call__(self, index: int) -> Survey:
        xml, survey = _plain(self._package.related(self._sheets[index])), Survey()
        for extent in _extents(xml):
            survey.include(extent)
        self._check_text(xml, survey.cells)
        for pattern in self._suspects():
            for found in re.finditer(pattern, xml):
                if cell := _CELL.match(xml, xml.rfind(_CELL_START, 0, found.start())):
                    self._correct(survey, *cell.groups())
        return survey

    def _suspects(self) -> list[bytes]:
        """Each starts with a literal, which Python searches for quickly."""
        no_result = (
            rb"(?:<v\s*/>|<v>0?</v>)?" if self._is_uncalculated else rb"(?:<v\s*/>|<v></v>)?"
        )
        patterns = [
            rb"""t=["']e["']""",
            rb"<f(?:\s[^>]*)?(?:/>|>[^<]*</f>)\s*%s\s*</c>" % no_result,
            rb"<v>%s<" % _LONG_INTEGER,
        ]
        if self._digits:
            patterns.append(rb"""s=["'](?:%s)["']""" % b"|".join(self._digits))
        return patterns

    def _correct(self, survey: Survey, reference: bytes, tag: bytes, content: bytes) -> None:
        attributes, area = dict(_ATTRIBUTE.findall(tag)), _range(reference)
        kind, stored = attributes.get(b"t", b"n"), _VALUE.search(content)
        value = stored and (stored[1] or b"")
        formula = _FORMULA.search(content)
        # Only text can be empty, as the result of ="".
        is_missing = value is None or (not value and kind != b"str")
        if formula and (is_missing or (self._is_uncalculated and value in (b"", b"0"))):
            details = dict(_ATTRIBUTE.findall(formula[1] or b""))
            is_array = details.get(b"t") == b"array" and b"ref" in details
            survey.correct(_range(details[b"ref"]) if is_array else area, UNCALCULATED)
        elif kind == b"e":
            survey.correct(area, ErrorCell((value or b"#ERROR!").decode()))
        elif kind == b"n" and value and re.fullmatch(_LONG_INTEGER, value):
            survey.correct(area, int(value))
        elif digits := self._digits.get(attributes.get(b"s", b"")):
            survey.corrections[area.top].setdefault(area.left, digits)

    @cached_property
    def _digits(self) -> dict[bytes, Digits]:
        """The styles that show leading zeros, by their numbers."""
        styles = ElementTree.fromstring(self._package.of_kind("styles") or b"<none/>")
        formats = {
            item.get("numFmtId"): Digits.of(item.get("formatCode", ""))
            for item in styles.iterfind("{*}numFmts/{*}numFmt")
        }
        used = (formats.get(item.get("numFmtId")) for item in styles.iterfind("{*}cellXfs/{*}xf"))
        return {b"%d" % number: digits for number, digits in enumerate(used) if digits}

    def _check_text(self, xml: bytes, cells: int) -> None:
        """The file stores a text once, and calamine copies it for each cell that has it."""
        strings = self._package.of_kind("sharedStrings")
        starts = [found.start() for found in re.finditer(rb"<(?:\w+:)?si[\s/>]", strings)]
        sizes = np.diff([*starts, len(strings)])
        if int(sizes.max(initial=0)) * cells > MOST_BYTES:
            used = np.array(_SHARED_STRING.findall(xml), "S").astype(np.int64)
            check_bytes(int(sizes.take(used, mode="clip").sum()), "A sheet's text")


def _plain(xml: bytes) -> bytes:
    """The sheet as Excel spells it: no prefix, and each cell's place as its first attribute."""
    if (root := re.search(rb"<(\w+:)?sheetData", xml)) and root[1]:
        xml = xml.replace(b"<" + root[1], b"<").replace(b"</" + root[1], b"</")
    if not _ODD_CELL_START.search(xml):
        return xml
    row = column = -1

    def placed(tag: re.Match[bytes]) -> bytes:
        nonlocal row, column
        attributes = dict(_ATTRIBUTE.findall(tag[2] or b""))
        given = attributes.pop(b"r", None)
        if tag[1] == b"row":
            row, column = int(given) - 1 if given else row + 1, -1
            return b""
        row, column = _range(given.upper())[:2] if given else (row, column + 1)
        reference = str(Range(row, column, row, column)).partition(":")[0].encode()
        rest = b"".join(b' %s="%s"' % item for item in attributes.items())
        return b'<c r="%s"%s%s>' % (reference, rest, tag[3])

    return _ROW_OR_CELL.sub(placed, xml)


def _extents(xml: bytes) -> Iterator[Range]:
    """Where the values lie, a block at a time. What the sheet says about that is often wrong."""
    stop = xml.find(_CELL_START)
    while (start := stop) >= 0:
        stop = xml.find(_CELL_START, start + _BLOCK_BYTES)
        text = np.frombuffer(xml[start : stop if stop > 0 else None] + b">" * 32, np.uint8)
        tags, ends = np.flatnonzero(text == ord("<")), np.flatnonzero(text == ord(">"))
        cells = tags[(text[tags + 1] == ord("c")) & (text[tags + 2] == ord(" "))]
        ends = ends[np.searchsorted(ends, cells)]
        # An empty cell, which is there for its style, ends in `/>` or `></c>`.
        cells = cells[(text[ends - 1] != ord("/")) & (text[ends + 2] != ord("/"))]
        rows, columns = np.zeros((2, len(cells)), np.int64)
        is_open = np.ones(len(cells), bool)
        for at in range(len(_CELL_START), len(_CELL_START) + _LONGEST_REFERENCE):
            letters = text[cells + at]
            is_open &= letters != ord('"')
            if not is_open.any():
                break
            is_letter = letters >= ord("A")
            columns = np.where(is_open & is_letter, columns * 26 + letters - ord("A") + 1, columns)
            rows = np.where(is_open & ~is_letter, rows * 10 + letters - ord("0"), rows)
        if len(cells):
            yield Range(
                *(int(x) - 1 for x in (rows.min(), columns.min(), rows.max(), columns.max()))
            )


def _range(reference: bytes) -> Range:
    """From `B2` or `B2:C5`."""
    corners = [(int(row) - 1, _column(letters)) for letters, row in _REFERENCE.findall(reference)]
    return Range(*corners[0], *corners[-1])


@cache
def _column(letters: bytes) -> int:
    return -1 if not letters else (_column(letters[:-1]) + 1) * 26 + letters[-1] - ord("A")
