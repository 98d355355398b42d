"""JSON to records: nested arrays give the shape, and values follow the rule for incoming data."""

import base64
import itertools
import json
import math
import struct
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from tensorwright._base.errors import (
    DecodeError,
    DTypeError,
    Error,
    InputError,
    ShapeError,
    with_context,
)
from tensorwright._base.json_text import Unquoted
from tensorwright._tensor.field import Field
from tensorwright._tensor.incoming import Array, convert, object_array
from tensorwright._wire import DecodeLimits, Record
from tensorwright.dtypes import (
    Boolean,
    DataType,
    Float32,
    Float64,
    Int32,
    Int64,
    Map,
    Resource,
    String,
    UInt8,
    UInt64,
    Variant,
)

_SPECIAL = ("NaN", "Infinity", "-Infinity")
_ELEMENT_BYTES = 8
_STRUCT_CODES: dict[type[DataType], str] = {
    Float32: "f",
    Float64: "d",
    Int32: "i",
    Int64: "q",
    UInt8: "B",
    UInt64: "Q",
}
_STEP_VALUES = 2**18


_ACCEPTED: dict[str, set[type]] = {
    "bool": {bool},
    "int": {int},
    "float": {int, float, Unquoted},
}


class JsonReader:
    """Turns parsed JSON into records. The limit on size applies to all of them together."""

    def __init__(
        self, limits: DecodeLimits | None = None, floats: type[DataType] = Float32
    ) -> None:
        """`floats` is the type of fractions for which none is given."""
        self._floats = floats
        self._limits = DecodeLimits._or_default(limits)
        self._bytes = 0

    def read(self, value: Any, like: type[DataType] | Field | None, depth: int = 0) -> Record:
        """Read one tensor. A field also gives nested types, and the shape of an empty tensor."""
        field = like if isinstance(like, Field) else None
        dtype = like.dtype if isinstance(like, Field) else like
        if dtype is Resource:
            raise DTypeError("A resource is a host object, which JSON cannot hold.")
        if dtype is Variant:
            content = self._content(value, field, depth)
            return Variant, object_array([content]).reshape(())
        dims, values, classes = self._flatten(value, pairs=bool(dtype and dtype.is_complex))
        if type(None) in classes:
            raise _null_error(dtype, classes)
        dtype = dtype or _implied_type(values, classes) or self._floats
        self._spend(len(values) * (dtype.real.byte_size or _ELEMENT_BYTES))
        if dtype is Map:
            array = self._maps(values, field.fields if field else (), depth + 1)
        elif dtype is String:
            array = convert(values if classes <= {str} else list(map(_string, values)), String)[1]
            self._spend(sum(map(len, array)))
        else:
            array = _numbers(values, classes, dtype.real)
        if dtype.is_complex:
            if values and dims[-1:] != [2]:
                raise ShapeError(f"A {dtype} is a pair [real, imaginary]; got shape {dims}.")
            array, dims = array.view(dtype.numpy), dims[:-1] if values else dims
        if field and field.shape.dims and not values:
            dims += [dim if isinstance(dim, int) else 0 for dim in field.shape.dims[len(dims) :]]
        return dtype, array.reshape(dims)

    def _flatten(self, value: Any, pairs: bool) -> tuple[list[int], list[Any], set[type]]:
        """The shape of nested lists, their leaves, and the leaves' classes."""
        dims: list[int] = []
        values = [value]
        while list in (classes := _distinct(type, values)):
            if len(classes) > 1 or len(_distinct(len, values)) > 1:
                raise ShapeError(
                    f"The arrays at depth {len(dims)} have different lengths; a tensor's are equal."
                )
            dims.append(len(values[0]))
            self._limits._check_rank(len(dims) - (pairs and dims[-1] == 2))
            values = values[0] if len(values) == 1 else list(itertools.chain.from_iterable(values))
        return dims, values, classes

    def _maps(self, values: list[Any], fields: Iterable[Field], depth: int) -> Array:
        self._limits._check_depth(depth)
        known = {field.name: field for field in fields}

        def nested(name: str, value: Any) -> Record:
            try:
                return self.read(value, known.get(name), depth)
            except Error as error:
                raise with_context(f"Key {name!r:.60}", error) from None

        for value in values:
            if not isinstance(value, dict):
                raise _unexpected(value, "an object")
        return object_array([{name: nested(name, v[name]) for name in v} for v in values])

    def _content(self, value: Any, field: Field | None, depth: int) -> Any:
        """A variant's lists and dicts. Its field, if it has one, says which are tensors."""
        container = field._container if field else None
        if container is None:
            if field is None or field.dtype is Variant:
                return self._untyped(value, depth)
            return self.read(value, field, depth)[1]
        if container.kind == "optional":
            return None if value is None else self._content(value, container.element, depth)
        if not isinstance(value, list if container.kind == "sequence" else dict):
            raise _unexpected(value, str(container))
        if isinstance(value, list):
            return [self._content(element, container.element, depth) for element in value]
        keys = list(value) if container.key is String else map(_integer_key, value)
        elements = (self._content(element, container.element, depth) for element in value.values())
        return dict(zip(keys, elements, strict=True))

    def _untyped(self, value: Any, depth: int) -> Any:
        if isinstance(value, list | dict):
            self._limits._check_depth(depth + 1)
        if isinstance(value, list):
            return [self._untyped(element, depth + 1) for element in value]
        if isinstance(value, dict):
            return {key: self._untyped(element, depth + 1) for key, element in value.items()}
        return float(value) if isinstance(value, float) else value

    def _spend(self, size: int) -> None:
        self._bytes += size
        self._limits._check_bytes(self._bytes)


