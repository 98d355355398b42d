"""The work on one chunk, which is the same in a local thread and in a Ray actor."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import orjson
import pyarrow as pa

from tensorwright._base.errors import Error, with_context
from tensorwright._model import Model
from tensorwright._tables.chunk import BadRow, Chunk
from tensorwright._tables.columns import Columns
from tensorwright.batch._options import ScoringOptions
from tensorwright.batch._reading.source import Position
from tensorwright.batch._scorer import Scorer
from tensorwright.batch._writing.encoder import Encoded, Encoder


@dataclass(frozen=True)
class ProcessorSpec:
    """All that a `ChunkProcessor` needs apart from the model."""

    scoring: ScoringOptions
    columns: Columns
    empty: Chunk
    make_encoder: Callable[[pa.Schema], Encoder]


class ChunkResult(NamedTuple):
    """What became of a chunk."""

    position: Position
    encoded: Encoded
    rows: int
    bad: list[BadRow]
    obstacle: str | None


class ChunkProcessor:
    """Scores and encodes chunks. Any number of threads may share one."""

    def __init__(self, model: Model, spec: ProcessorSpec, threads: int | None) -> None:
        self.scorer = Scorer(model, spec.scoring, threads)
        self._columns = spec.columns
        empty, _ = self.scorer.score(spec.empty, spec.columns)
        self.encoder = spec.make_encoder(empty.schema)

    def process(self, chunk: Chunk, position: Position) -> ChunkResult:
        try:
            table, bad = self.scorer.score(chunk, self._columns)
            encoded = self.encoder.encode(table) if len(table) else b""
        except Error as error:
            raise with_context(position.label, error) from None
        except (pa.ArrowException, UnicodeError, orjson.JSONEncodeError) as error:
            raise Error(
                f"{position.label}: The rows up to {position.offset} failed: {error}"
            ) from error
        return ChunkResult(position, encoded, len(table), bad, self.scorer.obstacle)
