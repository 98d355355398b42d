"""What the runtime needs of an engine.

Values cross this boundary in one form. A tensor is an array of its type's NumPy or ml_dtypes
dtype, in native byte order; strings are object arrays of `str`. A sequence is a list, a map is a
dict, and an empty optional is `None`.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypeAlias

if TYPE_CHECKING:
    import onnx_ir as ir

    from tensorwright._engines.cancellation import Cancellation

Feeds: TypeAlias = dict[str, Any]


@dataclass(frozen=True)
class Settings:
    """How to compile a model."""

    device: str = "cpu"
    threads: int = 1
    """Threads for all streams together."""
    streams: int = 1
    """Calls expected at once, which share the threads equally."""
    precision: Literal["exact", "bfloat16"] = "exact"


class Executable(Protocol):
    """A compiled model. Any number of threads may run it at once."""

    @property
    def native(self) -> object:
        """The engine's own object."""

    def run(
        self, feeds: Feeds, outputs: Sequence[str], cancellation: Cancellation | None
    ) -> list[Any]:
        """Compute `outputs` from checked `feeds`, or raise `RunError`.

        Feeds may be strided or read-only; neither they nor their dict is written to. Results share
        memory with nothing that can change.
        """

    def close(self) -> None:
        """Free the native resources. No call is in flight, and none follows."""


class Engine(Protocol):
    """Something that runs ONNX."""

    @property
    def name(self) -> str:
        """The name that users choose it by."""

    def compile(self, model: ir.Model, settings: Settings) -> Executable:
        """Prepare `model`, leaving it unchanged, or raise `ModelError`."""
