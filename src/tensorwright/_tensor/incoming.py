"""The one rule for data that comes in: it converts without loss, or is refused.

Arrays that leave this module have the data type's own NumPy dtype, in native byte order.
Strings are object arrays of `bytes`.
"""

import contextlib
import itertools
import sys
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tensorwright._base.errors import DTypeError, Error, InputError, ShapeError
from tensorwright.dtypes import Boolean, Complex64, DataType, Float32, Int64, String
from tensorwright.dtypes._lookup import from_numpy

Array: TypeAlias = NDArray[Any]

_ADVICE = {
    "NoneType": ' A missing text is "", and a missing float is NaN.',
    "Path": " For an input that takes a file, pass path.read_bytes().",
    "_IOBase": " For an input that takes a file, pass file.read().",
    "Image": " Pass its file's bytes: path.read_bytes(), or those of an io.BytesIO that it is"
    " saved to.",
    **dict.fromkeys(("generator", "map", "set", "dict_values"), " Pass list(value)."),
}
"""For values that people often pass, by the name of their class."""
_DEFAULT_TYPES: dict[str, type[DataType]] = {
    "string": String,
    "complex": Complex64,
    "float": Float32,
    "int": Int64,
    "bool": Boolean,
}
_ACCEPTED_KINDS = {
    "bool": {"bool"},
    "int": {"int"},
    "float": {"int", "float"},
    "complex": {"int", "float", "complex"},
    "string": {"string"},
}
_BUILTIN_KINDS = (
    (bool, "bool"),
    (int, "int"),
    (float, "float"),
    (complex, "complex"),
    (str, "string"),
    (bytes, "string"),
)


def convert(data: object, dtype: type[DataType] | None) -> tuple[type[DataType], Array]:
    """Make an array of `dtype`, or of the type that `data` implies. It may share its memory."""
    # NumPy imports `ma` on first use, which is slow. Until then there is no masked array.
    if isinstance(data, getattr(sys.modules.get("numpy.ma"), "MaskedArray", ())):
        raise DTypeError("A masked array would lose its mask; pass data.filled(value).")
    if dtype is String:
        data = _whole_string(data)
        if isinstance(data, list | tuple) and not set(map(type, data)) <= {str, bytes}:
            data = [*map(_whole_string, data)]
    if isinstance(data, list | tuple) and (arrays := _arrays_in(data)):
        return _stack(data, dtype or _shared_type(arrays))
    if isinstance(data, np.generic) or not hasattr(data, "__array__"):
        return _convert_values(data, dtype)
    array = np.asarray(data)
    if array.dtype.kind in "OSUT":
        textual = dtype is None and array.dtype.kind != "O"
        return _convert_values(array.astype(object, copy=False), String if textual else dtype)
    source = from_numpy(array.dtype)
    return dtype or source, convert_array(array, source, dtype or source)


def _whole_string(value: object) -> object:
    """NumPy would take a buffer or a picture apart into numbers."""
    if isinstance(value, bytearray | memoryview):
        return bytes(value)
    if hasattr(value, "__array_interface__") and not hasattr(value, "__array__"):
        raise _foreign(type(value), String)
    return value


def _arrays_in(level: Sequence[Any]) -> list[Any]:
    """The arrays among nested lists. A list that starts with a scalar has none, or is ragged."""
    arrays: list[Any] = []
    while _holds_rows(level):
        if not set(map(type, level)) <= {list, tuple}:
            arrays += filter(_is_array, level)
            level = [part for part in level if isinstance(part, list | tuple)]
        level = [*itertools.chain.from_iterable(level)] if level and _holds_rows(level[0]) else []
    return arrays


def _holds_rows(values: Sequence[Any]) -> bool:
    return bool(values) and (isinstance(values[0], list | tuple) or _is_array(values[0]))


def _is_array(value: Any) -> bool:
    return hasattr(value, "__array__") and getattr(value, "shape", None) != ()


