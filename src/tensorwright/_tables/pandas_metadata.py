"""What pandas writes only in the metadata of an Arrow table or a Parquet file."""

from typing import Any

import pyarrow as pa

UNNAMED_INDEX = "__index_level_0__"


def range_indexes(schema: pa.Schema) -> dict[str, range]:
    """An index of evenly spaced integers, by name. It is stale if its length is not the table's."""
    try:
        return {
            str(x["name"] or UNNAMED_INDEX): range(x["start"], x["stop"], x["step"])
            for x in _entries(schema, "index_columns")
            if x["kind"] == "range" and x["name"] not in schema.names
        }
    except (KeyError, TypeError, ValueError):
        return {}


def categorical_columns(schema: pa.Schema) -> set[str]:
    """Parquet gives a category of numbers back as plain numbers."""
    columns = _entries(schema, "columns")
    return {str(x.get("field_name")) for x in columns if x.get("pandas_type") == "categorical"}


def _entries(schema: pa.Schema, key: str) -> list[dict[str, Any]]:
    try:
        return [entry for entry in schema.pandas_metadata[key] if isinstance(entry, dict)]
    except (KeyError, TypeError, ValueError):
        return []
