"""The two kinds of guard: tests of a call's inputs, and assertions inside the graph."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from tensorwright._base.cancellation import Cancellation
from tensorwright._base.errors import RunError
from tensorwright._engines.openvino.ranges import INT32_MAX, MOST_ELEMENTS, Range
from tensorwright._engines.protocol import Executable, Feeds
from tensorwright._onnx.editing import Editor, fresh_name
from tensorwright._onnx.nodes import dims
from tensorwright._onnx.types import T

_MARK = "tensorwright_guard"
_REPORT = "tensorwright.guards"
_FEW = 16
_FIX = 'engine="auto" runs such a call on another engine.'


@dataclass
class InputGuard:
    """What one input must be like. Each demand is kept with the reason for it."""

    name: str
    low: tuple[int, str] | None = None
    high: tuple[int, str] | None = None
    finite: str | None = None
    filled: str | None = None

    def breach(self, array: Any) -> str | None:
        """What is wrong with `array`, if anything."""
        if not array.size:
            return self.filled and f"is empty, and {self.filled}"
        if array.size > MOST_ELEMENTS:
            return f"has over {MOST_ELEMENTS:,} elements, and it holds sizes in 32 bits"
        if self.low and (least := np.minimum.reduce(array, None)) < self.low[0]:
            return f"holds {least}, below {self.low[0]}, and {self.low[1]}"
        if self.high and (most := np.maximum.reduce(array, None)) > self.high[0]:
            return f"holds {most}, above {self.high[0]}, and {self.high[1]}"
        if self.finite and not np.isfinite(array).all():
            return f"holds NaN or an infinity, and {self.finite}"
        return None

    def __str__(self) -> str:
        demands = [
            *([f"at least {self.low[0]}"] if self.low else []),
            *([f"at most {self.high[0]}"] if self.high else []),
            *(["finite"] if self.finite else []),
            *(["not empty"] if self.filled else []),
        ]
        return f"input {self.name!r} must be {', '.join(demands)}" if demands else ""


class Assertions:
    """Checks written into a graph."""

    def __init__(self) -> None:
        self.outputs: list[str] = []
        """The name of the report, once the graph has one."""
        self._watched: list[ir.Value] = []
        self._elements: list[tuple[int, int, str]] = []
        """For each element of the report, its limits, and what is wrong if it leaves them."""
        self._products: Any = []
        """The elements that are to be multiplied by the next one first."""
        self._stopping: list[str] = []

    def __len__(self) -> int:
        return len(self._watched) + len(self._stopping)

    def watch(self, op: Editor, value: ir.Value, limits: Range, message: str) -> None:
        """Let the call finish, and refuse it if any of the integers in `value` left `limits`."""
        size = small_size(value)
        wide = op.cast(value, T.INT64)
        if size is None:
            low, high = map(op.constant, limits)
            self.report(op, op("Or", op("Less", wide, low), op("Less", high, wide)), message)
            return
        # Returning a few numbers to test in Python is cheaper than the nodes that would test them.
        flat = wide if dims(value) == (size,) else op("Reshape", wide, op.constant([size]))
        self._watched.append(flat)
        self._elements += [(*limits, message)] * size

    def watch_product(
        self, op: Editor, factors: Sequence[ir.Value], limits: Range, message: str
    ) -> None:
        """Like `watch`, for the product of two single integers."""
        self._products.append(len(self._elements))
        self.watch(op, factors[0], limits, message)
        self.watch(op, factors[1], (-INT32_MAX, INT32_MAX), message)

    def report(self, op: Editor, broken: ir.Value, message: str) -> None:
        """Let the call finish, and refuse it if any of `broken` was true."""
        self._watched.append(_any(op, broken))
        self._elements.append((0, 0, message))

    def stop(self, op: Editor, broken: ir.Value, message: str) -> ir.Value:
        """Stop the call if any of `broken` is true, which costs a compilation. Gives `[0]`."""
        zero = op("GatherElements", op.constant([0]), _any(op, broken))  # Gather would not raise.
        gather = zero.producer()
        assert gather is not None
        zero.name = gather.name = fresh_name(f"{_MARK}{len(self._stopping)}")
        self._stopping.append(message)
        return zero

    def report_from(self, graph: ir.Graph) -> None:
        """Make the report one more output of the graph."""
        if self._watched:
            report = ir.val(_REPORT, T.INT64)
            graph.append(ir.node("Concat", self._watched, {"axis": 0}, outputs=[report]))
            graph.outputs.append(report)
            self.outputs = [_REPORT]
            self._lows, self._highs = np.array([limits for *limits, _ in self._elements]).T
            self._products = np.array(self._products, np.intp)

    def breach(self, report: Any) -> str | None:
        """What the first element of a report that is out of its limits stands for."""
        if self._products.size:
            report[self._products] *= report[self._products + 1]
        (outside,) = ((report < self._lows) | (report > self._highs)).nonzero()
        return self._elements[outside[0]][2] if outside.size else None

    def failed(self, error: Exception) -> str | None:
        """The message of the check that stopped the engine, if one did."""
        match = re.search(rf"{_MARK}(\d+)~", str(error))
        return self._stopping[int(match[1])] if match else None


def small_size(value: ir.Value) -> int | None:
    """The number of elements of a value that has a fixed few."""
    sizes = dims(value)
    size = 0 if sizes is None else math.prod(size or 0 for size in sizes)
    return size if 0 < size <= _FEW else None


def _any(op: Editor, flags: ir.Value) -> ir.Value:
    """`[1]` if any flag is true, and `[0]` if none is or there are none."""
    count = op("ReduceSum", op("Reshape", op("Cast", flags, to=int(T.FLOAT)), op.constant([-1])))
    return op("Cast", op("Sign", count), to=int(T.INT64))


class Guarded:
    """An executable that refuses the calls which OpenVINO would get wrong."""

    def __init__(
        self, executable: Executable, inputs: Sequence[InputGuard], assertions: Assertions
    ) -> None:
        self._executable, self._inputs, self._assertions = executable, inputs, assertions

    @property
    def native(self) -> object:
        return self._executable.native

    def run(
        self, feeds: Feeds, outputs: Sequence[str], cancellation: Cancellation | None
    ) -> list[Any]:
        for guard in self._inputs:
            if guard.name in feeds and (breach := guard.breach(feeds[guard.name])):
                raise _tripped(f"{guard.name!r} {breach}")
        report = self._assertions.outputs
        try:
            results = self._executable.run(feeds, [*outputs, *report], cancellation)
        except RunError as error:
            if message := self._assertions.failed(error):
                raise _tripped(message) from None
            raise
        if report and (message := self._assertions.breach(results.pop())):
            raise _tripped(message)
        return results

    def close(self) -> None:
        self._executable.close()


def _tripped(message: str) -> RunError:
    return RunError(f"OpenVINO cannot take this call: {message}. {_FIX}")
