"""Matching cells to the categories that a model knows.

An encoder gives `PARIS` the same all-zero row as any unknown city, with no sign. So a cell that
can only mean one known category is respelt as that, and the other unknown ones are counted.
"""

from __future__ import annotations

import difflib
import unicodedata
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from tensorwright._base.errors import DTypeError
from tensorwright._base.forks import cached_property
from tensorwright._model import Model
from tensorwright._runtime.runner import Arrays
from tensorwright._tables import facts
from tensorwright._tensor.incoming import Array

if TYPE_CHECKING:
    from tensorwright._tables.chunk import Cells, Chunk
    from tensorwright._tables.tracing import Place

Counts: TypeAlias = dict[str, tuple[int, dict[str, str | None]]]
"""For each column, a count of cells, and examples with the nearest known value."""

_MOST_EXAMPLES = 5
_MOST_SEARCHED = 10_000
_FEW_ROWS = 32


class Categories:
    """The values that each column of each input may have."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._split_on: set[str | Place] | None = None
        self._known = {place: _Known(keys) for place, keys in _known_values(model).items()}

    def match(
        self, blocks: Sequence[Arrays], columns: Mapping[str, Sequence[str]]
    ) -> tuple[Counts, Counts]:
        """Respell the cells of some blocks. Gives those that are unknown, and those respelt."""
        unknown, respelt = Counts(), Counts()
        for (name, position), known in self._known.items():
            for block in blocks:
                if name not in block or position * len(block[name]) >= block[name].size:
                    continue
                table = block[name].reshape(len(block[name]), -1)
                if (strangers := known.strangers(table[:, position])) is None:
                    continue
                column = columns[name][position if len(columns[name]) > 1 else 0]
                meant = {x: match for x in strangers if (match := known.meant_by(x)) is not None}
                if meant:
                    table = table.copy()
                    table[:, position] = [meant.get(x, x) for x in table[:, position].tolist()]
                    block[name] = table.reshape(block[name].shape)
                    count = sum(map(strangers.pop, meant))
                    examples: dict[str, str | None] = {
                        _text(x): _text(meant[x]) for x in [*meant][:_MOST_EXAMPLES]
                    }
                    respelt = merged(respelt, {column: (count, examples)})
                if strangers:
                    examples = {_text(x): known.nearest(x) for x in [*strangers][:_MOST_EXAMPLES]}
                    unknown = merged(unknown, {column: (strangers.total(), examples)})
        return unknown, respelt

    def refuse_ambiguous(self, chunk: Chunk, columns: Mapping[str, Sequence[str]]) -> None:
        """LightGBM and XGBoost train on a category's codes, and a converter does not say so."""
        if self._split_on == set():
            return
        for name, sources in columns.items():
            for position, column in enumerate(sources):
                if not _is_category_of_numbers(chunk.inputs[column]):
                    continue
                if self._split_on is None:
                    self._split_on = facts.converted_tree_features(self._model)
                if not self._split_on.isdisjoint([name, (name, position)]):
                    raise DTypeError(
                        f"Column {column!r} is a category of numbers, and this converted model "
                        "does not say whether its trees want the values or their codes. Use "
                        "tw.load(trained) on the trained model itself. Or give plain numbers: "
                        ".cat.codes if it was trained on this category, and .astype(float) if not."
                    )


class _Known:
    """The categories of one column: all bytes, or all numbers."""

    def __init__(self, values: Collection[Any]) -> None:
        self._values = frozenset(values)

    def strangers(self, cells: Array) -> Counter[Any] | None:
        """The cells that are not known, if any. An empty one is missing, and not a category."""
        is_few = cells.dtype.hasobject or len(cells) <= _FEW_ROWS
        distinct = set((cells if is_few else np.unique(cells)).tolist())
        others = {x for x in distinct - self._values if x == x and x != b""}
        return Counter(filter(others.__contains__, cells.tolist())) if others else None

    def meant_by(self, cell: bytes | float) -> bytes | None:
        """The one category that differs from `cell` only in case, spaces or Unicode form."""
        alike = self._by_folded.get(_folded(cell), ()) if isinstance(cell, bytes) else ()
        return alike[0] if len(alike) == 1 else None

    def nearest(self, cell: bytes | float) -> str | None:
        if not isinstance(cell, bytes):
            return None
        among = [*self._by_folded][:_MOST_SEARCHED]
        close = difflib.get_close_matches(_folded(cell)[:60], among, 1, 0.8)
        return _text(self._by_folded[close[0]][0]) if close else None

    @cached_property
    def _by_folded(self) -> dict[str, list[bytes]]:
        found: dict[str, list[bytes]] = {}
        for value in sorted(self._values | {b""}):
            found.setdefault(_folded(value), []).append(value)
        return found


def merged(first: Counts, second: Counts) -> Counts:
    """Both counts together."""
    both = dict(first)
    for column, (count, examples) in second.items():
        before, earlier = both.get(column, (0, {}))
        both[column] = before + count, dict([*(earlier | examples).items()][:_MOST_EXAMPLES])
    return both


def described(unknown: Counts, respelt: Counts) -> dict[tuple[str, str], str]:
    """A sentence for each finding, by its kind and its column."""
    kinds = {
        "that the model does not know": (unknown, "near"),
        "that the model spells differently": (respelt, "read as"),
    }
    return {
        (kind, column): f"Column {column!r} has {count:,} {'value' if count == 1 else 'values'} "
        f"{kind}, such as "
        + ", ".join(f"{x!r}" + (f" ({link} {y!r})" if y else "") for x, y in examples.items())
        + "."
        for kind, (counts, link) in kinds.items()
        for column, (count, examples) in counts.items()
    }


def _known_values(model: Model) -> dict[Place, list[Any]]:
    """The categories that the signature states, or else the keys of the encoders."""
    stated: dict[Place, list[Any]] = {
        (name, 0): [x.encode() if isinstance(x, str) else x for x in field.categories]
        for name, field in model.signature.inputs.items()
        if field.categories and field.shape[1:].size == 1
    }
    return stated or facts.encoded_values(model)


def _is_category_of_numbers(cells: Cells) -> bool:
    # The `run` command matches categories too, and needs no extra.
    import pyarrow as pa

    from tensorwright._tables.chunk import Coded, as_arrow

    if not isinstance(cells, Coded | pa.DictionaryArray):
        return False
    kind = as_arrow(cells).type.value_type
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind))


def _text(value: bytes | float) -> str:
    return value.decode(errors="replace")[:60] if isinstance(value, bytes) else f"{value:.15g}"


def _folded(value: bytes) -> str:
    text = unicodedata.normalize("NFKC", value.decode(errors="surrogateescape"))
    return unicodedata.normalize("NFKC", text.casefold()).strip()
