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
_LONGEST_LABEL = 40
_ROWS_AT_ONCE = 65536
_FLOAT32_ERROR = 1e-6


def has_total_label(cells: Sequence[str]) -> bool:
    """Whether one of a row's cells says that it is a total."""
    return any(len(cell) <= _LONGEST_LABEL and _LABEL.fullmatch(cell) for cell in cells)


def sums_the_rest(reader: Reader, last: int) -> bool:
    """Whether the numbers in row `last` are its columns' sums. Some of them may be averages."""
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
    return bool(summed) and 2 * len({*summed, *averaged}) > len(telling)


def _agrees(stated: float, computed: float, terms: float) -> bool:
    """A sheet sums its true values, and saves each of them rounded as it is shown."""
    decimals = len(np.format_float_positional(stated, trim="-").partition(".")[2])
    rounding = math.sqrt(terms) * 10.0 ** -max(decimals, 2) if decimals or computed % 1 else 0
    if computed % 1 and not decimals:
        rounding += 0.5
    return abs(stated - computed) <= max(rounding, _FLOAT32_ERROR * abs(stated))
