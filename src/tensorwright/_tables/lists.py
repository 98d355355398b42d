"""Lists that a text file spells as JSON, as columns of nested text."""

import json
import re
from collections import Counter
from collections.abc import Sequence

import pyarrow as pa

from tensorwright._base.errors import DTypeError, Error, InputError, ShapeError
from tensorwright._tables.cells import CellErrors
from tensorwright._tensor.conversations import spell_conversations

MOST_DEPTH = 32
# Numbers keep their spelling until the type of their input is known.
_SPELLINGS = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=str)


def parse_lists(text: pa.Array) -> tuple[pa.Array, CellErrors]:
    """Cells of text such as `[1, 2]`, as lists of text."""
    values: list[object] = []
    faults: CellErrors = {}
    for position, cell in enumerate(text.to_pylist()):
        try:
            values.append(_SPELLINGS.decode(cell) if cell and cell.strip() else None)
        except (ValueError, RecursionError):
            values.append(None)
            faults[position] = DTypeError(f"Expected a list such as [1, 2], got {cell[:60]!r}.")
    lists, odd = text_lists(values)
    return lists, faults | odd


def conversations(values: Sequence[object]) -> tuple[pa.Array, CellErrors]:
    """Cells that are lists of messages, or their JSON already, as a column of text."""
    texts, faults = [], CellErrors()
    for position, value in enumerate(values):
        try:
            texts.append(spell_conversations(value, 0) or None)
        except Error as error:
            texts.append(None)
            faults[position] = error.with_traceback(None)
    cells, odd = text_lists(texts)
    return cells, faults | odd


def text_lists(values: Sequence[object]) -> tuple[pa.Array, CellErrors]:
    """JSON values as a column of text, nested as deeply as most of them are."""
    depths = Counter(depth_of(value) for value in values if value not in (None, []))
    if len(depths) > 1:  # Among flat lists, a single value is a list of one.
        depths[1] += depths.pop(0, 0)
    depth = max(depths, key=depths.__getitem__, default=int([] in values))
    kind = pa.large_string() if depths else pa.null()
    for _ in range(depth):
        kind = pa.list_(kind)
    cells: list[object] = []
    faults: CellErrors = {}
    for position, value in enumerate(values):
        try:
            is_single = depth == 1 and not (value is None or isinstance(value, list))
            cells.append(_spelt([value] if is_single else value, depth))
        except Error as error:
            cells.append(None)
            faults[position] = error.with_traceback(None)
    return pa.array(cells, kind), faults


def depth_of(value: object) -> int:
    """How deeply a value's first elements are nested in lists."""
    depth = 0
    while isinstance(value, list) and depth < MOST_DEPTH:
        depth, value = depth + 1, value[0] if value else None
    return depth


def _spelt(value: object, depth: int) -> object:
    if isinstance(value, bytes):
        value = value.decode(errors="surrogateescape")
    if not (value is None or isinstance(value, str | int | float | list)):
        kind = "an object" if isinstance(value, dict) else f"a {type(value).__name__}"
        raise DTypeError(f"Expected a number, text or a list, got {kind}.")
    if value is not None and isinstance(value, list) != (depth > 0):
        raise ShapeError("Its lists are not nested evenly, or as those of the other rows are.")
    if isinstance(value, list):
        return [_spelt(element, depth - 1) for element in value]
    if isinstance(value, str) and not value.isascii() and re.search("[\ud800-\udfff]", value):
        raise InputError(f"{value[:60]!r} is not valid Unicode.")
    return str(value).lower() if isinstance(value, int | float) else value
