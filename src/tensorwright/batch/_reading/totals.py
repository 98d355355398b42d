"""Recognising a last row that totals the others. A customer may be called Total too."""

import math
import re
from collections.abc import Sequence

import numpy as np

from tensorwright._tables.cells import numbers_in
from tensorwright.batch._reading.reader import Reader

_WORDS = (
    r"(?:grand)?tota+l(?:s|e|es|i|t|en)?|sum(?:me|ma|a|men)?|somm[ae]|soma|all|overall"
    r"|(?:ins)?gesamt\w*|ergebnis|razem|celkem|toplam|yhteensä|összesen|итого?|всего"
    r"|合計|合计|総計|总计|總計|합계"
)
_LABEL = re.compile(rf"\W*(?:(?:{_WORDS})\b.*|.*\b(?:{_WORDS})\W*)", re.IGNORECASE)
_BARE_LABEL = re.compile(rf"\W*(?:(?:grand|{_WORDS})\b\W*)+", re.IGNORECASE)
_LONGEST_LABEL = 40
_MOST_BY_CHANCE = 100
"""Whole numbers up to this may add up by chance, as the row numbers 1, 2, 3 do."""
_ROWS_AT_ONCE = 65536
_FLOAT32_ERROR = 1e-6


def has_total_label(cells: Sequence[str], label: re.Pattern[str] = _LABEL) -> bool:
    """Whether one of a row's cells says that it is a total."""
    return any(len(cell) <= _LONGEST_LABEL and label.fullmatch(cell) for cell in cells)


def is_total(reader: Reader, last: int, cells: Sequence[str]) -> bool:
    """Whether row `last`, with the text `cells`, is labelled as a total and has its columns' sums.

    Some of its numbers may be averages.
    """
    if not has_total_label(cells):
        return False
    every = reader.of_every_column()
    sums, counts = np.zeros((2, len(every.number_formats)))
    stated = np.full(len(sums), math.nan)
    for part in every.read(0, _ROWS_AT_ONCE, {}):
        is_last = part.chunk.numbers == last
        for at, (name, spelling) in enumerate(every.number_formats.items()):
            values = numbers_in(part.chunk.inputs[name], spelling)
            above = values[~is_last & np.isfinite(values)]
            sums[at] += above.sum()
            counts[at] += len(above)
            if is_last.any():
                stated[at] = values[is_last][0]
    # Zero is the sum of too many columns to be a sign of anything.
    telling = np.flatnonzero(np.isfinite(stated) & (stated != 0) & (counts > 0))
    summed = [at for at in telling if _agrees(stated[at], sums[at], counts[at])]
    averaged = [at for at in telling if _agrees(stated[at], sums[at] / counts[at], 1)]
    unlikely = (counts > 1) & ((stated != stated.round()) | (abs(stated) > _MOST_BY_CHANCE))
    # "All regions" is a label and "Not good at all" a review. Only the sums can tell them apart.
    if not (unlikely[summed].any() or has_total_label(cells, _BARE_LABEL)):
        return False
    return bool(summed) and 2 * len({*summed, *averaged}) > len(telling)


def _agrees(stated: float, computed: float, terms: float) -> bool:
    """A sheet sums its true values, and saves each of them rounded as it is shown."""
    decimals = len(np.format_float_positional(stated, trim="-").partition(".")[2])
    rounding = math.sqrt(terms) * 10.0 ** -max(decimals, 2) if decimals or computed % 1 else 0
    if computed % 1 and not decimals:
        rounding += 0.5
    return abs(stated - computed) <= max(rounding, _FLOAT32_ERROR * abs(stated))
