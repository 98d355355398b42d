"""JSON Lines."""

import pyarrow as pa

from tensorwright._tables.spelling import json_records
from tensorwright.batch._writing.encoder import Encoded, Encoder


class JsonLinesEncoder(Encoder):
    def encode(self, table: pa.Table) -> Encoded:
        return b"\n".join([*json_records(table), b""])
