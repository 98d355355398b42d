"""A session and its batcher, from checked rows to columns of results."""

import threading
from collections.abc import Sequence

from tensorwright._base.cancellation import Cancellation
from tensorwright._base.errors import RunError
from tensorwright._engines.host import counting_cuts
from tensorwright._model import Model
from tensorwright._runtime.arguments import choose_outputs
from tensorwright._runtime.batching import Batcher, Streams, find_row_axis
from tensorwright._runtime.function import Function, call_function
from tensorwright._runtime.references import Target
from tensorwright._runtime.runner import Arrays
from tensorwright._runtime.session import Session, core_of
from tensorwright._tables.feeder import Feed, Feeder
from tensorwright._tables.results import Column, Results
from tensorwright._tensor.incoming import Array
from tensorwright.batch._options import ScoringOptions


class Scorer:
    """Any number of threads may share one."""

    def __init__(self, target: Target, scoring: ScoringOptions, threads: int | None) -> None:
        signature = target.signature
        outputs = choose_outputs(signature.outputs, scoring.outputs)
        self._owns_session = isinstance(target, Model)
        if isinstance(target, Model):
            target = Session(
                target,
                scoring.engine,
                scoring.device,
                threads,
                exact=scoring.exact,
                tolerance=scoring.tolerance,
                metric=scoring.metric,
                precision=scoring.precision,
            )
        self.session = target if isinstance(target, Session) else None
        if isinstance(target, Session):
            self._batcher = core_of(target).batcher(scoring.pad, scoring.batchable)
        else:
            self._batcher = _function_batcher(target, scoring)
        self._batcher.axis.refuse_mixing(outputs)
        model = core_of(self.session).step if self.session else None
        self.feeder = Feeder(self._batcher.packer.row_fields, model)
        self.results = Results(signature, self._batcher.axis, outputs, model)
        self._cancellation = Cancellation()

    @property
    def obstacle(self) -> str | None:
        """Why rows run singly, if they do."""
        return self._batcher.obstacle

    def run(self, feed: Feed) -> tuple[Array, list[Column], int]:
        """The positions of the rows that were scored, their outputs, and the count of cut texts.

        The rows that fail go into the feed's faults.
        """
        with counting_cuts() as cuts:
            outcomes = self._batcher.start(feed.blocks, self.results.needed, self._cancellation)()
        return *self.results.columns(feed.rows, outcomes, feed.faults), cuts.rows

    def stop(self) -> None:
        """Stop the batches in flight."""
        self._cancellation.cancel(RunError("The job was stopped."))

    def close(self) -> None:
        """Free the engines, unless the session is the user's own."""
        if self.session and self._owns_session:
            self.session.close()


def _function_batcher(function: Function, scoring: ScoringOptions) -> Batcher:
    """As in a server, a function gets one call at a time."""
    turn = threading.Lock()

    def run(
        arrays: Arrays, outputs: Sequence[str], cancellation: Cancellation | None
    ) -> list[Array]:
        with turn:
            return call_function(function, arrays, outputs, cancellation)

    axis = find_row_axis(function.signature, scoring.batchable)
    return Batcher(function.signature, axis, Streams(run), scoring.pad)
