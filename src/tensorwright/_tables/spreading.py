"""Small tensors as a column for each value, named by its index or by its class."""

import itertools
import json
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tensorwright._base.errors import InputError
from tensorwright._tables.results import CLASSES, LABELS, Column

MOST_SPREAD_COLUMNS = 4096


def spread_names(schema: pa.Schema) -> list[str]:
    """The names of the columns that `spread` gives."""
    names = [name for field in schema for name in _spread_names(field)]
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        raise InputError(
            f"Two columns would be called {name!r}. "
            "Keep a column under another name, as NEW=COLUMN, or write another format."
        )
    return names


def spread(table: pa.Table) -> list[pa.Array]:
    """The table's columns, with each small tensor as several."""
    return [
        part
        for field, column in zip(table.schema, table.columns, strict=True)
        for part in _spread(column.combine_chunks(), _spread_shape(field))
    ]


class ClassColumns:
    """Gives an output that has classes a column for each, and leaves the others whole."""

    def __init__(self, schema: pa.Schema) -> None:
        self._spreads = [bool(LABELS in (x.metadata or {}) and _spread_shape(x)) for x in schema]
        self._names = [
            [*_spread_names(field)] if spreads else [field.name]
            for field, spreads in zip(schema, self._spreads, strict=True)
        ]
        self.names = [name for names in self._names for name in names]

    def __call__(self, outputs: Sequence[Column]) -> dict[str, Column]:
        """A column for each of `names`."""
        columns: list[Column] = []
        for output, names, spreads in zip(outputs, self._names, self._spreads, strict=True):
            if not spreads:
                columns.append(output)
            elif isinstance(output, np.ndarray):
                columns.extend(output.reshape(len(output), len(names)).T.copy())
            else:
                columns.extend(_spread(output, _spread_shape(pa.field("", output.type))))
        return dict(zip(self.names, columns, strict=True))


def _spread_shape(field: pa.Field) -> tuple[int, ...]:
    """The shape of the columns that a field spreads into, which is `()` for a single one."""
    shape, kind = [], field.type
    while pa.types.is_fixed_size_list(kind):
        shape.append(kind.list_size)
        kind = kind.value_type
    small = 0 < np.prod(shape, dtype=float) <= MOST_SPREAD_COLUMNS
    return tuple(shape) if small and not pa.types.is_nested(kind) else ()


def _spread_names(field: pa.Field) -> Iterator[str]:
    shape = _spread_shape(field)
    axes: list[Sequence[object]] = [range(size) for size in shape]
    for at, key in ((-1, LABELS), (-2, CLASSES)):
        labels = json.loads((field.metadata or {}).get(key, "[]"))
        if len(shape) >= -at and shape[at] == len(labels):
            # Two of ImageNet's classes are both called "crane".
            counts = Counter(labels)
            axes[at] = [f"{x}_{n}" if counts[x] > 1 else x for n, x in enumerate(labels)]
    return ("_".join(map(str, (field.name, *parts))) for parts in itertools.product(*axes))


def _spread(column: pa.Array, shape: tuple[int, ...]) -> Iterator[pa.Array]:
    if not shape:
        yield column
        return
    for index in range(shape[0]):
        yield from _spread(pc.list_element(column, index), shape[1:])
