"""`Predictor`: scoring for pipelines that read and write their own tables."""

from __future__ import annotations

import dataclasses
import logging
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, Self, TypeVar

from tensorwright._base.errors import InputError
from tensorwright._base.extras import require
from tensorwright._base.precision import Precision
from tensorwright._model import Model
from tensorwright._runtime.tolerance import Metric
from tensorwright._sources import Source

if TYPE_CHECKING:
    import pyarrow as pa

    from tensorwright._runtime.function import Function
    from tensorwright._runtime.session import Session
    from tensorwright._tables.frames import Frame

F = TypeVar("F")
_log = logging.getLogger("tensorwright")


class Predictor:
    """Scores batches of rows by columns, as `tensorwright batch` does, with one session.

    Give the class to Ray Data's `map_batches`, or call an instance yourself. `model` may be a Ray
    object reference. `inputs` names the columns of any input that does not bind by its own name.
    `keep` lists the columns to carry through, where `"new=old"` renames one, and `outputs` the
    results wanted. In a Ray actor, `threads` is by default the number of CPUs that the actor was
    given. The other arguments are those of `Session` and `Session.map`.
    """

    def __init__(
        self,
        model: Model | Source | Session | Function,
        *,
        inputs: Mapping[str, str | Iterable[str]] | None = None,
        keep: Iterable[str] = (),
        outputs: Iterable[str] | None = None,
        pad: Mapping[str, object] | None = None,
        batchable: bool | None = None,
        engine: str = "auto",
        device: str = "cpu",
        threads: int | None = None,
        exact: bool = True,
        tolerance: float | None = None,
        metric: Metric = "max",
        precision: Precision | None = None,
    ) -> None:
        require("pyarrow", "batch")
        from tensorwright._tables.columns import column_lists, keep_list, wanted_columns
        from tensorwright.batch._options import ScoringOptions
        from tensorwright.batch._scorer import Scorer
        from tensorwright.batch._targets import actor_threads, resolve_target

        loaded = resolve_target(model)
        chosen = outputs if outputs is None or isinstance(outputs, str) else list(outputs)
        self._scoring = ScoringOptions(
            column_lists(inputs),
            keep_list(keep),
            chosen,
            dict(pad or {}),
            batchable,
            engine,
            device,
            exact,
            tolerance,
            metric,
            precision,
        )
        self._warned: set[str] = set()
        wanted_columns(loaded.signature, self._scoring)
        self._scorer = Scorer(
            loaded, self._scoring, actor_threads() if threads is None else threads
        )

    def __call__(self, batch: Any) -> pa.Table:
        """Score an Arrow table, a data frame or a mapping of arrays, into an Arrow table.

        The result has the kept columns and then the outputs, with a row for each of the batch's.
        A bad row raises, naming its column and its position in the batch, from 0.
        """
        from tensorwright._tables.frames import Frame

        return self._score(Frame(batch), with_kept=True)[0]

    def predict(self, frame: F) -> F:
        """Score a frame into one of the same kind: pandas with its index, Polars, or Arrow.

        It has the kept columns and then the outputs, with a column for each class of a classifier.
        """
        from tensorwright._tables.frames import Frame
        from tensorwright._tables.spreading import with_class_columns

        given = Frame(frame)
        outputs, kept = self._score(given, with_kept=False)
        results = with_class_columns(outputs)
        if clashes := kept.keys() & results.column_names:
            name = min(clashes)
            raise InputError(
                f"{name!r} is both a kept column and an output. Keep it as 'input_{name}={name}'."
            )
        result: F = given.like(kept, results)
        return result

    def _score(self, frame: Frame, *, with_kept: bool) -> tuple[pa.Table, dict[str, int]]:
        """The results, and the position in the frame of each column to keep."""
        import numpy as np

        from tensorwright._tables.categories import described
        from tensorwright._tables.chunk import Chunk
        from tensorwright._tables.columns import Header, bind

        header = Header(frame.names)
        columns = bind(
            self._scorer.signature,
            self._scoring,
            header,
            lambda name, fed: f"inputs={ {name: fed} }",
        )
        kept = {name: header.position(column) for name, column in columns.kept.items()}
        columns = columns if with_kept else dataclasses.replace(columns, kept={})
        cells = {name: frame.column(header.position(name)) for name in columns.names}
        lengths = {len(column) for column in cells.values()}
        if len(lengths) > 1:
            raise InputError(f"The batch's columns have different lengths: {sorted(lengths)}.")
        table, bad, unknown = self._scorer.score(
            Chunk(np.arange(lengths.pop()), cells, cells), columns
        )
        if bad:
            raise bad[0].located(None)
        warnings = dict(zip(unknown, described(unknown), strict=True))
        for subject in warnings.keys() - self._warned:
            self._warned.add(subject)
            _log.warning("%s", warnings[subject])
        return table, kept

    def close(self) -> None:
        """Free the engines once calls in flight have finished. Later calls raise `ClosedError`."""
        self._scorer.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
