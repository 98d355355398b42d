"""Finding a format by its name, or from a message."""

from typing import Literal, TypeAlias

from tensorwright._base.errors import InputError, listing, no_such
from tensorwright._wire.format import Format
from tensorwright._wire.hydrosphere import Hydrosphere2, Hydrosphere3
from tensorwright._wire.onnx import Onnx
from tensorwright._wire.schema import message_name
from tensorwright._wire.tensorflow import TensorFlow

FormatName: TypeAlias = Literal["tensorflow", "hydrosphere2", "hydrosphere3", "onnx"]

FORMATS: dict[str, Format] = {
    format.name: format for format in (TensorFlow(), Hydrosphere2(), Hydrosphere3(), Onnx())
}
_BY_MESSAGE = {format.message_name: format for format in FORMATS.values()}


def format_named(name: str) -> Format:
    """The format called `name`."""
    try:
        return FORMATS[name]
    except (KeyError, TypeError):
        raise InputError(no_such("format", name, FORMATS)) from None


def format_of(message: object) -> Format:
    """The format of a message from any library, known by its descriptor."""
    name = message_name(message)
    if name not in _BY_MESSAGE:
        hint = " Serialized messages go to from_bytes." if isinstance(message, bytes) else ""
        raise InputError(f"Expected a message of type {listing(_BY_MESSAGE)}; got {name}.{hint}")
    return _BY_MESSAGE[name]