def _shared_type(arrays: list[Any]) -> type[DataType]:
    first, *others = dict.fromkeys(convert(array, None)[0] for array in arrays)
    if others:
        raise DTypeError(f"The list holds arrays of {first} and of {others[0]}; give one dtype.")
    return first


def _stack(rows: Sequence[Any], dtype: type[DataType]) -> tuple[type[DataType], Array]:
    """An array in a list converts as it would alone."""
    arrays = [convert(row, dtype)[1] for row in rows]
    if len({array.shape for array in arrays}) > 1:
        raise _ragged()
    return dtype, np.stack(arrays)


def is_plain(dtype: np.dtype[Any]) -> bool:
    """Whether an array of this NumPy type is valid whatever it holds."""
    return dtype.kind not in "Ob"


def convert_array(array: Array, source: type[DataType], target: type[DataType]) -> Array:
    """Convert an array of type `source`: integers must fit, and floats only widen."""
    if source is target:
        if array.dtype.kind == "b" and array.view(np.uint8).max(initial=0) > 1:
            return np.asarray(array.view(np.uint8) != 0)  # Pillow's true is 255, and engines' is 1.
        return array.astype(target.numpy, copy=False)
    if source._kind == target._kind == "int" and not source.is_quantized:
        whole = array if array.dtype.kind in "iu" else array.astype(np.int8)
        if whole.size:
            _check_range(int(whole.min()), int(whole.max()), target)
        return whole.astype(target.numpy, copy=False)
    if _widens(source, target):
        return array.astype(target.numpy)
    fix = ""
    if source._bits and target._bits:
        module = "np" if target.numpy.type.__module__ == "numpy" else "ml_dtypes"
        code = f"np.asarray(value).astype({module}.{target.numpy.name})"
        fix = f" If that is what you mean, write {code}."
    elif target is String and source._bits:
        fix = " A picture or a recording goes in as the bytes of its file, and is decoded here."
    raise DTypeError(f"Expected {target}, got an array of {source}.{fix}")


def _widens(source: type[DataType], target: type[DataType]) -> bool:
    if source._kind != target._kind or not (target.is_floating_point or target.is_complex):
        return False
    wider = (source._bits or 0) < (target._bits or 0)
    return wider and float(source.real.max) <= float(target.real.max)


def _convert_values(data: object, dtype: type[DataType] | None) -> tuple[type[DataType], Array]:
    """Convert scalars and nested lists, whose values count and whose own types do not."""
    try:
        objects = np.asarray(data, dtype=object)
    except ValueError as error:
        raise _ragged() from error
    values = objects.ravel().tolist()
    classes = set(map(type, values))
    if any(issubclass(cls, np.generic) or hasattr(cls, "item") for cls in classes):
        values = [_plain(value) for value in values]
        classes = set(map(type, values))
        objects = object_array(values).reshape(objects.shape)
    kinds = {_kind_of(cls, dtype) for cls in classes}
    if dtype is None:
        dtype = next((t for kind, t in _DEFAULT_TYPES.items() if kind in kinds), Float32)
    if refused := kinds - _ACCEPTED_KINDS.get(dtype._kind, set()):
        value = next(value for value in values if _kind_of(type(value), dtype) in refused)
        found = f"the {type(value).__name__} {value!r:.60}"
        raise DTypeError(f"Expected {dtype}, got {found}.{_cast_hint(value, dtype)}")
    if dtype is String:
        array = objects if classes <= {bytes} else object_array(encode_strings(values))
    elif dtype._kind in ("float", "complex"):
        array = _round(values, dtype, has_integers="int" in kinds)
    else:
        if values and dtype._kind == "int":
            _check_range(min(values), max(values), dtype)
        array = np.array(values, dtype.numpy)
    return dtype, array.reshape(objects.shape)


def _cast_hint(value: object, dtype: type[DataType]) -> str:
    """The cast that would be accepted, with its result, since a cast can lose much."""
    if dtype is String and value != value:  # As pandas marks a gap. A cast would make it a word.
        return _ADVICE["NoneType"]
    try:
        result = dtype.cast(value)
    except Error:
        return ""
    return f" If you mean {_plain(result)!r:.60}, write tw.{dtype!r}.cast(value)."


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic) or getattr(value, "shape", None) == ():
        return value.item()
    return value


