"""Inputs and outputs whose true type ONNX lacks, and the metadata that records it.

The metadata is JSON under one key:
`{"format": 1, "values": {name: {"dtype": "complex64", "labels": [...]}}}`.
A value may also have `"categories"`, a `"count"` and `"broadcasts"`, as its `Field` does. The
output that a count names has an entry too. Where that was cut away, the count no longer holds.
A model from `tw.pretrained` also has a `"task"`, which says that its rows are independent and that
its padding is inert.

A model that updates variables has format 2, which a reader that would drop the updates refuses. It
adds `"variables": {input: {"next": output, "rows": output, "delta": output, "slot": true}}`.
"""

import json
from collections.abc import Mapping, MutableMapping
from typing import Any, NamedTuple

from tensorwright._base.errors import ModelError

METADATA_KEY = "tensorwright"
FORMAT = 2


class VariableNote(NamedTuple):
    """The outputs that update the variable which one input is."""

    next: str
    rows: str = ""
    """With `delta`, the same update as an addition to some rows."""
    delta: str = ""
    slot: bool = False
    """Whether it is an optimiser's own state."""

    @property
    def outputs(self) -> list[str]:
        """All of those outputs."""
        return [name for name in (self.next, self.rows, self.delta) if name]


def read_notes(metadata: Mapping[str, str]) -> dict[str, dict[str, Any]]:
    """What the metadata says of each input and output."""
    if METADATA_KEY not in metadata:
        return {}
    try:
        record = json.loads(metadata[METADATA_KEY])
        newer = record["format"] > FORMAT
        notes = {} if newer else {name: dict(note) for name, note in record["values"].items()}
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise ModelError(f"The model's {METADATA_KEY!r} metadata is damaged: {error}") from error
    if newer:
        raise ModelError(
            f"The model's metadata has format {record['format']}, and this version reads up to "
            f"{FORMAT}. Upgrade Tensorwright."
        )
    return notes


def read_task(metadata: Mapping[str, str]) -> str | None:
    """The task of a pretrained model whose notes have been read."""
    task: str | None = json.loads(metadata.get(METADATA_KEY, "{}")).get("task")
    return task


def read_variables(metadata: Mapping[str, str]) -> dict[str, VariableNote]:
    """The variables that a model updates, once its notes have been read."""
    try:
        variables = json.loads(metadata.get(METADATA_KEY, "{}")).get("variables", {})
        return {name: VariableNote(**note) for name, note in variables.items()}
    except (TypeError, AttributeError) as error:
        raise ModelError(f"The model's {METADATA_KEY!r} metadata is damaged: {error}") from error


def write_notes(
    metadata: MutableMapping[str, str],
    notes: Mapping[str, Mapping[str, Any]],
    task: str | None = None,
    variables: Mapping[str, VariableNote] | None = None,
) -> None:
    """Record what ONNX cannot state of inputs and outputs. A `dtype` is given by its name."""
    record = {"format": 2 if variables else 1, "values": notes, **({"task": task} if task else {})}
    if variables:
        record["variables"] = {
            name: {key: value for key, value in note._asdict().items() if value}
            for name, note in variables.items()
        }
    metadata[METADATA_KEY] = json.dumps(record, sort_keys=True)
