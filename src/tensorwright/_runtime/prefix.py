"""Running a model's prefix: the tokenizing and decoding in front of its network."""

from __future__ import annotations

import contextvars
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tensorwright._base.cancellation import Cancellation
from tensorwright._base.errors import Error, InputError, with_context
from tensorwright._engines.host import operator_for
from tensorwright._engines.host.engine import cells_of
from tensorwright._engines.host.operators import Row, RowOperator
from tensorwright._engines.host.tokenizing import Tokenize
from tensorwright._graph.interpreter import interpret
from tensorwright._model import Model
from tensorwright._model.prepared import PreparedModel
from tensorwright._onnx.host_ops import is_host_op
from tensorwright._planning.part import Part
from tensorwright._runtime import thread_pools
from tensorwright._runtime.compiled import Compiled, Target
from tensorwright._runtime.runner import Arrays

# The bytes of input that are worth handing to another thread.
_TASK_BYTES = 16 << 10


class _Step(NamedTuple):
    """One host node, with the names of its operands and results."""

    operator: RowOperator
    operands: list[str]
    results: list[str]


class Prefix:
    """Turns a call's strings into the network's inputs. Any number of threads may share one."""

    def __init__(self, model: Model, threads: int) -> None:
        self.model, self.threads = model, threads
        self._nodes = list(filter(is_host_op, model._ir.graph))
        self._graph, self._read = model._analysis.imported, model.signature.outputs.keys()
        self._steps = [
            _Step(
                operator_for(model._ir, node),
                [value.name or "" for value in node.inputs if value],
                [value.name or "" for value in node.outputs],
            )
            for node in self._nodes
        ]
        self._operands = [*dict.fromkeys(name for step in self._steps for name in step.operands)]
        # The interpreter takes any bytes, but only an engine runs an operator that has no rule.
        self._on_engines: Compiled | None = None
        if len(self._graph.opaque_ops()) > len(self._nodes):
            before = model.extract(
                name for name in self._operands if name not in self._graph.inputs
            )
            target = Target(before, PreparedModel(before), "auto", "cpu", 1, exact=True)
            self._on_engines = target.compile(target.default("latency"))
            self._engine_signature = before.signature

    @property
    def part(self) -> Part:
        """The prefix, as `Session.backend` lists it."""
        names = tuple(node.name or "" for node in self.model._ir.graph)
        return Part("host", tuple(step.operator for step in self._steps), names)

    def explain(self) -> str:
        operators = ", ".join(node.op_type for node in self._nodes)
        return f"The host engine runs {operators} on each row. The rest follows as a model."

    def padding(self) -> dict[str, int]:
        """What pads each result. Nothing does, where the network reads no attention mask."""
        return {
            name: value
            for step in self._steps
            if step.operator.padding and step.results[1] in self._read
            for name, value in zip(step.results, step.operator.padding, strict=True)
            if name in self._read
        }

    def likely_shapes(self, size: int) -> dict[str, tuple[int, ...]]:
        """A guess at the shapes of the results, for a row of `size` bytes."""
        pairs = ((name, step.operator) for step in self._steps for name in step.results)
        return {name: op.likely_shape(size) for name, op in pairs if name in self._read}

    def run(self, arrays: Arrays, cancellation: Cancellation | None) -> Arrays:
        """The results for a whole call."""
        results: Arrays = {}
        strings = self._strings(arrays, cancellation)
        for step in self._steps:
            rows: list[Row] = []
            for row in self._compute(step, strings, cancellation):
                if isinstance(row, Error):
                    raise with_context(f"Row {len(rows)}", row)
                rows.append(row)
            results.update(zip(step.results, step.operator.join(rows), strict=True))
        return {name: results[name] for name in self._read}

    def rows(self, block: Arrays, cancellation: Cancellation | None) -> list[Arrays | Error]:
        """The results for each row of a block, at their own sizes, or why the row has none."""
        names = [name for step in self._steps for name in step.results]
        rows: list[Arrays | Error] = []
        strings = self._strings(block, cancellation)
        for parts in zip(
            *(self._compute(s, strings, cancellation) for s in self._steps), strict=True
        ):
            if errors := [part for part in parts if isinstance(part, Error)]:
                rows.append(errors[0])
            else:
                pairs = zip(names, itertools.chain(*parts), strict=True)
                rows.append({name: array for name, array in pairs if name in self._read})
        return rows

    def count_tokens(self, arrays: Arrays, refuse_long: bool) -> int:
        """The tokens that are read of a call's texts."""
        strings, total = self._strings(arrays, None), 0
        for operator, operands, _ in self._steps:
            if isinstance(operator, Tokenize):
                for row, cells in enumerate(cells_of([strings[name] for name in operands])):
                    try:
                        total += operator.count_tokens(*cells, refuse_long=refuse_long)
                    except InputError as error:
                        raise with_context(f"Row {row}", error) from None
        return total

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
        run = thread_pools.prefixes(self.threads).map if min(len(tasks), self.threads) > 1 else map
        return itertools.chain.from_iterable(run(in_context, tasks))

    def _strings(self, arrays: Arrays, cancellation: Cancellation | None) -> Arrays:
        """The host nodes' operands, by name."""
        graph, names = self._graph, [name for name in self._operands if name not in arrays]
        if not names:
            return arrays
        if self._on_engines:
            given = {name: arrays[name] for name in self._engine_signature.inputs}
            values = self._on_engines.run(given, names, cancellation)
        else:
            feeds = {output: arrays[name] for name, output in graph.inputs.items()}
            values = interpret([graph.values[name] for name in names], feeds)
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
