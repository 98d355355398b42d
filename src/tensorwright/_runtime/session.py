"""`Session`: a model compiled and ready to run."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

from tensorwright._errors import InputError, RunError
from tensorwright._model import Model, Source, load
from tensorwright._runtime.calls import InputChecker, choose_outputs
from tensorwright._runtime.cpus import default_threads
from tensorwright._runtime.part import Part
from tensorwright._runtime.runner import quote_origin, runner
from tensorwright._runtime.scope import Scope
from tensorwright._runtime.task import Task
from tensorwright._tensor import Inputs, Signature, Tensor
from tensorwright._tensor.tensor import TYPED_CLASSES

if TYPE_CHECKING:
    from tensorwright._engines.cancellation import Cancellation
    from tensorwright._runtime.batching import Batcher
    from tensorwright._runtime.runner import Arrays, Run
    from tensorwright._tensor.incoming import Array

_new = object.__new__


class Session:
    """A model compiled on its engines. Any number of threads may share one."""

    def __init__(
        self,
        model: Model | Source,
        engine: str = "auto",
        device: str = "cpu",
        threads: int | None = None,
        *,
        exact: bool = True,
    ) -> None:
        from tensorwright._engines.protocol import Settings
        from tensorwright._runtime.planning import compile_program

        if threads is not None and (type(threads) is not int or threads < 1):
            raise InputError(f"Expected threads to be 1 or more, or None; got {threads!r}.")
        self._model = model if isinstance(model, Model) else load(model)
        signature = self._model.signature
        self._checker = InputChecker(signature.inputs)
        self._outputs = tuple(signature.outputs)
        self._classes = {name: TYPED_CLASSES[f.dtype] for name, f in signature.outputs.items()}
        self._scope = Scope()
        settings = Settings(device, threads or default_threads())
        self._program = self._scope.own(
            compile_program(self._model._ir, engine, settings, exact=exact)
        )
        self._run = runner(self._model, self._program)
        self._engine, self._settings, self._exact = engine, settings, exact
        self._lock = threading.Lock()
        self._stream: Run | None = None

    @property
    def signature(self) -> Signature:
        """The model's inputs and outputs."""
        return self._model.signature

    @property
    def scope(self) -> Scope:
        """The owner of the session's native resources."""
        return self._scope

    @property
    def backend(self) -> tuple[Part, ...]:
        """The parts that the model runs in, each with its engine's name and native object."""
        self._check_open()
        return self._program.parts

    def explain(self) -> str:
        """Say which engine runs what, and why."""
        self._check_open()
        return self._program.explain()

    def run(
        self, inputs: Inputs, *, outputs: Iterable[str] | None = None, timeout: float | None = None
    ) -> dict[str, Tensor[Any]]:
        """Run the model once, on a mapping by name or a tuple by position (`None` omits an input).

        `outputs` names the results wanted. `timeout` is in seconds, and includes queueing.
        """
        if timeout is None:
            return self._call(inputs, outputs, None)
        return self.task(inputs, outputs=outputs, timeout=timeout).run()

    def task(
        self, inputs: Inputs, *, outputs: Iterable[str] | None = None, timeout: float | None = None
    ) -> Task[dict[str, Tensor[Any]]]:
        """The same call as `run`, as a lazy task. The inputs are read each time that it runs."""
        self._check_open()
        names = outputs if outputs is None or isinstance(outputs, str) else tuple(outputs)
        task = Task(lambda cancellation: self._call(inputs, names, cancellation))
        return task if timeout is None else task.timeout(timeout)

    def map(
        self,
        rows: Iterable[Inputs],
        pad: Mapping[str, object] | None = None,
        *,
        outputs: Iterable[str] | None = None,
        batchable: bool | None = None,
    ) -> Iterator[dict[str, Tensor[Any]]]:
        """Run single examples in batches, and yield each one's results in order."""
        from tensorwright._runtime.batching.rows import map_rows

        return map_rows(
            self._batcher(pad, batchable), rows, choose_outputs(self.signature.outputs, outputs)
        )

    def _batcher(
        self, pad: Mapping[str, object] | None = None, batchable: bool | None = None
    ) -> Batcher:
        import dataclasses

        from tensorwright._runtime.batching import Batcher, Lanes, WorkModel, find_row_axis
        from tensorwright._runtime.batching.inspection import outputs_following, widest_product
        from tensorwright._runtime.planning import compile_program

        self._check_open()
        graph, threads = self._model._ir, self._settings.threads

        def together(
            arrays: Arrays, outputs: Sequence[str], cancellation: Cancellation | None
        ) -> list[Array]:
            with self._lock:
                if self._stream is None:
                    settings = dataclasses.replace(self._settings, streams=threads)
                    program = compile_program(graph, self._engine, settings, exact=self._exact)
                    self._stream = runner(self._model, self._scope.own(program))
            self._scope._acquire()
            try:
                return self._stream(arrays, outputs, cancellation)
            finally:
                self._scope._release()

        axis = find_row_axis(
            self.signature, batchable, lambda names: outputs_following(graph, names)
        )
        lanes = Lanes(self._run_checked, threads, together)
        return Batcher(self.signature, axis, lanes, pad, WorkModel(widest_product(graph)))

    def _run_checked(
        self, arrays: Arrays, outputs: Sequence[str], cancellation: Cancellation | None
    ) -> list[Array]:
        """Run arrays that `_checker` has passed."""
        self._scope._acquire()
        try:
            return self._run(arrays, outputs, cancellation)
        except RunError as error:
            raise quote_origin(self._model, error) from error.__cause__
        finally:
            self._scope._release()

    def close(self) -> None:
        """Free the engines once calls in flight have finished. Later calls raise `ClosedError`."""
        self._scope.close()

    def __enter__(self) -> Self:
        self._check_open()
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _check_open(self) -> None:
        self._scope._acquire()
        self._scope._release()

    def _call(
        self, inputs: Inputs, outputs: Iterable[str] | None, cancellation: Cancellation | None
    ) -> dict[str, Tensor[Any]]:
        scope = self._scope
        scope._acquire()
        try:
            names = (
                self._outputs
                if outputs is None
                else choose_outputs(self.signature.outputs, outputs)
            )
            arrays = self._run(self._checker.check(inputs), names, cancellation)
        except RunError as error:
            raise quote_origin(self._model, error) from error.__cause__
        finally:
            scope._release()
        # `wrap`, written out: on a small model, each Python call here is a tenth of the whole.
        results = {}
        for position, name in enumerate(names):
            results[name] = result = _new(self._classes[name])
            result._array = arrays[position]
        return results
