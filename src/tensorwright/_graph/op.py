"""`Op`, one operation in a graph, and `Input`, one edge into it."""

from __future__ import annotations

import dataclasses
import itertools
import linecache
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

from tensorwright._graph.graph import Graph
from tensorwright._graph.scopes import current_device
from tensorwright._primitives.primitive import Placeholder, Primitive
from tensorwright.dtypes import DataType

if TYPE_CHECKING:
    from tensorwright._graph.output import Output

_serials = itertools.count()
_PACKAGE = __name__.partition(".")[0] + "."


class Op:
    """One operation. Operators and functions such as `tw.sum` make them."""

    __slots__ = (
        "__weakref__",
        "_device",
        "_follows_hint",
        "_graph",
        "_inputs",
        "_is_constant",
        "_name",
        "_origin",
        "_outputs",
        "_primitive",
        "_serial",
    )
    _name: str
    _outputs: tuple[Output[Any], ...]

    def __init__(
        self, _graph: Graph, _primitive: Primitive, _inputs: tuple[Output[Any], ...]
    ) -> None:
        self._graph = _graph
        self._primitive = _primitive
        self._inputs = _inputs
        self._device = current_device.get()
        self._serial = next(_serials)
        self._is_constant: bool = type(_primitive) is not Placeholder
        self._follows_hint: bool = False
        for operand in _inputs:
            source = operand._op
            self._is_constant &= source._is_constant
            # A call is checked against its inputs' shapes, so a hint on one is a fact.
            if source._follows_hint or (operand._is_hinted and source._inputs):
                self._follows_hint = True
        frame = sys._getframe(1)
        while frame.f_back and frame.f_globals.get("__name__", "").startswith(_PACKAGE):
            frame = frame.f_back
        self._origin = frame.f_code.co_filename, frame.f_lineno

    @property
    def name(self) -> str:
        """A name that is unique in the graph."""
        return self._name

    @property
    def type(self) -> str:
        """What the op does, such as `"Add"`."""
        return self._primitive.name

    @property
    def graph(self) -> Graph:
        """The graph that the op belongs to."""
        return self._graph

    @property
    def device(self) -> str:
        """The device that was asked for, or `""`."""
        return self._device

    @property
    def inputs(self) -> tuple[Output[Any], ...]:
        """The outputs that the op reads."""
        return self._inputs

    @property
    def outputs(self) -> tuple[Output[Any], ...]:
        """The op's results."""
        return self._outputs

    @property
    def attributes(self) -> Mapping[str, Any]:
        """The op's settings, such as its axes. They are for reading, and may differ by release."""
        primitive: Any = self._primitive
        names = (field.name for field in dataclasses.fields(primitive))
        return {name: getattr(primitive, name) for name in names if not name.startswith("_")}

    def __repr__(self) -> str:
        return f"<Op {self._name} = {self.type}({', '.join(x.name for x in self._inputs)})>"


@dataclasses.dataclass(frozen=True)
class Input:
    """One edge into an op: the operand at position `index`."""

    op: Op
    index: int

    @property
    def name(self) -> str:
        """`op:index`."""
        return f"{self.op.name}:{self.index}"

    @property
    def dtype(self) -> type[DataType]:
        """The operand's data type."""
        return self.op.inputs[self.index]._spec.dtype

    @property
    def graph(self) -> Graph:
        """The op's graph."""
        return self.op.graph


def quoted(origin: tuple[str, int]) -> str:
    """Where an op was built, with the line's text if it can be read."""
    file, line = origin
    text = linecache.getline(file, line).strip()
    return f"{file}:{line}: {text}" if text else f"{file}:{line}"


def needed_ops(outputs: Iterable[Output[Any]], is_given: Callable[[Output[Any]], bool]) -> list[Op]:
    """The ops that compute `outputs` from those that are given, oldest first."""
    found: dict[int, Op] = {}
    pending = list(outputs)
    while pending:
        output = pending.pop()
        op = output._op
        if op._serial not in found and not is_given(output):
            found[op._serial] = op
            pending.extend(op._inputs)
    return [found[serial] for serial in sorted(found)]
