"""Files of one tensor: .npy, JSON, or a message in a wire format."""

import dataclasses
import io
import math
import tokenize
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Annotated, Any, cast

import numpy as np
import typer

from tensorwright._base.errors import DecodeError, DTypeError, InputError, listing, suggestion
from tensorwright._base.json_text import parse_json
from tensorwright._cli.options import assignments
from tensorwright._tensor import Field, Tensor, tensor
from tensorwright._tensor.incoming import Array
from tensorwright._tensor.json_reader import JsonReader
from tensorwright._tensor.tensor import from_record
from tensorwright._wire import FORMATS, DecodeLimits, Encoding, FormatName
from tensorwright.dtypes import DataType, Float64, String

FILE_FORMATS = ("npy", "json", *FORMATS)
SUFFIXES = (".npy", ".json", ".pb")
_EXACT_INTEGERS = 2**53
"""float64 holds every integer below this."""

Limits = Annotated[
    list[str] | None,
    typer.Option(
        "--limit", metavar="NAME=N", help="Set max_bytes, max_fill_bytes, max_rank or max_depth."
    ),
]


def parse_limits(items: Sequence[str] | None, defaults: DecodeLimits | None = None) -> DecodeLimits:
    """Read `--limit`. The limits that it does not name keep their `defaults`."""
    limits = assignments("--limit", items)
    names = [field.name for field in dataclasses.fields(DecodeLimits)]
    for name, text in limits.items():
        if name not in names or not (text.isdecimal() and len(text) < 20):
            raise InputError(
                f"Expected --limit NAME=N, with a whole number and one of {listing(names)}; "
                f"got {name}={text}."
            )
    given = {name: int(text) for name, text in limits.items()}
    return dataclasses.replace(defaults or DecodeLimits(), **given)


def checked_format(name: str | None, known: Sequence[str] = FILE_FORMATS) -> str | None:
    """A flag's format, which must be one of `known`."""
    if name is not None and name not in known:
        raise InputError(
            f"Expected one of the formats {listing(known)}; got {name!r}.{suggestion(name, known)}"
        )
    return name


def format_from_name(path: Path, wire_format: str | None = None) -> str:
    """The format that a name such as x.npy or x.onnx.pb gives; `wire_format` is a plain .pb's."""
    *_, inner, last = ["", "", *(suffix[1:].lower() for suffix in path.suffixes)]
    if last in ("npy", "json"):
        return last
    if last == "pb" and inner in FORMATS:
        return inner
    if wire_format:
        return wire_format
    # A message does not say what it is, and one format's bytes can be valid in another.
    raise InputError(
        f"The name {path.name!r} does not say the format. End it in .npy, .json or .FORMAT.pb, or "
        f"give --from FORMAT to read and --to FORMAT to write. FORMAT is one of {listing(FORMATS)}."
    )


def decode(
    data: bytes, format: str, like: type[DataType] | Field | None, limits: DecodeLimits
) -> Tensor[Any]:
    """Read a file's content. JSON has no types of its own, and takes them from `like`."""
    if format == "json":
        return Tensor.from_json(data, like, limits=limits) if like else _unrounded(data, limits)
    if format == "npy":
        return tensor(read_npy(io.BytesIO(data), limits), copy=False)
    return Tensor.from_bytes(data, cast("FormatName", format), limits=limits)


def write(
    file: IO[bytes], value: Tensor[Any], format: str, encoding: Encoding | None = None
) -> None:
    """Write a file's content."""
    if format == "json":
        file.write(value.to_json().encode() + b"\n")
    elif format == "npy":
        np.lib.format.write_array(file, _storable(value), allow_pickle=False)
    else:
        file.write(value.to_bytes(cast("FormatName", format), encoding=encoding))


def read_npy(file: IO[bytes], limits: DecodeLimits) -> Array:
    """Read an .npy file, checking its header against the limits first."""
    npy = np.lib.format
    try:
        first_version = npy.read_magic(file) == (1, 0)
        read_header = npy.read_array_header_1_0 if first_version else npy.read_array_header_2_0
        shape, _, dtype = read_header(file)
        if dtype.hasobject:
            raise DecodeError(
                "It holds pickled objects, which are never loaded. Save strings as "
                "array.astype(str), or use JSON."
            )
        limits._check_rank(len(shape))
        limits._check_bytes(math.prod(shape) * max(dtype.itemsize, 1))
        file.seek(0)
        array: Array = npy.read_array(file, allow_pickle=False)
    except DecodeError:
        raise
    except (ValueError, TypeError, OverflowError, SyntaxError, tokenize.TokenError) as error:
        raise DecodeError(f"It is not a valid .npy file: {error}") from None
    return array


def _unrounded(data: bytes, limits: DecodeLimits) -> Tensor[Any]:
    """JSON for which no type was asked. Its fractions are doubles, and float32 would round them."""
    document = parse_json(data)
    dtype, array = JsonReader(limits, floats=Float64).read(document, None)
    if dtype is Float64 and (large := np.abs(array) >= _EXACT_INTEGERS).any():
        for number in np.array(document, object)[large]:
            if isinstance(number, int) and float(number) != number:
                raise DTypeError(
                    f"It has fractions, and float64 cannot hold its integer {number}. "
                    "To round it, give --dtype float64."
                )
    return from_record((dtype, array))


def _storable(value: Tensor[Any]) -> Array:
    """The tensor as an array that .npy holds whole, without pickling."""
    if value.dtype is String and not any(element.endswith(b"\0") for element in value.data):
        try:
            return value.numpy().astype(str)
        except InputError:
            return value._array.astype(bytes)
    if value.dtype._bits is None or value.dtype.scalar_type.__module__ != "numpy":
        lost = "strings that end in a zero byte" if value.dtype is String else value.dtype
        raise DTypeError(f"NumPy's files cannot hold {lost}; write .json or a wire format.")
    return value.numpy()