def _distinct(function: Callable[[Any], Any], values: list[Any]) -> set[Any]:
    """The results of `function`. Other threads can run only between the steps."""
    if len(values) <= _STEP_VALUES:
        return set(map(function, values))
    steps = range(0, len(values), _STEP_VALUES)
    return set().union(*(set(map(function, values[at : at + _STEP_VALUES])) for at in steps))


def _implied_type(values: list[Any], classes: set[type]) -> type[DataType] | None:
    if dict in classes:
        return String if all(type(v) is str or _is_base64(v) for v in values) else Map
    if classes == {int}:
        return UInt64 if max(values) >= 2**63 else Int64
    if classes == {str}:
        return String
    return Boolean if classes == {bool} else None


def _null_error(dtype: type[DataType] | None, classes: set[type]) -> DTypeError:
    """The refusal of a null, with what can stand for a missing value of this type."""
    is_text = dtype is String if dtype else str in classes
    has_nan = _has_nan(dtype.real) if dtype else classes <= {type(None), int, float, Unquoted}
    if has_nan:
        fix = 'Write NaN as "NaN".'
    elif is_text:
        fix = 'Write an empty string as "".'
    else:
        fix = "Give each element a value."
    return DTypeError(f"A tensor has no null values. {fix}")


def _has_nan(dtype: type[DataType]) -> bool:
    return dtype._kind == "float" and bool(np.isnan(dtype.cast(math.nan)))


def _is_base64(value: Any) -> bool:
    return isinstance(value, dict) and len(value) == 1 and isinstance(value.get("b64"), str)


def _string(value: Any) -> str | bytes:
    if isinstance(value, str):
        return value
    if not _is_base64(value):
        raise _unexpected(value, 'a string or {"b64": "..."}')
    try:
        # Either alphabet, with or without padding and line breaks.
        letters = "".join(value["b64"].split()).rstrip("=")
        return base64.b64decode(letters + "=" * (-len(letters) % 4), b"-_", validate=True)
    except ValueError:
        raise DecodeError(f"{value['b64']!r:.60} is not base64.") from None


def _numbers(values: list[Any], classes: set[type], dtype: type[DataType]) -> Array:
    if str in classes and dtype._kind == "float":
        values = [Unquoted(v) if type(v) is str and v in _SPECIAL else v for v in values]
        classes = set(map(type, values))
    accepted = _ACCEPTED[dtype._kind]
    if not classes <= accepted:
        raise _unexpected(next(v for v in values if type(v) not in accepted), str(dtype))
    if (array := _plain_numbers(values, classes, dtype)) is not None:
        return array
    if dtype._kind == "float" and int in classes:  # JSON has one kind of number, which rounds.
        values, classes = [_rounded(value) for value in values], {float, *classes}
    array = convert(values, dtype)[1]
    if float in classes and any(type(values[i]) is float for i in np.flatnonzero(np.isinf(array))):
        raise InputError(f'A number is out of range for {dtype}. Write infinity as "Infinity".')
    return array


def _rounded(number: float) -> float:
    try:
        return float(number) if type(number) is int else number
    except OverflowError:
        return math.inf


def _plain_numbers(values: list[Any], classes: set[type], dtype: type[DataType]) -> Array | None:
    """What `convert` would give, several times sooner, for values that raise no question."""
    if dtype not in _STRUCT_CODES:
        return None
    if len(values) > _STEP_VALUES:
        steps = range(0, len(values), _STEP_VALUES)
        parts = [_plain_numbers(values[at : at + _STEP_VALUES], classes, dtype) for at in steps]
        plain = [part for part in parts if part is not None]
        return np.concatenate(plain) if len(plain) == len(parts) else None
    try:
        # Every value is at most the norm, and so is finite.
        if dtype._kind == "float" and not math.hypot(*values) < math.inf:
            return None
        packed = struct.pack(f"={len(values)}{_STRUCT_CODES[dtype]}", *values)
    except (OverflowError, struct.error):
        return None
    return np.frombuffer(packed, dtype.numpy)


def _integer_key(key: str) -> int:
    if not (key.removeprefix("-").isdecimal() and len(key) <= 20):
        raise _unexpected(key, "an integer as the key")
    return int(key)


def _unexpected(value: Any, expected: str) -> DTypeError:
    kinds: dict[type, str] = {dict: "an object", list: "an array"}
    found = kinds.get(type(value)) or f"{json.dumps(value):.60}"
    return DTypeError(f"Expected {expected}, got {found}.")
