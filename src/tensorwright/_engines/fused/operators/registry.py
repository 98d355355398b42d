"""The table of ONNX operators that can be fused, and what each is handed."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from numpy.typing import NDArray

from tensorwright._base.errors import RunError
from tensorwright._compiler.llvm.types import BOOL, FLOATS, INTEGERS, DType
from tensorwright._compiler.loops.lazy import Lazy

NUMBERS = (*INTEGERS, *FLOATS)
ALL_TYPES = (BOOL, *NUMBERS)
_LONGEST_LIST = 1 << 16

Role: TypeAlias = Literal["arithmetic", "reduction", "indexing", "shape"]


@dataclass(slots=True)
class NodeArguments:
    """One node, with its operands for one set of input shapes."""

    label: str
    inputs: list[Lazy | None]
    attributes: Mapping[str, Any]
    output_count: int
    read: Callable[[Lazy], NDArray[Any]]
    """Compute a parameter now."""

    @property
    def x(self) -> Lazy:
        """The first operand."""
        return self.operands[0]

    @property
    def operands(self) -> list[Lazy]:
        """The inputs that are present."""
        return [value for value in self.inputs if value is not None]

    def optional(self, position: int) -> Lazy | None:
        return self.inputs[position] if position < len(self.inputs) else None

    def integers(self, position: int, name: str = "") -> list[int]:
        """A list of integers, which older opsets give as the attribute `name`."""
        value = self.optional(position)
        if value is None:
            return list(self.attributes.get(name, ()))
        if value.size > _LONGEST_LIST:
            raise RunError(f"expected at most {_LONGEST_LIST} sizes or axes, got {value.size}")
        return [int(number) for number in self.read(value).flat]

    def axis(self, default: int) -> int:
        """The `axis` attribute, counted from the front."""
        return checked_axes([self.attributes.get("axis", default)], len(self.x.shape))[0]


Lowering: TypeAlias = Callable[[NodeArguments], Lazy | Sequence[Lazy]]


@dataclass(frozen=True)
class Operator:
    """How to fuse an operator, and for which nodes that is right."""

    lower: Lowering
    role: Role
    types: Collection[DType]
    """Of the first operand."""
    since: int
    """The first opset with this meaning."""
    attributes: Collection[str]
    parameters: Collection[int]
    """The inputs whose values, and not only shapes, decide how the loop is laid out."""


OPERATORS: dict[str, Operator] = {}


def operator(
    name: str,
    role: Role,
    types: Collection[DType] = ALL_TYPES,
    *,
    since: int = 1,
    attributes: Collection[str] = (),
    parameters: Collection[int] = (),
) -> Callable[[Lowering], Lowering]:
    """Enter a lowering in the table."""

    def register(lower: Lowering) -> Lowering:
        OPERATORS[name] = Operator(lower, role, types, since, attributes, parameters)
        return lower

    return register


def checked_axes(axes: Sequence[int], rank: int) -> list[int]:
    """Count distinct axes from the front."""
    counted = [axis + rank if axis < 0 else axis for axis in axes]
    if len(set(counted)) < len(counted) or not all(0 <= axis < rank for axis in counted):
        raise RunError(f"expected distinct axes of a tensor of rank {rank}, got {list(axes)}")
    return counted
