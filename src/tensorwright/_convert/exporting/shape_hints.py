"""The nodes that stop a run in which a value breaks the shape that `set_shape` gave it."""

from __future__ import annotations

from typing import Any

from tensorwright._graph import Output
from tensorwright._primitives.lowering import Lowered, Pair, Value
from tensorwright.dtypes import Int64


class ShapeHints:
    """Checks hints. A named size must equal that of the first axis that had the name."""

    def __init__(self, named: dict[str, tuple[Value, int]] | None = None) -> None:
        self._named = dict(named or {})

    def copy(self) -> ShapeHints:
        """For a subgraph, whose values its parent cannot read."""
        return ShapeHints(self._named)

    def note_names(self, x: Lowered) -> None:
        """Let `x` define the names among its sizes that are still free."""
        value = x.re if isinstance(x, Pair) else x
        for axis, dim in enumerate(value.dims or ()):
            if isinstance(dim, str):
                self._named.setdefault(dim, (value, axis))

    def checked(self, x: Lowered, hinted: Output[Any]) -> Lowered:
        """`x`, which is what `hinted` was lowered to, but only if it has the shape of `hinted`."""
        if isinstance(x, Pair):
            return Pair(self._checked(x.re, hinted), self._checked(x.im, hinted))
        return self._checked(x, hinted)

    def _checked(self, x: Value, hinted: Output[Any]) -> Value:
        dims, shape = hinted._spec.known_dims, x.shape()
        holds = shape.op("Size").eq(len(dims))
        padded = shape.op("Pad", [0, len(dims)])  # It can be indexed whatever the true rank.
        self.note_names(x.shaped(dims))
        for axis, dim in enumerate(dims):
            if isinstance(dim, int):
                holds &= padded.op("Gather", axis).eq(dim)
            elif isinstance(dim, str):
                source, at = self._named[dim]
                holds &= padded.op("Gather", axis).eq(source.shape().op("Gather", at))
        # Index 1 of a new axis is out of range. Unlike arithmetic, this works on every type.
        inputs = [x.op("Unsqueeze", [0]).name, (~holds).cast(Int64).name]
        reason = f"{hinted.name} must have the shape {hinted.shape}, which set_shape gave it"
        [name] = x.builder.node("Gather", inputs, {}, label=reason)
        return Value(x.builder, name, x.dtype, dims)
