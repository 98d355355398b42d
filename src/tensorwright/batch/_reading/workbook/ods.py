"""The survey of an OpenDocument spreadsheet's sheets."""

import re
from typing import IO
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from tensorwright.batch._reading.workbook.survey import (
    UNCALCULATED,
    Digits,
    ErrorCell,
    Range,
    Survey,
    check_bytes,
)

_OFFICE, _TABLE, _TEXT = (
    f"{{urn:oasis:names:tc:opendocument:xmlns:{name}:1.0}}" for name in ("office", "table", "text")
)
_ERROR = re.compile(r"#[A-Z/0]+[!?]|#N/A|Err:\d+")
_LIBREOFFICE_TYPE = (
    "{urn:org:documentfoundation:names:experimental:calc:xmlns:calcext:1.0}value-type"
)
_SPACING = {f"{_TEXT}s": " ", f"{_TEXT}tab": "\t", f"{_TEXT}line-break": "\n"}


def survey_ods(content: IO[bytes]) -> list[Survey]:
    surveys, row, text_size = [Survey(finds_merged=True)], 0, 0
    for _, element in ElementTree.iterparse(content):
        if element.tag == f"{_TABLE}table-row":
            rows = int(element.get(f"{_TABLE}number-rows-repeated", 1))
            text_size += rows * _survey_row(surveys[-1], element, row, row + rows - 1)
            check_bytes(text_size, "The workbook's text")
            row += rows
            element.clear()
        elif element.tag == f"{_TABLE}table":
            surveys.append(Survey(finds_merged=True))
            row = 0
    return surveys[:-1]


def _survey_row(survey: Survey, row: Element, top: int, bottom: int) -> int:
    """Note its cells, each of which may stand for several, and return the size of their text."""
    filled: list[int] = []
    right, text_size = -1, 0
    for cell in row:
        left, right = right + 1, right + int(cell.get(f"{_TABLE}number-columns-repeated", 1))
        rows = int(cell.get(f"{_TABLE}number-rows-spanned", 1))
        columns = int(cell.get(f"{_TABLE}number-columns-spanned", 1))
        if rows * columns > 1:
            survey.merged.append(Range(top, left, top + rows - 1, left + columns - 1))
        paragraphs = cell.findall(f"{_TEXT}p")
        if paragraphs or cell.get(f"{_OFFICE}value-type") or cell.get(f"{_TABLE}formula"):
            filled += left, right
            shown = "\n".join(map(_text, paragraphs)) if paragraphs else None
            text_size += len(shown or "") * (right - left + 1)
            if (value := _correction(cell, shown)) is not None:
                survey.correct(Range(top, left, bottom, right), value)
    if filled:
        survey.include(Range(top, filled[0], bottom, filled[-1]))
    return text_size


def _correction(cell: Element, shown: str | None) -> object:
    kind, has_formula = cell.get(f"{_OFFICE}value-type"), cell.get(f"{_TABLE}formula")
    if shown is None:
        return UNCALCULATED if has_formula and not kind else None
    if "error" in (kind, cell.get(_LIBREOFFICE_TYPE)) or (has_formula and _ERROR.fullmatch(shown)):
        return ErrorCell(shown or "#ERROR!")
    if kind == "float" and shown in ("TRUE", "FALSE"):
        return shown == "TRUE"
    if kind == "float" and re.fullmatch(r"0\d+", shown):
        return Digits(len(shown))
    # calamine drops tabs and line breaks, and the text of a cell that states no type.
    is_text = kind in (None, "string") and not cell.get(f"{_OFFICE}string-value")
    return shown if is_text and shown and (not kind or not shown.isprintable()) else None


def _text(element: Element) -> str:
    if spacing := _SPACING.get(element.tag):
        check_bytes(count := int(element.get(f"{_TEXT}c", 1)), "A cell's text")
        return spacing * count
    return (element.text or "") + "".join(_text(child) + (child.tail or "") for child in element)
