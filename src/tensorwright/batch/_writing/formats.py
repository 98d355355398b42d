"""Choosing a format by a file's name."""

from collections.abc import Callable, Iterable
from contextlib import closing
from functools import partial
from typing import TypeAlias

import pyarrow as pa

from tensorwright._base.errors import InputError, listing
from tensorwright._base.extras import require
from tensorwright._base.files import Permissions
from tensorwright.batch._storage import Location
from tensorwright.batch._writing.delimited import CsvEncoder
from tensorwright.batch._writing.encoder import Encoder
from tensorwright.batch._writing.json_lines import JsonLinesEncoder
from tensorwright.batch._writing.parquet import JournalEncoder
from tensorwright.batch._writing.workbook import WorkbookEncoder

MakeEncoder: TypeAlias = Callable[[pa.Schema], Encoder]


def encoder_for(path: Location, *, raw_text: bool) -> MakeEncoder:
    """What makes the encoder that a file's name calls for, once the schema is known."""
    encoders: dict[str, MakeEncoder] = {
        ".parquet": JournalEncoder,
        ".csv": partial(CsvEncoder, delimiter=",", raw_text=raw_text),
        ".tsv": partial(CsvEncoder, delimiter="\t", raw_text=raw_text),
        ".jsonl": JsonLinesEncoder,
        ".ndjson": JsonLinesEncoder,
        ".xlsx": WorkbookEncoder,
    }
    if path.suffix == ".xlsx":
        require("xlsxwriter", "excel")
    if path.suffix not in encoders:
        fix = "" if path.suffix else " For a folder of parts, end the output with a slash."
        raise InputError(f"Expected a file name that ends in {listing(encoders)}; got {path}.{fix}")
    return encoders[path.suffix]


def write_file(
    path: Location,
    encoder: Encoder,
    tables: Iterable[pa.Table],
    permissions: Permissions | None = None,
) -> None:
    """Write a whole file at once. It appears only if all goes well."""
    with path.writing(permissions) as stream:
        if isinstance(encoder, JournalEncoder):
            with closing(encoder.open_file(stream, path)) as file:
                for table in filter(len, tables):
                    file.write_table(table)
        else:
            stream.write(encoder.head())
            for table in filter(len, tables):
                stream.write(encoder.encode(table))
