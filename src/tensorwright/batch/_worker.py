"""The work on one chunk, which is the same in a local thread and in a Ray actor."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import pyarrow as pa

from tensorwright._base.errors import Error, with_context
from tensorwright._model import Model
from tensorwright.batch._chunk import BadRow, Chunk
from tensorwright.batch._columns import Columns
from tensorwright.batch._options import Scoring
from tensorwright.batch._reading.source import Mark
from tensorwright.batch._scorer import Scorer
from tensorwright.batch._writing.encoder import Encoded, Encoder


@dataclass(frozen=True)
class Plan:
    """All that a worker needs beside the model."""

    scoring: Scoring
    columns: Columns
    empty: Chunk
    make_encoder: Callable[[pa.Schema], Encoder]


class Scored(NamedTuple):
    """What became of a chunk."""

    mark: Mark
    encoded: Encoded
    rows: int
    bad: list[BadRow]
    obstacle: str | None


class Worker:
    """Scores and encodes chunks. Any number of threads may share one."""

    def __init__(self, model: Model, plan: Plan, threads: int | None) -> None:
        self.scorer = Scorer(model, plan.scoring, threads)
        self._columns = plan.columns
        empty, _ = self.scorer.score(plan.empty, plan.columns)
        self.encoder = plan.make_encoder(empty.schema)

    def process(self, chunk: Chunk, mark: Mark) -> Scored:
        try:
            table, bad = self.scorer.score(chunk, self._columns)
            encoded = self.encoder.encode(table) if len(table) else Encoded()
        except Error as error:
            raise with_context(mark.label, error) from None
        except pa.ArrowException as error:
            raise Error(f"{mark.label}: The rows up to {mark.offset} failed: {error}") from error
        return Scored(mark, encoded, len(table), bad, self.scorer.obstacle)
