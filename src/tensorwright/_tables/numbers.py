"""Numbers as people spell them, respelt as Arrow reads them. Whole columns change at once."""

import re

import pyarrow as pa
import pyarrow.compute as pc

from tensorwright._tables.chunk import NumberFormat

MISSING = ("", "na", "n/a", "#n/a", "null", "\\n")
TRUE, FALSE = ("true", "yes"), ("false", "no")

_SYMBOLS = "$¢£¤¥֏৳฿\u20a0-\u20c0＄￡￥￦"  # noqa: RUF001
_CODES = "usd|eur|gbp|jpy|cny|rmb|inr|chf|cad|aud|nzd|sek|nok|dkk|pln|czk|huf|brl|mxn|zar|krw|rub"
_SIGN = rf"[a-z]{{0,3}}[{_SYMBOLS}]|{_CODES}|kr\.?|fr\.|rs\.?|zł|kč|lei|руб\.?|円|元"  # noqa: RUF001
_AMOUNT = re.compile(
    rf"([-+\u2212(]?)\s*(?P<before>{_SIGN})\s*(.*)|(.*?\d)\s*(?P<after>{_SIGN})(\)?)"
)
_LONGEST_AMOUNT = 60


def split_amount(cell: str) -> tuple[str, str]:
    """A cell's currency sign, in lower case, and the rest. The sign is empty if there is none."""
    text = cell.strip().lower()
    if len(text) > _LONGEST_AMOUNT or not (found := _AMOUNT.fullmatch(text)):
        return "", text
    if found["before"]:
        return found["before"], found[1] + found[3]
    return found["after"], found[4] + found[6]


def tidied(text: pa.Array) -> pa.Array:
    """In lower case, without surrounding spaces or nulls."""
    return pc.utf8_lower(pc.utf8_trim_whitespace(text.fill_null("")))


def plain_numbers(tidy: pa.Array, number_format: NumberFormat) -> pa.Array:
    """Numbers with a decimal point, and no grouping or currency. Other cells stay unreadable."""
    text = tidy
    if not pc.all(pc.string_is_ascii(text)).as_py():
        # Not for every cell: it would also make 102 of 10².
        wide = pc.match_substring_regex(text, r"^[\x{ff01}-\x{ff5e} -~]+$")
        text = pc.if_else(wide, pc.utf8_normalize(text, "NFKC"), text)
        text = pc.replace_substring(text, "\N{MINUS SIGN}", "-")
    if number_format.currency:
        text = _without_currency(text, number_format.currency)
    if pc.any(pc.or_(pc.ends_with(text, ")"), pc.ends_with(text, "-"))).as_py():
        # Accountants write a loss as (5) or as 5-.
        text = pc.replace_substring_regex(text, r"^\(([\d.,].*)\)$|^([\d.,].*)-$", r"-\1\2")
    text = _with_point(text, number_format)
    for words, digit in ((TRUE, "1"), (FALSE, "0")):
        text = pc.if_else(pc.is_in(text, pa.array(words)), digit, text)
    return text


def _without_currency(text: pa.Array, sign: str) -> pa.Array:
    """An amount of nothing is written as the sign and a dash."""
    spaced = rf"[\s\p{{Z}}]*\Q{sign}\E[\s\p{{Z}}]*"
    bare = pc.replace_substring_regex(text, rf"^([-+(]?){spaced}|{spaced}(\)?)$", r"\1\2")
    return pc.if_else(pc.and_(pc.equal(bare, "-"), pc.not_equal(text, "-")), "0", bare)


def _with_point(text: pa.Array, number_format: NumberFormat) -> pa.Array:
    other = "," if number_format.decimal == "." else "."
    thousands = other if number_format.certain else ""
    marks = rf"[ '\x{{a0}}\x{{202f}}\x{{2019}}{thousands}]"
    grouped = rf"^[+-]?[1-9]\d{{0,2}}({marks}\d{{3}})+([{number_format.decimal}]\d*)?$"
    if pc.any(is_grouped := pc.match_substring_regex(text, grouped)).as_py():
        text = pc.if_else(is_grouped, pc.replace_substring_regex(text, marks, ""), text)
    if number_format.decimal == ",":
        text = pc.replace_substring(pc.replace_substring(text, ".", "?"), ",", ".")
    return text
