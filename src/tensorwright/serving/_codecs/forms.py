"""Multipart forms, as `curl --form` sends them."""

from typing import Any

from python_multipart import create_form_parser
from python_multipart.multipart import MultipartState

from tensorwright._base.errors import DecodeError

_MOST_PARTS = 64
_MOST_FIELD_BYTES = 2**16


def read_form(body: bytes, content_type: bytes) -> tuple[dict[str, str], dict[str, bytes]]:
    """A form's fields and its files, by name. Nothing is written to disk."""
    fields: dict[str, str] = {}
    files: dict[str, bytes] = {}

    def name_of(part: Any) -> str:
        name: str = part.field_name.decode()
        if name in fields or name in files:
            raise DecodeError(f"it has {name!r:.60} twice")
        if len(fields) + len(files) == _MOST_PARTS:
            raise DecodeError(f"it has over {_MOST_PARTS} parts")
        return name

    def on_field(part: Any) -> None:
        fields[name_of(part)] = (part.value or b"").decode()

    def on_file(part: Any) -> None:
        files[name_of(part)] = part.file_object.getvalue()

    if not content_type.startswith(b"multipart/form-data"):
        raise DecodeError("Expected a body of multipart/form-data, as curl --form sends.")
    limits = {"MAX_MEMORY_FILE_SIZE": len(body), "MAX_FIELD_SIZE": _MOST_FIELD_BYTES}
    try:
        parser = create_form_parser({"Content-Type": content_type}, on_field, on_file, limits)
        parser.write(body)
        parser.finalize()
        if parser.parser.state != MultipartState.END:  # type: ignore[union-attr]
            raise DecodeError("it ends too soon")
    except ValueError as error:
        raise DecodeError(f"The form cannot be read: {error}") from None
    return fields, files
