"""Cells to values of an input's type, by the rule for incoming data.

Whole columns convert at once. Only a cell that is probably bad is looked at alone.
"""

import re
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tensorwright._base.errors import DTypeError, Error, InputError
from tensorwright._tables.arrow_types import is_binary, is_text
from tensorwright._tables.chunk import Cells, Coded, NumberFormat, as_arrow
from tensorwright._tables.numbers import FALSE, MISSING, TRUE, plain_numbers, split_amount, tidied
from tensorwright._tensor.incoming import Array, convert
from tensorwright.dtypes import DataType, Float64, String

CellErrors: TypeAlias = dict[int, Error]
"""Errors by position. The value at such a position is a stand-in."""

_MISSING = pa.array(MISSING)
_TRUE, _FALSE = pa.array([*TRUE, "1"]), pa.array([*FALSE, "0"])
_FLOAT = r"^[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity|nan)$"
_INTEGER = r"^[+-]?\d{1,400}$"
_SHORT_INTEGER = r"^-?\d{1,18}$"
_FEW_CATEGORIES = 256
_AS_BYTES = {pa.string(): pa.binary(), pa.large_string(): pa.large_binary()}


def _has_nan(dtype: type[DataType]) -> bool:
    """Some of the smallest float types have none."""
    return dtype.numpy.itemsize > 1


def to_values(
    cells: Cells, dtype: type[DataType], number_format: NumberFormat
) -> tuple[Array, CellErrors]:
    """A vector of `dtype` for a column of single values, and the cells that are bad."""
    if isinstance(cells, np.ndarray) and dtype._kind == "float":
        return _floats(cells if cells.dtype.kind == "f" else cells.astype(np.float64), dtype)
    if isinstance(cells, pa.DictionaryArray):
        cells = Coded(_filled(cells.indices.cast(pa.int64()), -1), cells.dictionary)
    if isinstance(cells, Coded):
        return _from_codes(cells, dtype, number_format)
    cells = as_arrow(cells)
    kind = cells.type
    if dtype is String and (is_text(kind) or is_binary(kind) or pa.types.is_null(kind)):
        return _strings(cells), {}
    if cells.null_count == len(cells) > 0 and not pa.types.is_null(kind):
        # pandas makes floats of a column that is all empty, whatever it should hold.
        return to_values(pa.nulls(len(cells)), dtype, number_format)
    if pa.types.is_decimal(kind) and dtype is not String:
        return to_values(cells.cast(pa.string()), dtype, NumberFormat())
    if pa.types.is_null(kind) or is_text(kind):
        return _from_text(cells.cast(pa.large_string()), dtype, number_format)
    if dtype.is_numeric and pa.types.is_boolean(kind):
        return to_values(cells.cast(pa.int8()), dtype, number_format)
    if dtype._kind == "float" and (pa.types.is_floating(kind) or pa.types.is_integer(kind)):
        numbers = cells if pa.types.is_floating(kind) else cells.cast(pa.float64(), safe=False)
        return _floats(numbers.to_numpy(zero_copy_only=False), dtype)
    if dtype._kind == "int" and pa.types.is_integer(kind):
        values, faults = _integers(_filled(cells, 0), dtype)
        return values, faults | _empty(cells, dtype)
    if dtype._kind == "bool" and pa.types.is_boolean(kind):
        return _filled(cells, False), _empty(cells, dtype)
    why = ""
    if dtype._kind == "int" and pa.types.is_floating(kind):
        why = " pandas makes floats of integers if a cell is empty: fill or drop those rows."
    elif pa.types.is_temporal(kind) and dtype.is_numeric:
        why = " A time has no one number: use the unit and the epoch that the model was trained on."
    raise DTypeError(f"Expected {dtype}, got a column of {kind}. Cast it first.{why}")


