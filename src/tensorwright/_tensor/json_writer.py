"""Records to JSON, nested as their shapes say."""

import base64
from collections.abc import Mapping
from typing import Any

import numpy as np

from tensorwright._base.errors import DTypeError, InputError
from tensorwright._tensor.incoming import Array, convert, object_array
from tensorwright._wire import Record
from tensorwright.dtypes import Map, Resource, String, Variant

# Readers parse to float64 and round again. For the float32 0x15AE43FD, its shortest spelling
# then gives its neighbour.
_SHORTEST, _SAFE = b"7.038531e-26", b"7.0385307e-26"


def write_json(record: Record) -> bytes:
    """Standard JSON: NaN and infinities are strings, and bytes that are not text are base64."""
    dtype, array = record
    if dtype is Resource:
        raise DTypeError("A resource is a host object, which JSON cannot hold.")
    if not array.size:
        return _dump(array.tolist())
    if dtype is Variant:
        return _dump(_content(array.item()))
    if dtype is String or dtype is Map:
        elements = list(map(_string if dtype is String else _map, array.ravel().tolist()))
        return _dump(object_array(elements).reshape(array.shape).tolist())
    if dtype.is_complex:
        array = np.stack([array.real, array.imag], axis=-1)
    elif dtype._kind == "float" and array.itemsize < 4:
        array = array.astype(np.float32 if array.itemsize == 2 else np.float64)
    elif array.dtype.kind not in "biuf":
        array = array.astype(np.int8)
    return _numbers(array)


def _numbers(array: Array) -> bytes:
    packed = np.ascontiguousarray(array)  # It also gives a scalar the axis that orjson needs.
    text = _dump(packed if packed.flags.aligned else packed.copy())
    if array.dtype.kind == "f":
        if array.itemsize == 4:
            text = text.replace(_SHORTEST, _SAFE)
        if b"null" in text:  # What orjson writes for NaN and infinities.
            special = array[~np.isfinite(array)].tolist()
            text = text.replace(b"null", b'"%b"') % tuple(map(_special_name, special))
    return text if array.ndim else text[1:-1]


def _special_name(number: float) -> bytes:
    return b"Infinity" if number > 0 else b"-Infinity" if number < 0 else b"NaN"


def _string(value: bytes) -> str | dict[str, str]:
    try:
        return value.decode()
    except UnicodeDecodeError:
        return {"b64": base64.b64encode(value).decode()}


def _map(element: Mapping[str, Record]) -> dict[str, Any]:
    return {name: _fragment(record) for name, record in element.items()}


def _content(value: Any) -> Any:
    """A variant's lists and dicts, with each leaf written as a tensor."""
    if isinstance(value, list):
        return [_content(element) for element in value]
    if isinstance(value, Mapping):
        return {str(key): _content(element) for key, element in value.items()}
    if value is None:
        return None
    exact = np.asarray(value) if isinstance(value, int | float | complex | np.number) else value
    return _fragment(convert(exact, None))


def _fragment(record: Record) -> Any:
    import orjson

    return orjson.Fragment(write_json(record))


def _dump(value: object) -> bytes:
    import orjson

    try:
        return orjson.dumps(value, option=orjson.OPT_SERIALIZE_NUMPY)
    except orjson.JSONEncodeError as error:
        raise InputError(f"The tensor cannot be written as JSON: {error}.") from None
