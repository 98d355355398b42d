"""`Predictor`: scoring for pipelines that read and write their own tables."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, Self, TypeVar, Unpack, overload

from tensorwright._base.extras import require
from tensorwright._base.precision import Precision
from tensorwright._model import Model
from tensorwright._runtime.session import Session, core_of
from tensorwright._runtime.tolerance import Metric
from tensorwright._sources import ModelKeywords, Source
from tensorwright._tables.columns import refuse_clashes
from tensorwright.batch._summary import describe_cuts

if TYPE_CHECKING:
    import pyarrow as pa
    from numpy.typing import NDArray

    from tensorwright._runtime.function import Function
    from tensorwright._tables.feeder import Feed
    from tensorwright._tables.frames import Frame
    from tensorwright._tables.results import Column

F = TypeVar("F")
_log = logging.getLogger("tensorwright")


class Predictor:
    """Scores batches of rows by columns, as `tensorwright batch` does, with one session.

    `model` is anything that `tw.load` takes, such as a trained LightGBM model, or a Ray object
    reference to one. `inputs` names the columns of any input that does not bind by its own name. A
    pattern there is matched once, against the first batch. `keep` lists the columns to carry
    through, where `"new=old"` renames one, and `outputs` the results wanted. In a Ray actor,
    `threads` is by default the number of CPUs that the actor was given. The other arguments are
    those of `Session` and `Session.map`, and the options of `tw.load`, such as
    `contributions=True`.

    A predictor can be pickled, for joblib, Dask or Spark. Each copy makes a session of its own.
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
        **model_options: Unpack[ModelKeywords],
    ) -> None:
        require("pyarrow", "batch")
        from tensorwright._runtime.references import parse_reference
        from tensorwright._sources.options import ModelOptions
        from tensorwright._tables.spreading import ClassColumns
        from tensorwright.batch._binder import Binder
        from tensorwright.batch._options import ScoringOptions
        from tensorwright.batch._scorer import Scorer
        from tensorwright.batch._targets import actor_threads, resolve_target

        target = resolve_target(model, ModelOptions(**model_options))
        self._scoring = ScoringOptions.of(locals())
        is_imported = parse_reference(model) and not isinstance(target, Model)
        self._source, self._threads = model if is_imported else target, threads
        self._binder = Binder(target, self._scoring)
        self._scorer = Scorer(
            target, self._scoring, actor_threads() if threads is None else threads
        )
        self._class_columns = ClassColumns(self._scorer.results.schema)
        self._warned: set[object] = set()

    def __call__(self, batch: Any) -> pa.Table:
        """Score anything that `predict` takes, into an Arrow table.

        The result has the kept columns and then the outputs, with a row for each of the batch's.
        A bad row raises, naming its column and its position in the batch, from 0.
        """
        frame, kept, outputs = self._score(batch)
        table = self._scorer.results.table(outputs)
        refuse_clashes(kept, table.column_names)
        for place, (name, position) in enumerate(kept.items()):
            table = table.add_column(place, name, frame.arrow_column(position))
        return table

    @overload
    def predict(self, frame: NDArray[Any]) -> dict[str, NDArray[Any]]: ...
    @overload
    def predict(self, frame: list[dict[str, Any]]) -> list[dict[str, Any]]: ...
    @overload
    def predict(self, frame: F) -> F: ...
    def predict(self, frame: Any) -> Any:
        """Score a table into one of the same kind, with a column for each class of a classifier.

        It takes pandas, whose index is kept, Polars, Arrow, a mapping of arrays, or a list of
        dicts. A NumPy matrix has the model's columns in order, and gives a mapping of arrays.
        The kept columns come first, and then the outputs.
        """
        given, kept, outputs = self._score(frame)
        refuse_clashes(kept, self._class_columns.names)
        return given.like(kept, self._class_columns(outputs))

    def _score(self, batch: Any) -> tuple[Frame, Mapping[str, int], list[Column]]:
        """The batch as a frame, the position in it of each column to keep, and the outputs."""
        frame, kept, feed = self._binder.feed(batch, self._scorer.feeder)
        feed.raise_first_fault("Row", "column")
        _, outputs, cut = self._scorer.run(feed)
        feed.raise_first_fault("Row", "column")
        if cut or feed.unknown or feed.respelt:
            self._warn(feed, cut)
        return frame, kept, outputs

    def _warn(self, feed: Feed, cut: int) -> None:
        """Once for each subject."""
        from tensorwright._tables.categories import described

        warnings = described(feed.unknown, feed.respelt)
        if cut:
            warnings["cut", ""] = describe_cuts(cut, 'long_text="refuse"')
        for subject, warning in warnings.items():
            if subject not in self._warned:
                self._warned.add(subject)
                _log.warning("%s", warning)

    def __reduce__(self) -> tuple[Any, ...]:
        source = self._source
        options: dict[str, Any] = {**vars(self._scoring), "threads": self._threads}
        options["inputs"] = self._binder.inputs
        if isinstance(source, Session):  # It cannot travel, but its model and its options can.
            core = core_of(source)
            engine, device, threads, exact, precision, _ = core.options
            options |= {"engine": engine, "device": device, "threads": threads, "exact": exact}
            source, options["precision"] = core.model, precision
        return partial(type(self), **options), (source,)

    def close(self) -> None:
        """Free the engines once calls in flight have finished. Later calls raise `ClosedError`."""
        self._scorer.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
