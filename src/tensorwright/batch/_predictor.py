"""`Predictor`: scoring for pipelines that read and write their own tables."""

from __future__ import annotations

import math
import sys
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, Self

from tensorwright._base.errors import InputError
from tensorwright._base.extras import require
from tensorwright._model import Model
from tensorwright._runtime.tolerance import Metric, Precision
from tensorwright._sources import Source, load

if TYPE_CHECKING:
    import pyarrow as pa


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
        model: Model | Source,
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
        from tensorwright._tables.columns import wanted_columns
        from tensorwright.batch._options import ScoringOptions
        from tensorwright.batch._scorer import Scorer

        if isinstance(keep, str | Mapping):
            raise InputError(
                f"Expected keep to be a list, as in ['id'] or ['new_name=id']; got {keep!r:.60}."
            )
        loaded = resolve_model(model)
        gathered = {name: _names(columns) for name, columns in (inputs or {}).items()}
        chosen = outputs if outputs is None or isinstance(outputs, str) else list(outputs)
        self._scoring = ScoringOptions(
            gathered,
            list(keep),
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
        wanted_columns(loaded.signature, self._scoring)
        self._scorer = Scorer(
            loaded, self._scoring, actor_threads() if threads is None else threads
        )

    def __call__(self, batch: Any) -> pa.Table:
        """Score an Arrow table, a pandas data frame or a mapping of arrays.

        The result has the kept columns and then the outputs, with a row for each of the batch's.
        A bad row raises, naming its column and its position in the batch, from 0.
        """
        import numpy as np

        from tensorwright._tables.chunk import Chunk
        from tensorwright._tables.columns import Header, bind
        from tensorwright._tables.frames import column_names, read_column

        header = Header(column_names(batch))
        signature = self._scorer.session.signature
        columns = bind(signature, self._scoring, header, 'inputs={{"{}": ["a", "b"]}}')
        cells = {
            name: read_column(batch, header.names[header.position(name)]) for name in columns.names
        }
        lengths = {len(column) for column in cells.values()}
        if len(lengths) > 1:
            raise InputError(f"The batch's columns have different lengths: {sorted(lengths)}.")
        table, bad = self._scorer.score(Chunk(np.arange(lengths.pop()), cells, cells), columns)
        if bad:
            raise bad[0].located(None)
        return table

    def close(self) -> None:
        """Free the engines once calls in flight have finished. Later calls raise `ClosedError`."""
        self._scorer.session.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def resolve_model(model: Any) -> Model:
    """A model from any source, or from Ray's object store."""
    ray = sys.modules.get("ray")
    source = ray.get(model) if ray and isinstance(model, ray.ObjectRef) else model
    return source if isinstance(source, Model) else load(source)


def actor_threads() -> int | None:
    """The CPUs that Ray gave this process, if it is one of Ray's workers."""
    ray = sys.modules.get("ray")
    if not (ray and ray.is_initialized()):
        return None
    context = ray.get_runtime_context()
    if context.worker.mode != ray.WORKER_MODE:
        return None
    return max(1, math.floor(float(context.get_assigned_resources().get("CPU", 1))))


def _names(names: str | Iterable[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)
