"""Small tensors as a column for each value, named by its index or by its class."""

import json
from collections import Counter
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tensorwright._base.errors import InputError
from tensorwright._tables.results import LABELS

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


def with_class_columns(table: pa.Table) -> pa.Table:
    """The table with a column for each class, where an output has classes."""
    names, columns = list[str](), list[pa.Array]()
    for field in table.schema:
        own, has_classes = table.select([field.name]), LABELS in (field.metadata or {})
        names += spread_names(own.schema) if has_classes else [field.name]
        columns += spread(own) if has_classes else own.columns
    return pa.table(columns, names)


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
    labels = json.loads((field.metadata or {}).get(LABELS, "[]"))
    # Two of ImageNet's classes are both called "crane".
    repeated = {label for label, count in Counter(labels).items() if count > 1}
    labels = [f"{x}_{at}" if x in repeated else x for at, x in enumerate(labels)]
    for index in np.ndindex(shape):
        labelled = shape[-1:] == (len(labels),)
        parts = (*index[:-1], labels[index[-1]]) if labelled else index
        yield "_".join(map(str, (field.name, *parts)))


def _spread(column: pa.Array, shape: tuple[int, ...]) -> Iterator[pa.Array]:
    if not shape:
        yield column
        return
    for index in range(shape[0]):
        yield from _spread(pc.list_element(column, index), shape[1:])
