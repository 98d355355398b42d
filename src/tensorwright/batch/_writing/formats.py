"""Choosing a format by a file's name."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import pyarrow as pa

from tensorwright._base.errors import InputError, listing
from tensorwright.batch._writing.delimited import CsvEncoder
from tensorwright.batch._writing.encoder import Encoder
from tensorwright.batch._writing.json_lines import JsonLinesEncoder
from tensorwright.batch._writing.parquet import JournalEncoder


def encoder_for(path: Path, *, raw_text: bool) -> Callable[[pa.Schema], Encoder]:
    """What makes the encoder that a file's name calls for, once the schema is known."""
    encoders: dict[str, Callable[[pa.Schema], Encoder]] = {
        ".parquet": JournalEncoder,
        ".csv": partial(CsvEncoder, delimiter=",", raw_text=raw_text),
        ".tsv": partial(CsvEncoder, delimiter="\t", raw_text=raw_text),
        ".jsonl": JsonLinesEncoder,
        ".ndjson": JsonLinesEncoder,
    }
    if path.suffix.lower() not in encoders:
        raise InputError(f"Expected a file name that ends in {listing(encoders)}; got {path}.")
    return encoders[path.suffix.lower()]
