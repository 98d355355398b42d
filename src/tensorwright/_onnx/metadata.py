"""Inputs and outputs whose true type ONNX lacks, and the metadata that records it.

The metadata is JSON under one key:
`{"format": 1, "values": {name: {"dtype": "complex64", "labels": [...]}}}`.
"""

import json
from collections.abc import Mapping, MutableMapping
from typing import Any

from tensorwright._base.errors import ModelError

METADATA_KEY = "tensorwright"
FORMAT = 1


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


def write_notes(metadata: MutableMapping[str, str], notes: Mapping[str, Mapping[str, Any]]) -> None:
    """Record the true `dtype` (its name) or the `labels` of inputs and outputs."""
    metadata[METADATA_KEY] = json.dumps({"format": FORMAT, "values": notes}, sort_keys=True)
