"""Reading a call's inputs from arguments and files, and writing its outputs."""

import json
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from tensorwright._errors import DecodeError, DTypeError, Error, InputError, with_context
from tensorwright._files import atomic_write
from tensorwright._tensor import Field, Signature, Tensor
from tensorwright._tensor.json_reader import JsonReader, parse_json
from tensorwright._tensor.tensor import from_record
from tensorwright.dtypes import String

OUTPUT_SUFFIXES = (".json", ".npz")


def read_inputs(arguments: Sequence[str] | None, signature: Signature) -> dict[str, Any]:
    """Read files of named values, `name=FILE` and inline `name=JSON`."""
    values: dict[str, Any] = {}
    for argument in arguments or ():
        with _blaming(argument):
            found = _read_argument(argument, signature.inputs)
        if repeated := found.keys() & values.keys():
            raise InputError(f"Input {min(repeated)!r} is given twice.")
        values |= found
    return values


def given_or_generated(
    arguments: Sequence[str] | None, signature: Signature, sizes: Mapping[str, int]
) -> dict[str, Any]:
    """The inputs that the arguments give or, without any, the signature's example."""
    if arguments and sizes:
        raise InputError("--size shapes generated inputs, so it cannot go with given ones.")
    return read_inputs(arguments, signature) if arguments else signature.example(sizes)


def outputs_as_json(outputs: Mapping[str, Tensor[Any]]) -> str:
    """One JSON object of the outputs by name."""
    members = (f"{json.dumps(name)}:{tensor.to_json()}" for name, tensor in outputs.items())
    return f"{{{','.join(members)}}}"


def check_output_path(path: Path) -> None:
    """Refuse, before any work is done, a file that the outputs could not be written to."""
    if path.suffix.lower() not in OUTPUT_SUFFIXES:
        raise InputError(f"Expected the output file to end in .json or .npz; got {path}.")
    if not path.parent.is_dir():
        raise InputError(f"There is no folder {path.parent} to write {path.name} in.")


def write_outputs(outputs: Mapping[str, Tensor[Any]], path: Path) -> None:
    """Write the outputs in the format that the file's name says."""
    with atomic_write(path) as file:
        if path.suffix.lower() == ".json":
            file.write(outputs_as_json(outputs).encode() + b"\n")
            return
        # np.savez would take an output called "file" for its own argument.
        with zipfile.ZipFile(file, "w") as archive:
            for name, tensor in outputs.items():
                array = _storable(name, tensor)
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.lib.format.write_array(member, array, allow_pickle=False)


def _storable(name: str, tensor: Tensor[Any]) -> Any:
    """The tensor as an array that .npy holds whole, without pickling."""
    if tensor.dtype is String and not any(value.endswith(b"\0") for value in tensor.data):
        return tensor.numpy().astype(str)
    if tensor.dtype._bits is None or tensor.dtype.scalar_type.__module__ != "numpy":
        raise DTypeError(f"An .npz file cannot hold this {tensor.dtype} {name!r}; write .json.")
    return tensor.numpy()


def _read_argument(argument: str, fields: Mapping[str, Field]) -> dict[str, Any]:
    name, equals, text = argument.partition("=")
    if not equals or (name not in fields and _is_file(argument)):
        return _read_named(Path(argument), fields)
    suffix = Path(text).suffix.lower()
    if suffix == ".npy":
        return {name: _read_numpy(Path(text), named=False)}
    value = parse_json(Path(text).read_bytes() if suffix == ".json" else text)
    return {name: _from_json(name, value, fields)}


def _is_file(text: str) -> bool:
    return Path(text).suffix.lower() in OUTPUT_SUFFIXES and Path(text).is_file()


def _read_named(path: Path, fields: Mapping[str, Field]) -> dict[str, Any]:
    if path.suffix.lower() == ".npz":
        return dict(_read_numpy(path, named=True))
    if path.suffix.lower() != ".json":
        example = next(iter(fields), "name")
        raise InputError(
            f"Expected an .npz or .json file of named values, or a name: {example}={path}."
        )
    members = parse_json(path.read_bytes())
    if not isinstance(members, dict):
        raise InputError(
            "Expected a JSON object of inputs by name. For one input, write name=FILE."
        )
    return {name: _from_json(name, value, fields) for name, value in members.items()}


def _from_json(name: str, value: Any, fields: Mapping[str, Field]) -> Any:
    if name not in fields or value is None:
        return value  # The signature's check says what is wrong with the name.
    with _blaming(f"Input {name!r}"):
        return from_record(JsonReader().read(value, fields[name]))


def _read_numpy(path: Path, *, named: bool) -> Any:
    with path.open("rb") as file:
        try:
            if not named:
                return np.lib.format.read_array(file, allow_pickle=False)
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
                return dict(archive)
        except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
            if "pickle" in str(error):
                raise DecodeError(
                    "It holds pickled objects, which are never loaded. Save strings as "
                    "array.astype(str), or use JSON."
                ) from None
            raise DecodeError(f"It is not a valid {path.suffix} file: {error}") from None


@contextmanager
def _blaming(culprit: str) -> Iterator[None]:
    try:
        yield
    except Error as error:
        raise with_context(f"{culprit:.80}", error) from None
