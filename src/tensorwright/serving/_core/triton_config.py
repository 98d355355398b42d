"""The settings of Triton's `config.pbtxt` that decide which file is served."""

from pathlib import Path
from typing import Any, NamedTuple

from google.protobuf.text_format import ParseError, Tokenizer

from tensorwright._base.errors import ModelError

CONFIG_FILE = "config.pbtxt"
_UNDERSTOOD = {"name", "platform", "backend", "version_policy", "default_model_filename"}
_ENDS = {"{": "}", "<": ">", "[": "]"}


class TritonConfig(NamedTuple):
    versions: frozenset[int] | None = None
    """The versions that may be served, if the policy pins some."""
    file_name: str = "model.onnx"
    ignored: tuple[str, ...] = ()
    """The settings that have no effect here."""
    error: str | None = None


def read_config(folder: Path) -> TritonConfig:
    """A model's configuration. One that cannot be read has an `error`, and serves no version."""
    path = folder / CONFIG_FILE
    try:
        return _interpreted(_fields(Tokenizer(path.read_text("utf-8-sig").splitlines()), ""))
    except FileNotFoundError:
        return TritonConfig()
    except (ParseError, ValueError, TypeError, AttributeError, RecursionError) as error:
        return TritonConfig(error=f"Cannot read {path}: {error}")


def _interpreted(fields: dict[str, list[Any]]) -> TritonConfig:
    [policy] = fields.get("version_policy", [{}])
    [name] = fields.get("default_model_filename", ["model.onnx"])
    if Path(name).name != name:
        raise ModelError(f"default_model_filename must name a file, and is {name!r}.")
    pinned = [int(x) for part in policy.get("specific", ()) for x in part.get("versions", ())]
    counts = [int(x) for part in policy.get("latest", ()) for x in part.get("num_versions", ())]
    ignored = [key for key in fields if key not in _UNDERSTOOD]
    if "all" in policy or max(len(pinned), *counts, 0) > 1:
        ignored.append("version_policy's other versions, since only the highest is served")
    return TritonConfig(frozenset(pinned) if "specific" in policy else None, name, (*ignored,))


def _fields(tokens: Any, end: str) -> dict[str, list[Any]]:
    """A message in protobuf's text format, without its schema: each field's values, by name."""
    fields: dict[str, list[Any]] = {}
    while not (tokens.TryConsume(end) if end else tokens.AtEnd()):
        name = tokens.ConsumeIdentifier()
        tokens.TryConsume(":")
        fields.setdefault(name, []).extend(_values(tokens))
        _ = tokens.TryConsume(",") or tokens.TryConsume(";")
    return fields


def _values(tokens: Any) -> list[Any]:
    start = tokens.token
    if start[:1] in ("'", '"'):
        return [tokens.ConsumeString()]
    if not start:
        raise ValueError("it ends in the middle of a setting")
    tokens.NextToken()
    if start != "[":
        return [_fields(tokens, _ENDS[start]) if start in _ENDS else start]
    values = []
    while not tokens.TryConsume("]"):
        values += _values(tokens)
        tokens.TryConsume(",")
    return values
