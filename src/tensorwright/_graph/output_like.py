"""`OutputLike`: what dense, sliced and sparse outputs have in common."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from tensorwright.dtypes import DataType

if TYPE_CHECKING:
    from tensorwright._graph.graph import Graph
    from tensorwright._graph.op import Input, Op
    from tensorwright._graph.output import Output
    from tensorwright._graph.sparse import OutputIndexedSlices

T = TypeVar("T", bound=DataType)


class OutputLike(ABC, Generic[T]):
    """A symbolic tensor: an `Output`, an `OutputIndexedSlices` or a `SparseOutput`."""

    __slots__ = ()

    @property
    @abstractmethod
    def name(self) -> str:
        """A name that says which ops it comes from."""

    @property
    @abstractmethod
    def dtype(self) -> type[T]:
        """The type of the elements."""

    @property
    @abstractmethod
    def op(self) -> Op:
        """The op that computes the elements."""

    @property
    @abstractmethod
    def consumers(self) -> tuple[Input, ...]:
        """The edges that read the elements so far."""

    @abstractmethod
    def to_output(self) -> Output[T]:
        """The dense form."""

    @abstractmethod
    def to_output_indexed_slices(self, optimize: bool = True) -> OutputIndexedSlices[T]:
        """The form as rows and their positions."""

    @property
    def graph(self) -> Graph:
        """The op's graph."""
        return self.op.graph

    @property
    def device(self) -> str:
        """The device that was asked for, or `""`."""
        return self.op.device


class HoldsOutput(ABC):
    """Something that stands for one output, as `array_api.Array` does."""

    @property
    @abstractmethod
    def output(self) -> Output[Any]:
        """That output."""


def unwrapped(value: Any) -> Any:
    """The output that `value` holds, or else `value` itself."""
    return value.output if isinstance(value, HoldsOutput) else value
