"""A session's model when it takes text or pictures: a prefix on each row, and then a network."""

from __future__ import annotations

import contextvars
import itertools
from collections.abc import Iterator, Mapping, Sequence
from functools import cache, partial
from typing import TYPE_CHECKING, NamedTuple

from tensorwright._base.cancellation import Cancellation
from tensorwright._base.errors import Error, InputError, with_context
from tensorwright._base.forks import cached_property
from tensorwright._engines.host.cells import cells_of
from tensorwright._engines.host.operators import Row, RowOperator
from tensorwright._engines.host.tokenizing import Tokenize
from tensorwright._engines.host.windows import TokenizeWindows
from tensorwright._model import Model
from tensorwright._planning.part import Part
from tensorwright._runtime.batching import Batcher, Streams, find_row_axis
from tensorwright._runtime.batching.packing import rows_in
from tensorwright._runtime.batching.raw import RawBatcher
from tensorwright._runtime.programs import Compiled, SessionOptions, SessionPrograms
from tensorwright._runtime.runner import Arrays
from tensorwright._runtime.scope import Scope
from tensorwright._runtime.thread_pools import thread_pool
from tensorwright._tensor.incoming import Array
from tensorwright._tensor.lists import join_lists

if TYPE_CHECKING:
    from tensorwright._runtime.suffix import Suffix

# The bytes of input that are worth handing to another thread.
_TASK_BYTES = 16 << 10


class _Step(NamedTuple):
    """One host node, with the names of its operands and results."""

    operator: RowOperator
    operands: list[str]
    results: list[str]


class Split(NamedTuple):
    """The models that `split_prefix` cuts one into."""

    prefix: Model
    """Its outputs are those results of its host nodes that the other parts read."""
    network: Model
    suffix: Model | None


class _Host(NamedTuple):
    """What a prefix's graph says, as plain data."""

    steps: list[_Step]
    defaults: Arrays
    nodes: tuple[str, ...]
    operators: str
    needs_engines: bool
    """The interpreter takes any bytes, but only an engine runs an operator that has no rule."""


def split_of(model: Model) -> Split | None:
    """The model's parts, if it has a prefix."""

    @cache
    def parts() -> Sequence[Model | None]:
        from tensorwright._planning.prefix import split_prefix

        return split_prefix(model) or (None, None, None)

    prefix, network, suffix = (
        model._part(name, partial(lambda at: parts()[at], at))
        for at, name in enumerate(Split._fields)
    )
    return Split(prefix, network, suffix) if prefix and network else None


def _read_host(prefix: Model) -> _Host:
    from tensorwright._engines.host.combining import Combiner
    from tensorwright._engines.host.engine import operator_for, stored_arrays
    from tensorwright._onnx.host_ops import is_host_op

    graph, steps = prefix._ir.graph, []
    nodes = list(filter(is_host_op, graph))
    for node in nodes:
        operator = operator_for(prefix._ir, node)
        assert not isinstance(operator, Combiner)
        operands = [value.name or "" for value in node.inputs if value]
        steps.append(_Step(operator, operands, [x.name or "" for x in node.outputs]))
    return _Host(
        steps,
        stored_arrays(graph),
        tuple(node.name or "" for node in graph),
        ", ".join(node.op_type for node in nodes),
        len(prefix._analysis.imported.opaque_ops()) > len(nodes),
    )


def _suffix(model: Model) -> Suffix:
    from tensorwright._runtime.suffix import Suffix

    return model._kept("suffix", partial(Suffix, model))


