"""`Session`: a model compiled and ready to run."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, NoReturn, Self, Unpack, get_args

from tensorwright._base.errors import InputError, RunError
from tensorwright._base.precision import Precision
from tensorwright._base.progress import shown
from tensorwright._base.starting import fewer_collections
from tensorwright._model import Model
from tensorwright._planning.part import Part
from tensorwright._runtime.arguments import choose_outputs
from tensorwright._runtime.cpus import default_threads
from tensorwright._runtime.failures import explained
from tensorwright._runtime.scope import Scope
from tensorwright._runtime.task import Task
from tensorwright._runtime.tolerance import Goal, Metric, Tolerance
from tensorwright._runtime.tuning.report import Tuning
from tensorwright._sources import ModelKeywords, Source, load
from tensorwright._tensor import Inputs, Signature, Tensor
from tensorwright._tensor.checking import check_inputs
from tensorwright._tensor.tensor import TYPED_CLASSES

if TYPE_CHECKING:
    from tensorwright._base.cancellation import Cancellation
    from tensorwright._runtime.core import SessionCore
    from tensorwright._runtime.programs import SessionOptions

_MOST_THREADS = 4096
_new = object.__new__


class Session:
    """A model compiled on its engines. Any number of threads may share one.

    Args:
        model: A `Model`, or anything that `tw.load` takes.
        engine: `"auto"` gives each part of the model to an engine that computes it correctly.
            `"onnxruntime"`, `"openvino"`, `"fused"` or `"reference"` runs all of it, or refuses.
            Tokenizing and decoding always run on `"host"`.
        device: `"cpu"`, `"gpu"` or `"gpu:N"`. A device that is not there is an error.
        threads: The most threads to compute on; by default one for each core available.
        exact: `False` takes a named engine as it is, wrong answers included.
        tolerance: Allows a lower precision that `tune` found earlier to be within this error.
        metric: How that error is measured, as for `tune`.
        precision: `"float32"`, `"int16"`, `"bfloat16"` or `"int8"`, for the products with constant
            weights. Where the CPU lacks one, a more precise one stands in, as `explain` says.
        progress: If compiling takes over a second, say what it is doing on standard error.
        model_options: As in `tw.load`, such as `long_text` or `prompts`.
    """

    def __init__(
        self,
        model: Model | Source,
        engine: str = "auto",
        device: str = "cpu",
        threads: int | None = None,
        *,
        exact: bool = True,
        tolerance: float | None = None,
        metric: Metric = "max",
        precision: Precision | None = None,
        progress: bool = False,
        **model_options: Unpack[ModelKeywords],
    ) -> None:
        from tensorwright._runtime.programs import SessionOptions

        if threads is not None and not (type(threads) is int and 1 <= threads <= _MOST_THREADS):
            raise InputError(
                f"Expected threads from 1 to {_MOST_THREADS}, or None; got {threads!r}."
            )
        _check_positive("tolerance", tolerance)
        _check_choice("metric", metric, get_args(Metric))
        _check_choice("precision", precision, (None, *get_args(Precision)))
        if precision not in (None, "float32") and engine not in ("auto", "fused"):
            raise InputError(
                f'precision={precision!r} needs the compiler: use engine="auto", not {engine!r}.'
            )
        model = load(model, **model_options)
        outputs = model.signature.outputs
        self._outputs = tuple(outputs)
        self._classes = {name: TYPED_CLASSES[field.dtype] for name, field in outputs.items()}
        self._scope = Scope()
        options = SessionOptions(
            engine, device, threads or default_threads(), exact, precision or "float32"
        )
        # An explicit precision overrides a tuned one.
        allowed = Tolerance(tolerance, metric) if tolerance and not precision else None
        with shown("Reading the graph", is_wanted=progress), fewer_collections("session"):
            self._core = _open_core(model, options, allowed, self._scope)

    @property
    def signature(self) -> Signature:
        """The model's inputs and outputs."""
        return self._core.model.signature

    @property
    def variables(self) -> dict[str, Tensor[Any]]:
        """The present value of each variable that the model updates, less an optimiser's own."""
        with self._scope._in_use():
            state = self._core.state
            return state.tensors(with_slots=False) if state else {}

    def snapshot(self) -> Model:
        """A model that goes on from the present state, the optimiser's included."""
        with self._scope._in_use():
            model, state = self._core.model, self._core.state
            return model.with_weights(state.tensors(with_slots=True)) if state else model

    @property
    def scope(self) -> Scope:
        """The owner of the session's native resources."""
        return self._scope

    @property
    def backend(self) -> tuple[Part, ...]:
        """The parts that the model runs in, each with its engine's name and native object."""
        with self._scope._in_use():
            return self._core.parts

    def explain(self) -> str:
        """Say which engine runs what and why, what tuning chose, and how `map` has batched rows."""
        with self._scope._in_use():
            return self._core.explain()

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
        with self._scope._in_use():
            names = None if outputs is None else choose_outputs(self.signature.outputs, outputs)
        updates = bool(self._core.state)
        task = Task(lambda cancellation: self._call(inputs, names, cancellation), None, updates)
        return task if timeout is None else task.timeout(timeout)

    def map(
        self,
        rows: Iterable[Inputs],
        pad: Mapping[str, object] | None = None,
        *,
        outputs: Iterable[str] | None = None,
        batchable: bool | None = None,
        progress: bool = False,
    ) -> Iterator[dict[str, Tensor[Any]]]:
        """Run single examples, without a batch axis, and yield each one's results in order.

        A model whose graph mixes rows is refused. A bad row raises an error that gives its index,
        after the results before it.

        Args:
            rows: The examples. They are read a bounded window ahead.
            pad: The value to pad each named input with, which asserts that it is inert. Without
                it, only rows of equal shape share a batch.
            outputs: The names of the results wanted.
            batchable: `True` declares that axis 0 of every input and output counts rows, where
                the model does not show it. `False` runs each row alone, whatever the graph shows.
            progress: Show a progress bar on standard error.
        """
        from tensorwright._runtime.batching.rows import map_rows, with_progress

        if hasattr(rows, "columns") and hasattr(rows, "dtypes"):  # It would yield its columns.
            raise InputError(
                "Expected an iterable of examples. For a frame, use tw.batch.Predictor."
            )
        if isinstance(rows, Mapping) or not isinstance(rows, Iterable):
            raise InputError(
                f"Expected an iterable of examples, got a {type(rows).__name__}. "
                "For one call, use run."
            )
        names = choose_outputs(self.signature.outputs, outputs)
        results = map_rows(self._core.batcher(pad, batchable), rows, names)
        return with_progress(results, rows) if progress else results

    def stream(self, row: Inputs) -> Iterator[str]:
        """Generate from one example, as `map` takes it, and yield its `text` in pieces.

        Each piece holds whole characters. Closing or dropping the iterator ends the work.
        """
        if not hasattr(self._core.generator, "stream"):
            raise InputError("Only a model that generates text can stream. Use run or map.")
        fields = self._core.batcher().packer.row_fields
        given = {name: x._array for name, x in check_inputs(fields, row).items()}
        pieces: Iterator[str] = self._core.generator.stream(given)
        return pieces

    def tune(
        self,
        examples: Iterable[Inputs],
        *,
        goal: Goal = "latency",
        budget: float = 60.0,
        tolerance: float | None = None,
        metric: Metric = "max",
        pad: Mapping[str, object] | None = None,
        batchable: bool | None = None,
        verbose: bool = True,
    ) -> Tuning:
        """Measure the correct ways to run the model. This and later sessions use the fastest.

        Args:
            examples: Typical inputs, as `run` or as `map` takes them. The first 2,048 are used.
            goal: `"latency"` tunes `run` and `task`; `"throughput"` tunes `map` and batching.
            budget: Seconds to spend at most. A compile or a call in progress is not cut short.
            tolerance: Allows a lower precision whose error on the examples is at most this. Later
                sessions use it only if given a tolerance too.
            metric: `"max"` is a float output's largest error as a share of its largest magnitude.
                `"cosine"` is 1 less the cosine, for the worst vector along an output's last axis.
                `"top1"` is the share of all such vectors whose largest element moves. For any other
                output, each is the share of its elements that differ.
            pad: As for `map`.
            batchable: As for `map`.
            verbose: Print the comparison.
        """
        if goal not in get_args(Goal):
            raise InputError(f'Expected the goal "latency" or "throughput"; got {goal!r}.')
        _check_positive("budget", budget)
        _check_positive("tolerance", tolerance)
        _check_choice("metric", metric, get_args(Metric))
        allowed = Tolerance(tolerance, metric) if tolerance else None
        with self._scope._in_use():
            tuning = self._core.tune(examples, goal, budget, allowed, pad, batchable)
        if verbose:
            print(tuning)
        return tuning

    def close(self) -> None:
        """Free the engines once calls in flight have finished. Later calls raise `ClosedError`."""
        self._scope.close()

    def __enter__(self) -> Self:
        with self._scope._in_use():
            return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        raise InputError(
            "A Session cannot be pickled or copied. Send its Model, or a tw.batch.Predictor, which "
            "makes a session in each process."
        )

    def _call(
        self, inputs: Inputs, outputs: Iterable[str] | None, cancellation: Cancellation | None
    ) -> dict[str, Tensor[Any]]:
        # This repeats `SessionCore.run` and `wrap` inline, since a function call is a measurable
        # share of a small model's time.
        scope, core = self._scope, self._core
        scope._acquire()
        try:
            names = self._outputs
            if outputs is not None:
                names = choose_outputs(self.signature.outputs, outputs)
            program = core if core.generator else core.prefixed or core.programs.single
            given = core.checker.check(inputs)
            if core.state is None:
                arrays = program.run(given, names, cancellation)
            else:
                arrays = core.state.run(program.run, given, names, cancellation)
        except RunError as error:
            raise explained(core.step, given, error, cancellation) from error.__cause__
        finally:
            scope._release()
        results = {}
        for position, name in enumerate(names):
            results[name] = result = _new(self._classes[name])
            result._array = arrays[position]
        return results


def _open_core(
    model: Model, options: SessionOptions, tolerance: Tolerance | None, scope: Scope
) -> SessionCore:
    from tensorwright._runtime.core import SessionCore
    from tensorwright._runtime.generation.node import decoding_node_of

    if model._memo and options.may_compile:
        from tensorwright._engines.fused import storing

        storing.begin(model)
    if (node := decoding_node_of(model)) is None:
        return SessionCore(model, options, tolerance, scope)
    from tensorwright._runtime.generation.core import GeneratingCore

    return GeneratingCore(model, node, options, scope)


def core_of(session: Session) -> SessionCore:
    """The session as the layers above the runtime use it."""
    return session._core


def _check_positive(name: str, value: float | None) -> None:
    if value is not None and not (isinstance(value, int | float) and 0 < value < math.inf):
        raise InputError(f"Expected {name} to be a number above 0; got {value!r}.")


def _check_choice(name: str, value: object, allowed: tuple[object, ...]) -> None:
    if value not in allowed:
        raise InputError(
            f"Expected {name} to be one of {', '.join(map(repr, allowed))}; got {value!r}."
        )