def _from_codes(
    cells: Coded, dtype: type[DataType], number_format: NumberFormat
) -> tuple[Array, CellErrors]:
    """Each category is converted once, so that equal strings are one object."""
    can_be_empty = dtype is String or (dtype._kind == "float" and _has_nan(dtype))
    if can_be_empty and 0 < len(cells.values) <= max(len(cells), _FEW_CATEGORIES):
        values, faults = to_values(cells.values, dtype, number_format)
        if not faults:
            empty = np.array([b"" if dtype is String else np.nan], values.dtype)
            return np.concatenate([values, empty]).take(cells.codes), {}
    return to_values(as_arrow(cells).dictionary_decode(), dtype, number_format)


def empty_cells(cells: Cells) -> Array:
    """Which cells hold nothing."""
    cells = as_arrow(cells)
    if pa.types.is_dictionary(cells.type):
        return empty_cells(cells.dictionary_decode())
    if is_text(cells.type):
        return _mask(pc.equal(tidied(cells.cast(pa.large_string())), ""))
    return _mask(cells.is_null(nan_is_null=True))


def numbers_in(cells: Cells, number_format: NumberFormat) -> Array:
    """The cells of any column as float64, with NaN for each that is not a number."""
    cells = as_arrow(cells)
    kind, types = cells.type, pa.types
    if types.is_dictionary(kind):
        return numbers_in(cells.dictionary_decode(), number_format)
    if is_text(kind):
        text = plain_numbers(tidied(cells.cast(pa.large_string())), number_format)
        cells = pc.if_else(pc.match_substring_regex(text, _FLOAT), text, None)
    elif not (types.is_integer(kind) or types.is_floating(kind) or types.is_decimal(kind)):
        return np.full(len(cells), np.nan)
    return _filled(cells.cast(pa.float64(), safe=False), np.nan)


def _from_text(
    text: pa.Array, dtype: type[DataType], number_format: NumberFormat
) -> tuple[Array, CellErrors]:
    if (plain := _parse_plain(text, dtype, number_format)) is not None:
        return plain, {}
    tidy = tidied(text)
    if dtype._kind == "bool":
        values, faults = _mask(pc.is_in(tidy, _TRUE)), CellErrors()
        valid = values | _mask(pc.is_in(tidy, _FALSE))
    else:
        parse = _parse_floats if dtype._kind == "float" else _parse_integers
        values, valid, faults = parse(plain_numbers(tidy, number_format), dtype)
    for position in np.flatnonzero(~valid).tolist():
        faults[position] = _unreadable(text[position].as_py(), dtype, number_format)
    return values, faults


def _parse_plain(
    text: pa.Array, dtype: type[DataType], number_format: NumberFormat
) -> Array | None:
    """The numbers, if every cell is spelt as Arrow spells them and is plainly in range."""
    try:
        if dtype._kind == "int" and not text.null_count:
            # Arrow would also read hexadecimal.
            if pc.all(pc.ascii_is_decimal(pc.ascii_ltrim(text, "-"))).as_py():
                values, faults = _integers(text.cast(pa.int64()).to_numpy(), dtype)
                return None if faults else values
        elif dtype._kind == "float" and number_format.decimal == ".":
            numbers: Array = text.cast(pa.float64()).to_numpy(zero_copy_only=False)
            if _has_nan(dtype) and not (np.abs(numbers) > float(dtype.max)).any():
                return numbers.astype(dtype.numpy)
    except pa.ArrowInvalid:
        pass
    return None


def _parse_floats(text: pa.Array, dtype: type[DataType]) -> tuple[Array, Array, CellErrors]:
    readable = pc.match_substring_regex(text, _FLOAT)
    numbers = pc.if_else(readable, text, "nan").cast(pa.float64()).to_numpy()
    values, faults = _floats(numbers, dtype)
    for position in np.flatnonzero(np.isinf(numbers)).tolist():
        if "inf" not in (cell := text[position].as_py()):
            faults[position] = InputError(f"{cell:.60} is out of range for {dtype}.")
    return values, _mask(readable) | _mask(pc.is_in(text, _MISSING)), faults


