"""Reading a call's inputs from arguments and files, and writing its outputs."""

import codecs
import json
import math
import os
import re
import zipfile
import zlib
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import quote

from tensorwright._base.errors import (
    DecodeError,
    Error,
    InputError,
    listing,
    no_such,
    with_context,
)
from tensorwright._base.files import AUDIO_SUFFIXES, PICTURE_SUFFIXES, TABLE_SUFFIXES, atomic_write
from tensorwright._base.json_text import parse_json
from tensorwright._cli import tensor_files
from tensorwright._model import Model
from tensorwright._tensor import Field, Signature, Tensor
from tensorwright._tensor.conversations import MESSAGES, spell_conversations
from tensorwright._tensor.json_reader import JsonReader
from tensorwright._tensor.tensor import from_record
from tensorwright._wire import DecodeLimits
from tensorwright.dtypes import String

_NAMED_SUFFIXES = (".json", ".npz")
"""Of the files that hold several values by name."""
_TEXT_SUFFIXES = (".txt", ".md")
_JSON_START = re.compile(r'\s*([\[{]|".*"\s*\Z)', re.DOTALL)
_PLACEHOLDER = "{name}"
_USE_BATCH = "To score a table, use tensorwright batch MODEL TABLE -o OUTPUT."


def read_inputs(
    arguments: Sequence[str] | None,
    signature: Signature,
    wire_format: str | None = None,
    limits: DecodeLimits | None = None,
) -> dict[str, Any]:
    """Read files of named values, `name=FILE` and inline `name=JSON` or `name=TEXT`."""
    values: dict[str, Any] = {}
    strings: dict[str, list[bytes]] = {}
    for argument in arguments or ():
        name, equals, text = argument.partition("=")
        takes_strings = name in signature.inputs and signature.inputs[name].dtype is String
        if equals and takes_strings and (string := _one_string(text)) is not None:
            strings.setdefault(name, []).append(string)
            continue
        with blaming(argument):
            found = _read_argument(
                argument, signature.inputs, wire_format, limits or DecodeLimits()
            )
        if repeated := found.keys() & values.keys():
            raise InputError(f"Input {min(repeated)!r} is given twice.")
        values |= found
    for name, given in strings.items():
        if name in values:
            raise InputError(f"Input {name!r} is given twice.")
        is_scalar = signature.inputs[name].shape.rank == 0 and len(given) == 1
        values[name] = given[0] if is_scalar else given
    return values


def _one_string(text: str) -> bytes | None:
    """Plain text, or the bytes of a picture, a recording or a text file. `None` for a tensor."""
    suffix = Path(text).suffix.lower()
    if suffix in PICTURE_SUFFIXES or suffix in AUDIO_SUFFIXES:
        return Path(text).read_bytes()
    if suffix in (".json", ".npy", ".pb") or _JSON_START.match(text):
        return None
    # Unlike Path.is_file, this takes text that is too long to be a name.
    if os.path.isfile(text):  # noqa: PTH113
        if suffix in _TEXT_SUFFIXES:
            return Path(text).read_bytes().removeprefix(codecs.BOM_UTF8)
        problem = f"is a file, and only those that end in {listing(_TEXT_SUFFIXES)} are read"
    elif suffix in (*_TEXT_SUFFIXES, *TABLE_SUFFIXES) and len(text.split()) == 1:
        problem = "looks like a file's name, but there is no such file"
    else:
        return os.fsencode(text)
    raise InputError(f"{text!r} {problem}. For the name itself, write '[{json.dumps(text)}]'.")


def given_or_generated(
    arguments: Sequence[str] | None, model: Model, sizes: Mapping[str, int]
) -> dict[str, Any]:
    """The inputs that the arguments give or, without any, some that the model can run on."""
    from tensorwright._model.examples import example_inputs

    if arguments and sizes:
        raise InputError("--size shapes generated inputs, so it cannot go with given ones.")
    return read_inputs(arguments, model.signature) if arguments else example_inputs(model, sizes)


def outputs_as_json(outputs: Mapping[str, Tensor[Any]]) -> str:
    """One JSON object of the outputs by name."""
    members = (f"{json.dumps(name)}:{tensor.to_json()}" for name, tensor in outputs.items())
    return f"{{{','.join(members)}}}"


def files_named(arguments: Sequence[str] | None) -> list[Path]:
    """Every file that `read_inputs` might read for these arguments."""
    texts = (text for given in arguments or () for text in (given, given.partition("=")[2]))
    return [Path(text) for text in texts if os.path.isfile(text)]  # noqa: PTH113


def check_destination(path: Path, sources: Iterable[Path]) -> None:
    """Refuse a place where no file can be written, or where one of `sources` would be lost."""
    if not path.parent.is_dir():
        raise InputError(f"There is no folder {path.parent} to write {path.name} in.")
    if path.is_dir():
        raise InputError(f"{path} is a folder; name a file to write.")
    if not path.exists():
        return
    # A model's folder may hold links to its files, as the hub's cache does.
    places = [path, *path.parent.resolve().joinpath(path.name).parents, *path.resolve().parents]
    for source in sources:
        if source.exists() and any(map(source.samefile, places)):
            what = f"a file of the model in {source}" if source.is_dir() else "an input"
            raise InputError(f"{path} is {what}, and would be overwritten. Name another file.")


