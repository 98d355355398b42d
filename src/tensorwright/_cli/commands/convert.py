"""`tensorwright convert`."""

import io
import sys
from pathlib import Path
from typing import Annotated

import typer

from tensorwright._base.errors import InputError
from tensorwright._base.files import atomic_write
from tensorwright._cli import tensor_files
from tensorwright._cli.call_files import blaming, check_destination
from tensorwright._tensor import tensor
from tensorwright._wire import FORMATS, Encoding
from tensorwright.dtypes._lookup import dtype as find_dtype

_STREAM = Path("-")
_FORMATS = ", ".join(tensor_files.FILE_FORMATS)


def command(
    source: Annotated[
        Path,
        typer.Argument(metavar="IN", help="x.npy, x.json, x.FORMAT.pb, or - for standard input."),
    ],
    target: Annotated[
        Path, typer.Argument(metavar="OUT", help="The same, or - for standard output.")
    ],
    source_format: Annotated[
        str | None, typer.Option("--from", metavar="FORMAT", help=f"IN's format: {_FORMATS}.")
    ] = None,
    target_format: Annotated[
        str | None, typer.Option("--to", metavar="FORMAT", help="OUT's format.")
    ] = None,
    dtype: Annotated[
        str | None,
        typer.Option(help="The type of JSON's values, or one to convert to without loss."),
    ] = None,
    encoding: Annotated[
        Encoding | None,
        typer.Option(help="Where a message holds its values.", show_default="the format's usual"),
    ] = None,
    limit: tensor_files.Limits = None,
) -> None:
    """Convert a tensor between .npy, JSON, and TensorFlow's, Hydrosphere's and ONNX's messages."""
    reading, writing = _format(source, source_format), _format(target, target_format)
    if encoding and writing not in FORMATS:
        raise InputError(f"--encoding applies to the wire formats, not to {writing}.")
    wanted = None if dtype is None else find_dtype(dtype)
    limits = tensor_files.parse_limits(limit)
    if target != _STREAM:
        check_destination(target, [source])
    data = sys.stdin.buffer.read() if source == _STREAM else source.read_bytes()
    with blaming(str(source)):
        value = tensor(tensor_files.decode(data, reading, wanted, limits), wanted)
    if target == _STREAM:
        content = io.BytesIO()  # NumPy cannot write straight to a pipe.
        tensor_files.write(content, value, writing, encoding)
        sys.stdout.buffer.write(content.getbuffer())
    else:
        with atomic_write(target) as file:
            tensor_files.write(file, value, writing, encoding)


def _format(path: Path, flag: str | None) -> str:
    given = tensor_files.checked_format(flag)
    return given or ("json" if path == _STREAM else tensor_files.format_from_name(path))