def _parse_integers(text: pa.Array, dtype: type[DataType]) -> tuple[Array, Array, CellErrors]:
    # A decimal type spells zero as 0E-10.
    text = pc.replace_substring_regex(text, r"^(?:\+|(-))?(?:(\d+)(?:\.0*)?|(0)e-\d+)$", r"\1\2\3")
    short = pc.match_substring_regex(text, _SHORT_INTEGER)
    values, faults = _integers(pc.if_else(short, text, "0").cast(pa.int64()).to_numpy(), dtype)
    valid = _mask(pc.match_substring_regex(text, _INTEGER))
    long = np.flatnonzero(valid & ~_mask(short))
    numbers = np.array([*map(int, text.take(long).to_pylist())], object)
    values = values.copy()
    values[long], beyond = _integers(numbers, dtype)
    return values, valid, faults | {int(long[at]): error for at, error in beyond.items()}


def _floats(numbers: Array, dtype: type[DataType]) -> tuple[Array, CellErrors]:
    if numbers.dtype == dtype.numpy or dtype is Float64:
        return np.ascontiguousarray(numbers, dtype.numpy), {}
    with np.errstate(all="ignore"):
        values = numbers.astype(dtype.numpy)
        doubtful = np.abs(numbers) > float(dtype.max)
    if not _has_nan(dtype):
        doubtful |= np.isnan(numbers)
    positions = np.flatnonzero(doubtful)
    return values, _refusals(positions, numbers[positions].tolist(), dtype)


def _integers(numbers: Array, dtype: type[DataType]) -> tuple[Array, CellErrors]:
    if numbers.dtype == dtype.numpy:
        return numbers, {}
    low, high = int(dtype.min), int(dtype.max)
    beyond = (numbers < low) | (numbers > high)
    positions = np.flatnonzero(beyond)
    faults = _refusals(positions, numbers[positions].tolist(), dtype)
    return (np.where(beyond, 0, numbers) if faults else numbers).astype(dtype.numpy), faults


def _refusals(positions: Array, numbers: Sequence[float], dtype: type[DataType]) -> CellErrors:
    """The numbers that the rule for incoming data refuses, found by bisection."""
    try:
        convert(numbers, dtype)
    except Error as error:
        if len(numbers) == 1:
            return {int(positions[0]): error.with_traceback(None)}
        half = len(numbers) // 2
        first = _refusals(positions[:half], numbers[:half], dtype)
        return first | _refusals(positions[half:], numbers[half:], dtype)
    return {}


def _strings(cells: pa.Array) -> Array:
    same_layout = _AS_BYTES.get(cells.type)
    return _filled(cells.view(same_layout) if same_layout else cells.cast(pa.large_binary()), b"")


def _filled(cells: pa.Array, value: object) -> Array:
    whole = cells.fill_null(value) if cells.null_count else cells
    array: Array = whole.to_numpy(zero_copy_only=False)
    return array


def _mask(booleans: pa.Array) -> Array:
    return _filled(booleans, False)


def _empty(cells: pa.Array, dtype: type[DataType]) -> CellErrors:
    positions = np.flatnonzero(_mask(cells.is_null())).tolist() if cells.null_count else []
    return dict.fromkeys(positions, _unreadable(None, dtype, NumberFormat()))


def _unreadable(cell: str | None, dtype: type[DataType], number_format: NumberFormat) -> Error:
    if not (cell and cell.strip()):
        return InputError(f"Expected {dtype}, got an empty cell. Only floats and strings may be.")
    marked = dtype._kind == "float" and re.fullmatch(r"\s*[+-]?\d*[.,][\d.,]+\s*", cell)
    fix = ""
    if marked and number_format.detected:
        fix = " If the decimal mark was misjudged, pass --decimal."
    elif dtype.is_numeric and (sign := split_amount(cell)[0]) and sign != number_format.currency:
        fix = " An amount is read as a number only in a file whose whole column has that one sign."
    return DTypeError(f"Expected {dtype}, got {cell[:60]!r}.{fix}")
