"""Named tensors in a message: checks of their names, and protobuf maps of them."""

from collections.abc import Callable, Container, Iterable, Mapping

from tensorwright._base.errors import DecodeError, Error, with_context
from tensorwright._wire import Encoding, Format, Record, encode
from tensorwright._wire.schema import Message

_MAX_NAME_LENGTH = 1024


def check_name(name: str, earlier: Container[str]) -> None:
    """Refuse a tensor's name that came before, or that no model would have."""
    if len(name) > _MAX_NAME_LENGTH:
        raise DecodeError(f"The name {name[:40]!r}... has over {_MAX_NAME_LENGTH:,} characters.")
    if name in earlier:
        raise DecodeError(f"The message has two tensors called {name[:80]!r}.")


def naming_tensor(name: str, error: Error) -> Error:
    """The same error, saying which tensor it concerns."""
    return with_context(f"Tensor {name[:80]!r}", error)


def read_tensors(
    entries: Iterable[Message], decode: Callable[[str, bytes], Record]
) -> dict[str, Record]:
    """Decode a map of tensors; `decode` gets each one's name and bytes."""
    records: dict[str, Record] = {}
    for entry in entries:
        name = entry.name
        check_name(name, records)
        try:
            records[name] = decode(name, entry.tensor)
        except Error as error:
            raise naming_tensor(name, error) from None
    return records


def write_tensors(
    records: Mapping[str, Record], format: Format, encoding: Encoding | None = None
) -> list[dict[str, object]]:
    """The entries of a map of tensors."""
    entries: list[dict[str, object]] = []
    for name, record in records.items():
        try:
            entries.append({"name": name, "tensor": encode(record, format, encoding)})
        except Error as error:
            raise naming_tensor(name, error) from None
    return entries