def check_output_path(
    path: Path, names: Collection[str], wire_format: str | None, sources: Sequence[Path]
) -> None:
    """Refuse, before any work is done, a file that these outputs should not be written to."""
    for own in [path] if _holds_named_values(path) else [_path_for(name, path) for name in names]:
        check_destination(own, sources)
    if _holds_named_values(path):
        format = path.suffix.lower()
    elif path.suffix.lower() in tensor_files.SUFFIXES or wire_format:
        format = tensor_files.format_from_name(path, wire_format)
        if len(names) > 1 and _PLACEHOLDER not in path.name:
            raise InputError(
                f"{path.name} holds one tensor, but the outputs are {listing(names)}. Choose one "
                f"with --outputs, or put {_PLACEHOLDER} in the file's name to write one for each."
            )
    else:
        raise InputError(
            f"Expected the output file to end in .json or .npz, or for one tensor in .npy or .pb; "
            f"got {path}."
        )
    if wire_format not in (None, format):
        raise InputError(f"--to {wire_format} contradicts the name {path.name}.")


def write_outputs(outputs: Mapping[str, Tensor[Any]], path: Path, wire_format: str | None) -> None:
    """Write the outputs in the format that the file's name says: all of them, or none."""
    with ExitStack() as files:
        if not _holds_named_values(path):
            format = tensor_files.format_from_name(path, wire_format)
            for name, tensor in outputs.items():
                own = _path_for(name, path)
                with blaming(f"Output {name!r}"):
                    tensor_files.write(files.enter_context(atomic_write(own)), tensor, format)
            return
        file = files.enter_context(atomic_write(path))
        if path.suffix.lower() == ".json":
            file.write(outputs_as_json(outputs).encode() + b"\n")
            return
        # np.savez would take an output called "file" for its own argument.
        archive = files.enter_context(zipfile.ZipFile(file, "w"))
        for name, tensor in outputs.items():
            with (
                blaming(f"Output {name!r}"),
                archive.open(f"{name}.npy", "w", force_zip64=True) as member,
            ):
                tensor_files.write(member, tensor, "npy")


@contextmanager
def blaming(culprit: str) -> Iterator[None]:
    """Start the message of any error in the block with what it is about."""
    try:
        yield
    except Error as error:
        raise with_context(f"{culprit:.80}", error) from None


def _path_for(output: str, pattern: Path) -> Path:
    return pattern.parent / pattern.name.replace(_PLACEHOLDER, quote(output, safe=""))


def _holds_named_values(path: Path) -> bool:
    suffix = path.suffix.lower()
    return suffix == ".npz" or (suffix == ".json" and _PLACEHOLDER not in path.name)


def _read_argument(
    argument: str, fields: Mapping[str, Field], wire_format: str | None, limits: DecodeLimits
) -> dict[str, Any]:
    name, equals, text = argument.partition("=")
    if not equals or (name not in fields and _is_named_file(argument)):
        return _read_named(Path(argument), fields, limits)
    if name not in fields:
        raise InputError(no_such("input", name, fields))
    path = Path(text)
    if path.suffix.lower() in (".npy", ".pb"):
        format = tensor_files.format_from_name(path, wire_format)
        return {name: tensor_files.decode(path.read_bytes(), format, None, limits)}
    is_file = path.suffix.lower() == ".json"
    value = parse_json(path.read_bytes()) if is_file else _inline(fields[name], text)
    return {name: _from_json(name, value, fields, limits)}


def _inline(field: Field, text: str) -> Any:
    try:
        return parse_json(text) if text else None
    except DecodeError as error:
        advice = "Write a number such as 0.5, true, false, null, or a list such as '[1, 2]'."
        if field.dtype is String:
            advice = f"""Quote text as in {field.name}='["text"]'."""
        raise DecodeError(f"{error} {advice}") from None


def _is_named_file(text: str) -> bool:
    return Path(text).suffix.lower() in _NAMED_SUFFIXES and Path(text).is_file()


def _read_named(path: Path, fields: Mapping[str, Field], limits: DecodeLimits) -> dict[str, Any]:
    if path.suffix.lower() == ".npz":
        return _read_npz(path, limits)
    if path.suffix.lower() != ".json":
        if path.suffix.lower() in TABLE_SUFFIXES:
            raise InputError(_USE_BATCH)
        example = next(iter(fields), "name")
        raise InputError(
            f"Expected an .npz or .json file of named values, or a name: {example}={path}."
        )
    members = parse_json(path.read_bytes())
    if not isinstance(members, dict):
        expected = "Expected a JSON object of inputs by name. For one input, write name=FILE."
        raise InputError(f"{expected} {_USE_BATCH}")
    return {name: _from_json(name, value, fields, limits) for name, value in members.items()}


def _from_json(name: str, value: Any, fields: Mapping[str, Field], limits: DecodeLimits) -> Any:
    if name not in fields:
        return value  # The signature's check says what is wrong with the name.
    with blaming(f"Input {name!r}"):
        field = fields[name]
        if name == MESSAGES and field.dtype is String:
            value = spell_conversations(value)
        if field.shape.rank == 1 and not isinstance(value, list | dict):
            value = _one_row(value, field)
        return None if value is None else from_record(JsonReader(limits).read(value, field))


def _one_row(cell: object, field: Field) -> list[object] | None:
    """A single value for an input that is a vector, read as a table's cell would be."""
    if cell is None:
        empty = "" if field.dtype is String else math.nan if field.dtype.is_floating_point else None
        return None if field.optional or empty is None else [empty]
    return [int(cell) if isinstance(cell, bool) and field.dtype.is_numeric else cell]


def _read_npz(path: Path, limits: DecodeLimits) -> dict[str, Any]:
    arrays = {}
    try:
        with zipfile.ZipFile(path) as archive:
            for member in archive.namelist():
                with blaming(member), archive.open(member) as file:
                    arrays[member.removesuffix(".npy")] = tensor_files.read_npy(file, limits)
    except (EOFError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        raise DecodeError(f"It is not a valid .npz file: {error}") from None
    return arrays
