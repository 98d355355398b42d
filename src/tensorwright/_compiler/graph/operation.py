"""`Operation`: one imported op, as the rule that translates it sees it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tensorwright._compiler.graph.building import unbroadcast
from tensorwright._compiler.graph.nodes import Node, Number, Shape, Undecided, known, plus, times
from tensorwright._graph import Op, Output
from tensorwright._primitives import sizes
from tensorwright._primitives.sizes import Size


class Operation:
    """A rule records here what its nodes rely on, whatever the importer has proved."""

    def __init__(
        self, op: Op, operands: list[Node], origin: str, node_of: Callable[[Output[Any]], Node]
    ) -> None:
        self.op, self.operands, self.origin, self.node_of = op, operands, origin, node_of
        self.primitive: Any = op._primitive
        self.dtype = op._outputs[0].dtype.numpy
        self.requirements: dict[Size, None] = {}
        self.checks: list[tuple[Node, str]] = []

    @property
    def shape(self) -> Shape:
        """The result's, with its leading ones."""
        return shape_of(self.op._outputs[0])

    def operand_shape(self, position: int) -> Shape:
        return shape_of(self.op._inputs[position])

    def from_end(self, axis: int) -> int:
        """An axis of the first operand, counted as nodes count it."""
        rank = len(self.operand_shape(0))
        return axis % rank - rank

    def require(self, size: Size) -> None:
        """Rely on a size being 0 or more."""
        # A quotient is evaluated even so, since its divisor may turn out to be 0.
        has_quotient = any(isinstance(x, sizes.Operation) for x in sizes.atoms(size))
        if has_quotient or not sizes.is_nonnegative(size):
            self.requirements[size] = None

    def require_within(self, position: Size, dim: Size) -> None:
        self.require(position)
        self.require(plus(dim, times(position, -1), -1))

    def fail_where(self, failed: Node, reason: str) -> None:
        """Stop any call in which an element of `failed` is true."""
        if not (isinstance(failed, Number) and not failed.value) and 0 not in failed.shape:
            self.checks.append((unbroadcast(failed), f"{self.origin}: {reason}."))


def is_known(output: Output[Any]) -> bool:
    """Whether its content is a constant, or follows from the shapes."""
    spec = output._spec
    return spec.value is not None or (spec.symbols is not None and None not in spec.symbols.flat)


def shape_of(output: Output[Any]) -> Shape:
    if (dims := output._spec.dims) is None or None in dims:
        raise Undecided("its shapes do not follow from those of the model's inputs")
    return tuple(map(known, dims))


def sizes_of(output: Output[Any]) -> list[Size]:
    """The content of a value that was computed from shapes."""
    if (found := output._spec.sizes) is None or None in found:
        raise Undecided("its bounds do not follow from the shapes of the model's inputs")
    return list(map(known, found))
