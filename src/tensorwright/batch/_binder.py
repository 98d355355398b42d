"""`Binder`: which columns of a `Predictor`'s batches feed its model."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tensorwright._base.errors import InputError, listing
from tensorwright._runtime.references import Target
from tensorwright._tables.chunk import Chunk
from tensorwright._tables.columns import (
    ColumnChoice,
    Columns,
    Header,
    bind,
    kept_columns,
    wanted_columns,
)
from tensorwright._tables.facts import media_inputs
from tensorwright._tables.feeder import Feed, Feeder
from tensorwright._tables.frames import Frame, RecordFrame, frame_of
from tensorwright._tables.records import Record, record_groups
from tensorwright.batch._targets import model_of


class _Binding(NamedTuple):
    """For the frames whose columns are `keys`."""

    keys: Sequence[object]
    columns: Columns
    fed: Mapping[str, int]
    kept: Mapping[str, int]


class Binder:
    """Patterns are matched against the first batch. Later ones are read by the names so found."""

    def __init__(self, target: Target, choice: ColumnChoice) -> None:
        self._signature, self._keep = target.signature, choice.keep
        self.inputs = choice.inputs
        self._kept_names = [item.split("=", 1)[-1] for item in choice.keep]
        wanted_columns(self._signature, choice)
        self._media = set[str]().union(*media_inputs(model_of(target)).values())
        self._last: _Binding | None = None

    def feed(self, batch: Any, feeder: Feeder) -> tuple[Frame, Mapping[str, int], Feed]:
        """The batch as a frame, the position in it of each column to keep, and its rows."""
        if isinstance(batch, (list, tuple)) and all(isinstance(x, Mapping) for x in batch):
            return self._feed_records(batch, feeder)
        frame, binding = frame_of(batch, self._kept_names, self._matrix_names), self._last
        if binding is None or binding.keys != frame.keys:
            binding = self._last = self._bind_frame(frame.keys)
        cells = {name: frame.column(position) for name, position in binding.fed.items()}
        lengths = {*map(len, cells.values()), *map(frame.length_of, binding.kept.values())}
        if len(lengths) > 1:
            raise InputError(f"The batch's columns have different lengths: {sorted(lengths)}.")
        chunk = Chunk(np.arange(lengths.pop()), cells, {})
        return frame, binding.kept, feeder.from_chunk(chunk, binding.columns)

    def _feed_records(
        self, records: Sequence[Record], feeder: Feeder
    ) -> tuple[Frame, Mapping[str, int], Feed]:
        groups = record_groups(records, self._bind, self._media)
        kept: dict[str, list[Any]] = {}
        if self._keep and records:
            keys = [*dict.fromkeys(key for record in records for key in record)]
            header = Header(map(str, keys))
            for name, column in kept_columns(self._keep, header).items():
                key = keys[header.position(column)]
                kept[name] = [record.get(key) for record in records]
        positions = {name: position for position, name in enumerate(kept)}
        return RecordFrame(kept, [*kept]), positions, feeder.from_records(groups)

    def _bind_frame(self, keys: Sequence[object]) -> _Binding:
        header = Header(map(str, keys))
        kept = {x: header.position(c) for x, c in kept_columns(self._keep, header).items()}
        columns = self._bind(header)
        return _Binding(keys, columns, header.positions(columns), kept)

    def _bind(self, header: Header) -> Columns:
        columns = bind(self._signature, ColumnChoice(self.inputs), header, _as_argument)
        self.inputs = {name: columns.inputs[name] for name in self.inputs}
        return columns

    def _matrix_names(self, width: int) -> Sequence[str]:
        """A matrix has the columns that the inputs take, in order, or is the one input whole."""
        names = [*dict.fromkeys(wanted_columns(self._signature, ColumnChoice(self.inputs)))]
        if any("*" in name for name in names if name not in self._signature.inputs):
            raise InputError("A matrix has no names for a pattern to match. Leave out inputs=.")
        if len(names) not in (1, width):
            raise InputError(
                f"Expected a matrix of {len(names)} columns, for {listing(names)}; got {width}."
            )
        return names


def _as_argument(name: str, columns: list[str]) -> str:
    return f"inputs={ {name: columns} }"
