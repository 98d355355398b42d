"""The two kinds of guard: tests of a call's inputs, and assertions inside the graph."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx_ir as ir

from tensorwright._engines.cancellation import Cancellation
from tensorwright._engines.graphs.editing import Editor, fresh_name
from tensorwright._engines.graphs.types import T
from tensorwright._engines.openvino.ranges import MOST_ELEMENTS
from tensorwright._engines.protocol import Executable, Feeds
from tensorwright._errors import RunError

_MARK = "tensorwright_guard"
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


@dataclass
class Assertions:
    """Checks written into a graph. One fails by gathering out of range, which OpenVINO reports."""

    messages: list[str] = field(default_factory=list)

    def add(self, op: Editor, broken: ir.Value, message: str) -> ir.Value:
        """Fail if any of `broken` is true, and otherwise give an int64 scalar 0."""
        count = op("ReduceSum", op("Cast", broken, to=int(T.FLOAT)), keepdims=0)
        index = op("Cast", op("Greater", count, op.constant([0], T.FLOAT)), to=int(T.INT64))
        zero = op("GatherElements", op.constant([0]), index)
        gather = zero.producer()
        assert gather is not None
        zero.name = gather.name = fresh_name(f"{_MARK}{len(self.messages)}")
        self.messages.append(message)
        return op("Squeeze", zero)

    def failed(self, error: Exception) -> str | None:
        """The message of the assertion that an engine's error is about."""
        match = re.search(rf"{_MARK}(\d+)~", str(error))
        return self.messages[int(match[1])] if match else None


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
                raise RunError(f"OpenVINO cannot take this call: {guard.name!r} {breach}. {_FIX}")
        try:
            return self._executable.run(feeds, outputs, cancellation)
        except RunError as error:
            if message := self._assertions.failed(error):
                raise RunError(f"OpenVINO cannot take this call: {message}. {_FIX}") from None
            raise

    def close(self) -> None:
        self._executable.close()
