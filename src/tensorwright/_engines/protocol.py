"""What the runtime needs of an engine.

Values cross this boundary in one form. A tensor is an array of its type's NumPy or ml_dtypes
dtype, in native byte order; strings are object arrays of `str`. A sequence is a list, a map is a
dict, and an empty optional is `None`.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeAlias

if TYPE_CHECKING:
    import onnx_ir as ir

    from tensorwright._base.cancellation import Cancellation
    from tensorwright._base.precision import PrecisionOrMixed
    from tensorwright._model.prepared import PreparedModel

Feeds: TypeAlias = dict[str, Any]


class PaddedFeeds(dict[str, Any]):
    """Feeds whose padding nobody will read. An engine may compute each row at its own size."""

    rows: Sequence[tuple[int, Mapping[str, tuple[int, ...]]]]
    """Runs of rows: how many there are, and each input's shape in one of them, before padding."""


@dataclass(frozen=True)
class Settings:
    """How to compile a model."""

    device: str = "cpu"
    threads: int = 1
    """Threads for all streams together."""
    streams: int = 1
    """Calls expected at once, which share the threads equally."""
    precision: PrecisionOrMixed = "float32"
    """The format of products with constant weights. Of the native engines, OpenVINO has one."""
    shares_threads: bool = False
    """Another part runs right after this one, so idle threads must sleep when a call returns."""
    is_training: bool = False
    """The model is a training step, whose peak memory is worth more care."""

    @property
    def threads_per_call(self) -> int:
        """One stream's share of the threads."""
        return max(self.threads // self.streams, 1)


class Executable(Protocol):
    """A compiled model. Any number of threads may run it at once."""

    @property
    def native(self) -> object:
        """The engine's own object, or this one if no other library's is behind it."""
        return self

    def run(
        self, feeds: Feeds, outputs: Sequence[str], cancellation: Cancellation | None
    ) -> list[Any]:
        """Compute `outputs` from checked `feeds`, or raise `RunError`.

        Feeds may be strided or read-only; neither they nor their dict is written to. Results share
        memory with nothing that can change.
        """

    def close(self) -> None:
        """Free the native resources. No call is in flight, and none follows."""


Recipe: TypeAlias = Callable[["PreparedModel", Settings], Executable]
"""Makes an executable again, in any process and without ONNX. It can be pickled.

An executable that the start-up cache can keep has a method `recipe`, which gives one or `None`.
"""


class Safeguarded(NamedTuple):
    """An executable that gives the right answer or raises, and what was done to make it so."""

    executable: Executable
    notes: Sequence[str] = ()
    guarded: bool = False
    """Whether it may raise on a call that another engine would answer."""


class Engine(Protocol):
    """Something that runs ONNX, and states what it computes correctly."""

    name: str
    """The name that users choose it by."""

    def compile(self, model: ir.Model, settings: Settings) -> Executable:
        """Prepare `model` on the bare engine, leaving it unchanged, or raise `ModelError`."""

    def refusal(self, node: ir.Node) -> str | None:
        """Why it must not be given the node, whatever the node's subgraphs hold.

        The values have their types, and the node's `version` is the opset that it is written in.
        """

    def safeguarded(self, model: ir.Model, settings: Settings) -> Safeguarded:
        """Like `compile`, for nodes that it does not refuse, with their repairs and guards."""