class PrefixedModel:
    """Runs the whole of `model`, given its network's programs. Threads may share one."""

    def __init__(self, model: Model, split: Split, network: SessionPrograms) -> None:
        self._model, self._prefix, self._network = model, split.prefix, network
        self._suffix = split.suffix and _suffix(split.suffix)
        self.threads, self._fed = network.options.threads, network.model.signature.inputs
        self._host = split.prefix._kept("host", partial(_read_host, split.prefix))
        self._steps = self._host.steps
        self._operands = [*dict.fromkeys(name for step in self._steps for name in step.operands)]
        self._on_engines: Compiled | None = None
        if self._host.needs_engines:
            given = split.prefix.signature.inputs
            before = split.prefix.extract(x for x in self._operands if x not in given)
            self._on_engines = SessionPrograms(before, SessionOptions(), Scope(), {}).single
            self._engine_inputs = before.signature.inputs

    @property
    def part(self) -> Part:
        """The prefix, as `Session.backend` lists it."""
        return Part("host", tuple(step.operator for step in self._steps), self._host.nodes)

    def explain(self) -> str:
        first = self._host.operators
        last = f", and {self._suffix.operators} at the end" if self._suffix else ""
        return f"The host engine runs {first} on each row{last}. The rest follows as a model."

    # Whole calls

    def run(
        self, arrays: Arrays, outputs: Sequence[str], cancellation: Cancellation | None
    ) -> list[Array]:
        """Run checked arrays. A pretrained model's rows and windows are batched as in `map`."""
        if self._model._task and rows_in(arrays) > (0 if self._suffix else 1):
            batcher = self._for_calls
            result = batcher.join(batcher.start([arrays], outputs, cancellation)(), outputs)
            if isinstance(result, Error):
                raise result
            if result is not None:
                return result
        return self._run_whole(arrays, outputs, cancellation)

    def network_inputs(self, arrays: Arrays, cancellation: Cancellation | None = None) -> Arrays:
        """What the network gets from a call."""
        return self._for_network(arrays | self._run_prefix(arrays, cancellation))

    def count_tokens(self, arrays: Arrays, *, refuse_long: bool = False) -> int:
        """The tokens that are read of a call's texts, padding aside.

        With `refuse_long`, a text that would be cut although nobody chose that is an `InputError`.
        """
        strings, total = self._strings(arrays, None), 0
        for operator, operands, _ in self._steps:
            if isinstance(operator, Tokenize):
                for row, cells in enumerate(cells_of([strings[name] for name in operands])):
                    try:
                        total += operator.count_tokens(*cells, refuse_long=refuse_long)
                    except InputError as error:
                        raise with_context(f"Row {row}", error) from None
        return total

    def _run_whole(
        self, arrays: Arrays, outputs: Sequence[str], cancellation: Cancellation | None
    ) -> list[Array]:
        values = arrays | self._run_prefix(arrays, cancellation)
        names = self.network_outputs(outputs)
        results = self._network.run_single(self._for_network(values), names, cancellation)
        if not self._suffix:
            return results
        return self._suffix.run(values | dict(zip(names, results, strict=True)), outputs)

    def _run_prefix(self, arrays: Arrays, cancellation: Cancellation | None) -> Arrays:
        results: Arrays = {}
        strings = self._strings(arrays, cancellation)
        for step in self._steps:
            rows: list[Row] = []
            for row in self._compute(step, strings, cancellation):
                if isinstance(row, Error):
                    raise with_context(f"Row {len(rows)}", row)
                rows.append(row)
            results.update(zip(step.results, step.operator.join(rows), strict=True))
        return results

    def _for_network(self, values: Arrays) -> Arrays:
        return {name: values[name] for name in self._fed if name in values}

    # Batches

    def batcher(self, pad: Mapping[str, object] | None, batchable: bool | None) -> Batcher:
        """A batcher of raw rows. Where a row is not one string, the prefix runs in each batch."""
        analysis, is_pretrained = self._model._analysis, bool(self._model._task)
        signature = analysis.without_false_outputs()
        axis = find_row_axis(signature, batchable, None if is_pretrained else analysis)
        rows_are_strings = not axis.size and axis.inputs.issuperset(signature.inputs)
        if (axis.obstacle and not axis.quantizes) or not rows_are_strings or not self._keeps_rows():
            return Batcher(signature, axis, Streams(self._run_whole), pad)
        network = self._network.batcher(self.network_padding(pad), True)
        return RawBatcher(signature, axis, self.run, self, network)

    def forget_batchers(self) -> None:
        """Let later calls batch as a new tuning says."""
        vars(self).pop("_for_calls", None)

    def padding(self) -> dict[str, int]:
        """What pads each result. Nothing does, where the network reads no attention mask."""
        return {
            name: value
            for step in self._steps
            if step.operator.padding and step.results[1] in self._fed
            for name, value in zip(step.results, step.operator.padding, strict=False)
            if name in self._fed
        }

    def network_padding(self, pad: Mapping[str, object] | None) -> dict[str, object]:
        """The user's padding for the network's own inputs, and the tokenizers' for theirs."""
        own = self._model.signature.inputs.keys() - self._fed.keys()
        return {name: x for name, x in (pad or {}).items() if name not in own} | self.padding()

    @cached_property
    def _for_calls(self) -> Batcher:
        return self.batcher(None, None)

    def _keeps_rows(self) -> bool:
        """Whether each of the prefix's results belongs to one row of the inputs."""
        signature = self._prefix.signature
        following = self._prefix._analysis.outputs_following(signature.inputs)
        return bool(self._suffix) or following == {*signature.outputs}

    # Single rows, as `RawBatcher` takes them

    def rows(self, block: Arrays, cancellation: Cancellation | None) -> list[Arrays | Error]:
        """Each row's inputs and the prefix's results at their own sizes, or why it has none."""
        names = [name for step in self._steps for name in step.results]
        strings = self._strings(block, cancellation)
        rows: list[Arrays | Error] = []
        for at, parts in enumerate(
            zip(*(self._compute(step, strings, cancellation) for step in self._steps), strict=True)
        ):
            if errors := [part for part in parts if isinstance(part, Error)]:
                rows.append(errors[0])
            else:
                own = {name: array[at, ...] for name, array in block.items()}
                rows.append(own | dict(zip(names, itertools.chain(*parts), strict=True)))
        return rows

    def windows(self, row: Arrays) -> list[Arrays]:
        """The network's inputs for each of a row's windows. Most rows are one."""
        feeds, (operator, _, results) = self._for_network(row), self._steps[0]
        if not isinstance(operator, TokenizeWindows):
            return [feeds]
        return [
            {name: x[at, :length] if x.ndim > 1 else x[at, ...] for name, x in feeds.items()}
            for at, length in enumerate(operator.lengths(row[results[1]]))
        ]

    def network_outputs(self, outputs: Sequence[str]) -> Sequence[str]:
        """What the network must give for these outputs of the model."""
        return tuple(self._network.model.signature.outputs) if self._suffix else outputs

    def finish(
        self, row: Arrays, windows: list[list[Array]], outputs: Sequence[str]
    ) -> list[Array]:
        """A row's outputs from the network's for its windows. All have a leading axis of one."""
        if not self._suffix:
            return windows[0]
        columns = zip(self.network_outputs(outputs), zip(*windows, strict=True), strict=True)
        results = {name: join_lists(column) for name, column in columns}
        texts = {name: row[name][None] for name in self._model.signature.inputs if name in row}
        return self._suffix.run(row | texts | results, outputs)

    # Estimates

    def likely_shapes(self, arrays: Arrays) -> dict[str, tuple[int, ...]]:
        """A guess at the shapes of `network_inputs`, made without running the prefix."""
        strings = [x for name, x in arrays.items() if name in self._prefix.signature.inputs]
        longest = sum(max(map(len, x.flat), default=0) for x in strings if x.dtype.hasobject)
        windows, row = self.likely_row(longest)
        rows = windows * max(x.size for x in strings)
        shapes = {name: (rows, *shape) for name, shape in row.items()}
        return shapes | {name: x.shape for name, x in self._for_network(arrays).items()}

    def likely_row(self, size: int) -> tuple[int, dict[str, tuple[int, ...]]]:
        """For a row of `size` bytes, a guess at its windows and at the shapes of one's results."""
        first = self._steps[0].operator
        shapes = {
            name: step.operator.likely_shape(size)[: len(self._fed[name].shape) - 1]
            for step in self._steps
            for name in step.results
            if name in self._fed
        }
        return first.likely_windows(size) if isinstance(first, TokenizeWindows) else 1, shapes

    # The host's nodes

    def _compute(
        self, step: _Step, strings: Arrays, cancellation: Cancellation | None
    ) -> Iterator[Row | Error]:
        def compute(task: Sequence[tuple[bytes, ...]]) -> list[Row | Error]:
            if cancellation is not None:
                cancellation.check()
            return [_attempt(step.operator, cells) for cells in task]

        def in_context(task: Sequence[tuple[bytes, ...]]) -> list[Row | Error]:
            return caller.copy().run(compute, task)

        caller = contextvars.copy_context()  # It holds the caller's count of cuts.
        tasks = list(_tasks(cells_of([strings[name] for name in step.operands])))
        run = thread_pool("prefix", self.threads).map if min(len(tasks), self.threads) > 1 else map
        return itertools.chain.from_iterable(run(in_context, tasks))

    def _strings(self, given: Arrays, cancellation: Cancellation | None) -> Arrays:
        """The host nodes' operands, by name."""
        arrays = self._host.defaults | given
        if not (names := [name for name in self._operands if name not in arrays]):
            return arrays
        if self._on_engines:
            feeds = {name: arrays[name] for name in self._engine_inputs}
            values = self._on_engines.run(feeds, names, cancellation)
        else:
            from tensorwright._graph.interpreter import interpret

            graph = self._prefix._analysis.imported
            inputs = {output: arrays[name] for name, output in graph.inputs.items()}
            values = interpret([graph.values[name] for name in names], inputs)
        return arrays | dict(zip(names, values, strict=True))


def _tasks(rows: list[tuple[bytes, ...]]) -> Iterator[list[tuple[bytes, ...]]]:
    start, size = 0, 0
    for stop, cells in enumerate(rows, 1):
        size += sum(map(len, cells))
        if size >= _TASK_BYTES or stop == len(rows):
            yield rows[start:stop]
            start, size = stop, 0


def _attempt(operator: RowOperator, cells: tuple[bytes, ...]) -> Row | Error:
    try:
        return operator.compute(*cells)
    except InputError as error:
        return InputError(*error.args)  # Without the traceback, which holds the picture.
