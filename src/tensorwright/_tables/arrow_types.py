"""What a column holds, whichever of Arrow's layouts it has."""

import pyarrow as pa

_TEXT = pa.large_string(), pa.string(), pa.string_view()


def is_text(kind: pa.DataType) -> bool:
    """Whether a column holds strings."""
    return kind in _TEXT


def is_list(kind: pa.DataType) -> bool:
    """Whether a column holds lists."""
    lists = pa.ListType, pa.LargeListType, pa.ListViewType, pa.LargeListViewType
    return isinstance(kind, (*lists, pa.FixedSizeListType)) and not pa.types.is_map(kind)


def is_binary(kind: pa.DataType) -> bool:
    """Whether a column holds bytes."""
    variable = kind in (pa.binary(), pa.large_binary(), pa.binary_view())
    return variable or bool(pa.types.is_fixed_size_binary(kind))
