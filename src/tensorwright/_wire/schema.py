"""Message classes from the package's .proto files, in a descriptor pool of its own.

The default pool would clash with TensorFlow, onnx and Triton's client, which define the same names.
`scripts/protos.py` compiles each .proto file to the .binpb file beside it that is loaded here.
"""

import importlib
import threading
from functools import cache
from typing import Any, TypeAlias

from tensorwright._base.errors import DecodeError

Message: TypeAlias = Any
"""A protobuf message of any pool. Its fields exist only at run time."""

_loading = threading.Lock()


@cache
def message_class(file: str, name: str) -> Any:
    """The class of the message `name`, which `file` defines, as .proto files import it."""
    from google.protobuf.message_factory import GetMessageClass

    with _loading:
        _load(file)
        return GetMessageClass(_pool().FindMessageTypeByName(name))


def parse(cls: Any, data: bytes) -> Message:
    """Parse `data` as a message of class `cls`, or raise a `DecodeError`."""
    try:
        return cls.FromString(data)
    except _parse_errors() as error:
        name = cls.DESCRIPTOR.full_name
        cause = str(error).removeprefix(f"Error parsing message with type '{name}': ")
        raise DecodeError(
            f"Not a valid {name} message ({cause}). It may be cut short, or in another format."
        ) from None


def message_name(message: object) -> str:
    """The full name of a message's type, or the name of any other object's class."""
    descriptor = None if isinstance(message, type) else getattr(message, "DESCRIPTOR", None)
    return getattr(descriptor, "full_name", type(message).__name__)


def has_unknown_field(message: Message, number: int) -> bool:
    """Whether the message has a field of this number that its own type does not define."""
    from google.protobuf.unknown_fields import UnknownFieldSet

    unknown = UnknownFieldSet(message)
    return any(unknown[index].field_number == number for index in range(len(unknown)))


def _parse_errors() -> tuple[type[Exception], ...]:
    from google.protobuf import message

    return message.DecodeError, UnicodeDecodeError  # The pure-Python runtime raises both.


@cache
def _pool() -> Any:
    from google.protobuf.descriptor_pool import DescriptorPool

    return DescriptorPool()


@cache
def _load(file: str) -> None:
    from importlib import resources

    from google.protobuf.descriptor_pb2 import FileDescriptorProto

    stem = file.removesuffix(".proto")
    if file.startswith("google/protobuf/"):
        module = importlib.import_module(f"{stem.replace('/', '.')}_pb2")
        serialized = module.DESCRIPTOR.serialized_pb
    else:
        package, _, path = stem.partition("/")
        serialized = resources.files(package).joinpath(f"{path}.binpb").read_bytes()
    for dependency in FileDescriptorProto.FromString(serialized).dependency:
        _load(dependency)
    _pool().AddSerializedFile(serialized)
