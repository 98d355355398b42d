"""`Session`: a model compiled and ready to run."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self, get_args

from tensorwright._base.errors import InputError, RunError
from tensorwright._base.precision import Precision
from tensorwright._model import Model
from tensorwright._planning.part import Part
from tensorwright._runtime.arguments import InputChecker, choose_outputs
from tensorwright._runtime.choice import Goal
from tensorwright._runtime.cpus import default_threads
from tensorwright._runtime.runner import Arrays, explained
from tensorwright._runtime.scope import Scope
from tensorwright._runtime.task import Task
from tensorwright._runtime.tolerance import Metric, Tolerance
from tensorwright._runtime.tuning.report import Tuning
from tensorwright._sources import Source, load
from tensorwright._tensor import Inputs, Signature, Tensor
from tensorwright._tensor.incoming import Array
from tensorwright._tensor.tensor import TYPED_CLASSES

if TYPE_CHECKING:
    from tensorwright._base.cancellation import Cancellation
    from tensorwright._runtime.batching import Batcher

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
    ) -> None:
        from tensorwright._model.prepared import PreparedModel
        from tensorwright._planning.prefix import split_prefix
        from tensorwright._runtime.compiled import Target
        from tensorwright._runtime.prefix import Prefix
        from tensorwright._runtime.prefixed import PrefixedModel
        from tensorwright._runtime.programs import SessionPrograms
        from tensorwright._runtime.variables import VariableState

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
        self._given = self._model = model if isinstance(model, Model) else load(model)
        signature = self._given.signature
        self._outputs = tuple(signature.outputs)
        self._classes = {name: TYPED_CLASSES[f.dtype] for name, f in signature.outputs.items()}
        self._scope = Scope()
        self._state = (
            self._scope.own(VariableState(self._given)) if self._given._variables else None
        )
        if self._state:
            self._model = self._state.step
        threads = threads or default_threads()
        split = split_prefix(self._model)
        prefix = split and Prefix(split.prefix, threads)
        network = split.network if split else self._model
        prepared = self._scope.own(PreparedModel(network))
        target = Target(
            network,
            prepared,
            engine,
            device,
            threads,
            exact,
            precision or "float32",
            bool(self._state),
        )
        # A precision that is named leaves none for an earlier tuning to choose.
        allowed = Tolerance(tolerance, metric) if tolerance and not precision else None
        self._programs = self._scope.own(SessionPrograms(target, self._scope, allowed))
        self._prefixed = prefix and PrefixedModel(self._model, prefix, self._programs)
        fields = self._model._analysis.inputs
        self._checker = InputChecker({name: fields[name] for name in signature.inputs})

    @property
    def signature(self) -> Signature:
        """The model's inputs and outputs."""
        return self._given.signature

    @property
    def variables(self) -> dict[str, Tensor[Any]]:
        """The present value of each variable that the model updates, less an optimiser's own."""
        with self._scope._in_use():
            return self._state.tensors(with_slots=False) if self._state else {}

    def snapshot(self) -> Model:
        """A model that goes on from the present state, the optimiser's included."""
        with self._scope._in_use():
            state = self._state
            return (
                self._given.with_weights(state.tensors(with_slots=True)) if state else self._given
            )

    @property
    def scope(self) -> Scope:
        """The owner of the session's native resources."""
        return self._scope

    @property
    def backend(self) -> tuple[Part, ...]:
        """The parts that the model runs in, each with its engine's name and native object."""
        with self._scope._in_use():
            parts = self._programs.single.program.parts
            return (self._prefixed.prefix.part, *parts) if self._prefixed else parts

    def explain(self) -> str:
        """Say which engine runs what and why, what tuning chose, and how `map` has batched rows."""
        with self._scope._in_use():
            plan = self._programs.explain()
            return f"{self._prefixed.prefix.explain()}\n{plan}" if self._prefixed else plan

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
        task = Task(
            lambda cancellation: self._call(inputs, names, cancellation), None, bool(self._state)
        )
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

        Calling it asserts that rows are independent. A bad row raises an error that gives its
        index, after the results before it.

        Args:
            rows: The examples. They are read a bounded window ahead.
            pad: The value to pad each named input with, which asserts that it is inert. Without
                it, only rows of equal shape share a batch.
            outputs: The names of the results wanted.
            batchable: `True` declares that axis 0 of every input and output counts rows, where
                the model does not show it. `False` runs rows singly.
            progress: Show a progress bar on standard error.
        """
        from tensorwright._runtime.batching.rows import map_rows, with_progress

        if isinstance(rows, Mapping) or not isinstance(rows, Iterable):
            raise InputError(
                f"Expected an iterable of examples, got a {type(rows).__name__}. "
                "For one call, use run."
            )
        names = choose_outputs(self.signature.outputs, outputs)
        results = map_rows(self._batcher(pad, batchable), rows, names)
        return with_progress(results, rows) if progress else results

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
        from tensorwright._runtime.tuning.search import tune
        from tensorwright._runtime.tuning.workload import Workload

        if goal not in get_args(Goal):
            raise InputError(f'Expected the goal "latency" or "throughput"; got {goal!r}.')
        _check_positive("budget", budget)
        _check_positive("tolerance", tolerance)
        _check_choice("metric", metric, get_args(Metric))
        allowed = Tolerance(tolerance, metric) if tolerance else None
        with self._scope._in_use():
            workload = Workload(goal, examples, self._batcher(pad, batchable), pad or {})
            programs = self._programs
            if self._prefixed:  # Only the network has choices, so it is tuned by itself.
                calls = map(self._prefixed.network_inputs, workload.as_calls())
                padding = self._prefixed.network_padding(pad)
                workload = Workload(goal, calls, programs.batcher(padding, batchable), padding)
            tuning, winner = tune(programs.target, programs.cache, workload, budget, allowed)
            programs.adopt(goal, winner)
            if self._prefixed:
                self._prefixed.forget_batchers()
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

    def _batcher(
        self, pad: Mapping[str, object] | None = None, batchable: bool | None = None
    ) -> Batcher:
        self._given._refuse_updates("map, tune or a batch job")
        with self._scope._in_use():
            return (self._prefixed or self._programs).batcher(pad, batchable)

    def _run_checked(
        self, arrays: Arrays, outputs: Sequence[str], cancellation: Cancellation | None
    ) -> list[Array]:
        """Run arrays that `_checker` has passed."""
        if self._prefixed:
            return self._prefixed.run(arrays, outputs, cancellation)
        return self._programs.run_single(arrays, outputs, cancellation)

    def _call(
        self, inputs: Inputs, outputs: Iterable[str] | None, cancellation: Cancellation | None
    ) -> dict[str, Tensor[Any]]:
        # This repeats `_run_checked` and `wrap` inline, since a function call is a measurable
        # share of a small model's time.
        scope = self._scope
        scope._acquire()
        try:
            names = self._outputs
            if outputs is not None:
                names = choose_outputs(self.signature.outputs, outputs)
            program, given = self._prefixed or self._programs.single, self._checker.check(inputs)
            if self._state is None:
                arrays = program.run(given, names, cancellation)
            else:
                arrays = self._state.run(program.run, given, names, cancellation)
        except RunError as error:
            raise explained(self._model, given, error, cancellation) from error.__cause__
        finally:
            scope._release()
        results = {}
        for position, name in enumerate(names):
            results[name] = result = _new(self._classes[name])
            result._array = arrays[position]
        return results


def _check_positive(name: str, value: float | None) -> None:
    if value is not None and not (isinstance(value, int | float) and 0 < value < math.inf):
        raise InputError(f"Expected {name} to be a number above 0; got {value!r}.")


def _check_choice(name: str, value: object, allowed: tuple[object, ...]) -> None:
    if value not in allowed:
        raise InputError(
            f"Expected {name} to be one of {', '.join(map(repr, allowed))}; got {value!r}."
        )
