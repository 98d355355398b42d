"""Judging how a file spells numbers: its one decimal mark, and each column's currency."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from tensorwright._base.errors import InputError
from tensorwright._tables.chunk import NumberFormat
from tensorwright._tables.numbers import MISSING, split_amount

_MOST_CELLS = 40_000
"""Of the columns that feed numbers, and as many again of the others."""
_FEWEST_ROWS = 20
_LONGEST = 60
_ALL_ONES = str.maketrans("23456789", "11111111")
_SPACING = re.compile(r"[\s'\u2019]")
_EITHER_MARK = re.compile(r"[1-9]\d{0,2}([.,])\d{3}")
_SPELLINGS = {
    mark: re.compile(rf"(\d*|[1-9]\d{{0,2}}(\{other}\d{{3}})+)(\{mark}\d+)?(e[+-]?\d+)?", re.I)
    for mark, other in (".,", ",.")
}
_NEVER_WITH_DECIMAL_COMMAS = frozenset("$£¥₹")


class _Evidence:
    """What one column's cells show."""

    def __init__(self, rows: Sequence[int], cells: Sequence[str]) -> None:
        self.votes = Counter[str]()
        """For each mark, the numbers in which it must be the decimal one."""
        self.doubts: dict[str, tuple[int, str]] = {}
        """For each mark, the first number in which it could be either, with its row."""
        self.signs = set[str]()
        """The currency signs of its amounts. An amount without one adds the empty string."""
        self.numbers = self.others = 0
        # Which digits a number has does not matter, so few cells need a look of their own.
        forms = "\0".join(x if len(x) < _LONGEST and "\0" not in x else "x" for x in cells)
        each = forms.translate(_ALL_ONES).split("\0")
        for form, count in Counter(each).items():
            if (mark := self._add(form, count)) and mark not in self.doubts:
                first = each.index(form)
                self.doubts[mark] = rows[first], cells[first]

    def _add(self, cell: str, count: int) -> str | None:
        """Count a cell, and give its mark if that could be of either kind."""
        sign, amount = split_amount(cell) if "1" in cell or "0" in cell else ("", "x")
        number = _SPACING.sub("", amount).strip("+-\N{MINUS SIGN}()")
        marks = [mark for mark, spelling in _SPELLINGS.items() if spelling.fullmatch(number)]
        if not (marks and number):
            self.others += count * (cell.strip().lower() not in MISSING)
            return None
        self.numbers += count
        if sign or number.strip("0.,"):
            self.signs.add(sign)
        either = _EITHER_MARK.fullmatch(number)
        if either and not (either[1] == "," and sign in _NEVER_WITH_DECIMAL_COMMAS):
            return either[1]
        if either or len(marks) == 1:
            self.votes[marks[0]] += count
        return None

    @property
    def currency(self) -> str:
        return next(iter(self.signs)) if len(self.signs) == 1 else ""


def find_number_formats(
    sample: Iterable[tuple[int, Sequence[str]]],
    positions: Mapping[str, int],
    given: str | None,
    usual: str = ".",
) -> dict[str, NumberFormat]:
    """The format of each column in `positions`, which are those that feed numbers.

    `sample` has a file's first rows, each with its number. The decimal mark is the one that is
    `given`, or else the one that the cells show, or else the `usual` one for this kind of file.
    """
    rows = list(sample)
    fed = _evidence(rows, {*positions.values()})
    if given:
        found = NumberFormat(given, certain=True)
    else:
        width = max((len(cells) for _, cells in rows), default=0)
        others = _evidence(rows, {*range(width)} - fed.keys()).values()
        # A column of words, in which some cell reads "1,5", says nothing about numbers.
        found = _elect([*fed.values()], [x for x in others if x.numbers > x.others], usual)
    return {name: replace(found, currency=fed[at].currency) for name, at in positions.items()}


def _evidence(rows: list[tuple[int, Sequence[str]]], positions: set[int]) -> dict[int, _Evidence]:
    rows = rows[: max(_MOST_CELLS // (len(positions) or 1), _FEWEST_ROWS)]
    numbers = [number for number, _ in rows]
    return {
        at: _Evidence(numbers, [cells[at] if at < len(cells) else "" for _, cells in rows])
        for at in sorted(positions)
    }


def _elect(fed: list[_Evidence], others: list[_Evidence], usual: str) -> NumberFormat:
    """The columns that feed inputs decide the mark if they can, and otherwise the rest do."""
    own, rest = (sum((x.votes for x in columns), Counter[str]()) for columns in (fed, others))
    undecided = [column for column in fed if not column.votes]
    doubts = {mark: doubt for column in undecided[::-1] for mark, doubt in column.doubts.items()}
    if len(own + rest) > 1 or not (own or rest):
        is_plain = usual == "." and not (own or rest or any(x.currency for x in undecided))
        if doubt := doubts.get(",") or (not is_plain and doubts.get(".")):
            raise InputError(
                f"Row {doubt[0]} has {doubt[1]!r}, whose mark could start decimals or group "
                "thousands. Pass --decimal . or --decimal , to say which mark starts decimals."
            )
    votes = own or rest
    mark = votes.most_common(1)[0][0] if votes else usual
    return NumberFormat(mark, certain=len(votes) == 1, detected=True)
