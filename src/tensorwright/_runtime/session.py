"""`Session`: a model compiled and ready to run."""

from __future__ import annotations

from collections.abc import Iterable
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