def _kind_of(cls: type, wanted: type[DataType] | None) -> str:
    for builtin, kind in _BUILTIN_KINDS:
        if issubclass(cls, builtin):
            return kind
    if issubclass(cls, list | tuple | np.ndarray):
        raise _ragged()
    raise _foreign(cls, wanted)


def advice_for(cls: type) -> str:
    """A sentence on what to pass in place of an object of this class, if it is a common mistake."""
    return next((_ADVICE[x.__name__] for x in cls.__mro__ if x.__name__ in _ADVICE), "")


def _foreign(cls: type, wanted: type[DataType] | None) -> DTypeError:
    expected = "text or bytes" if wanted is String else "numbers, Booleans or strings"
    return DTypeError(f"Expected {expected}; got a {cls.__name__}.{advice_for(cls)}")


def _ragged() -> ShapeError:
    return ShapeError("The nested lists have different lengths; pad them to one length.")


def _check_range(lowest: int, highest: int, dtype: type[DataType]) -> None:
    low, high = _integer_range(dtype)
    if lowest < low or highest > high:
        raise InputError(
            f"{_spell(lowest if lowest < low else highest)} is out of range for {dtype}, "
            f"which holds {low} to {high}."
        )


def _integer_range(dtype: type[DataType]) -> tuple[int, int]:
    count = 1 << (dtype._bits or 0)
    return (0, count - 1) if "uint" in dtype.name else (-count // 2, count // 2 - 1)


def _spell(number: Any) -> str:
    huge = isinstance(number, int) and number.bit_length() > 200
    return f"An integer of {number.bit_length()} bits" if huge else str(number)


def _round(values: list[Any], dtype: type[DataType], *, has_integers: bool) -> Array:
    try:
        exact = np.array(values, np.complex128 if dtype.is_complex else np.float64)
    except OverflowError as error:
        huge = max((value for value in values if isinstance(value, int)), key=abs)
        raise InputError(f"{_spell(huge)} is out of range for {dtype}.") from error
    with np.errstate(all="ignore"):
        rounded = exact.astype(dtype.numpy)
        back = rounded.astype(exact.dtype)
    lost = (np.isnan(exact) != np.isnan(back)) | (np.isinf(exact) != np.isinf(back))
    if (dtype._bits or 0) < 8:  # These types saturate, so an overflow leaves no infinity behind.
        lost |= np.abs(exact) > float(dtype.max)
    if lost.any():
        raise InputError(f"{_spell(values[int(lost.argmax())])} is out of range for {dtype}.")
    if has_integers:
        for index in np.flatnonzero((back != exact) | (np.abs(exact) >= 2.0**53)):
            value = values[index]
            if isinstance(value, int) and value != int(back[index].real):
                raise InputError(
                    f"{dtype} cannot hold the integer {value} exactly. "
                    "Write it as a float to round it."
                )
    return rounded


def object_array(values: list[Any]) -> Array:
    """A vector of exactly these objects, whatever NumPy would make of them."""
    return np.fromiter(values, object, len(values))


def encode_strings(values: list[Any]) -> list[bytes]:
    """Encode text as UTF-8, leaving bytes as they are."""
    try:
        with contextlib.suppress(TypeError):
            return list(map(str.encode, values))
        return [value.encode() if isinstance(value, str) else bytes(value) for value in values]
    except UnicodeEncodeError as error:
        raise InputError(f"{error.object!r:.60} is not valid Unicode; pass it as bytes.") from error


def decode_strings(array: Array) -> Array:
    """Turn an object array of `bytes` into one of `str`."""
    try:
        texts = np.fromiter(map(bytes.decode, array.ravel().tolist()), object, array.size)
    except UnicodeDecodeError as error:
        raise InputError(
            f"The string {error.object!r:.60} is not UTF-8 text. A tensor's `data` gives the bytes."
        ) from error
    return texts.reshape(array.shape)
