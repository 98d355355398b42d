"""Operations whose insides only the builder sees: branches, loops and ready-made ONNX."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from tensorwright._base.errors import ModelError
from tensorwright._onnx.marks import HOST_DOMAIN
from tensorwright._primitives.lowering import Builder, Lowered, packed, unpacked
from tensorwright._primitives.primitive import Primitive
from tensorwright._primitives.spec import Spec

if TYPE_CHECKING:
    from tensorwright._onnx.skeleton import Skeleton


@dataclass(frozen=True, eq=False)
class ManyResults(Primitive):
    """An op whose results are worked out by whoever builds it."""

    _results: tuple[Spec, ...]

    def infer(self, *operands: Spec) -> list[Spec]:
        return list(self._results)

    def _unpacked(self, builder: Builder, names: Sequence[str]) -> list[Lowered]:
        pairs = zip(names, self._results, strict=True)
        return [unpacked(builder, name, spec.dtype) for name, spec in pairs]


@dataclass(frozen=True, eq=False)
class Call(ManyResults):
    """A fragment, whose inputs of these names are the operands."""

    _name: str
    _fragment: Skeleton
    _inputs: tuple[str, ...]

    @property
    def name(self) -> str:
        return self._name

    @property
    def value_names(self) -> Sequence[str]:
        """The fragment's names for the results."""
        return list(dict.fromkeys(value.name for value in self._fragment.proto.graph.output))

    def copy_in(self, builder: Builder, operands: Sequence[Lowered]) -> Mapping[str, str]:
        """Write the fragment, and give the builder's name for each of its values."""
        names = {name: packed(x).name for name, x in zip(self._inputs, operands, strict=True)}
        return builder.inline(self, names)

    def emit(self, builder: Builder, operands: Sequence[Lowered]) -> list[Lowered]:
        names = self.copy_in(builder, operands)
        return self._unpacked(builder, [names[name] for name in self.value_names])


@dataclass(frozen=True, eq=False)
class InnerValues(ManyResults):
    """Values that a call computes on the way, which its gradient reads. It adds no nodes."""

    _call: Call
    _names: tuple[str, ...]

    @property
    def value_names(self) -> Sequence[str]:
        """The fragment's names for the results."""
        return self._names

    def emit(self, builder: Builder, operands: Sequence[Lowered]) -> list[Lowered]:
        names = self._call.copy_in(builder, operands)
        if lost := [name for name in self._names if name not in names]:
            raise ModelError(f"The model's value {lost[0]!r} does not survive a change of opset.")
        return self._unpacked(builder, [names[name] for name in self._names])


@dataclass(frozen=True, eq=False)
class HostCall(ManyResults):
    """One of our own operators, which only the `host` engine runs."""

    _name: str
    _attributes: Mapping[str, Any]

    @property
    def name(self) -> str:
        return self._name

    def emit(self, builder: Builder, operands: Sequence[Lowered]) -> list[Lowered]:
        operator, inputs = f"{HOST_DOMAIN}.{self._name}", [packed(x).name for x in operands]
        names = builder.node(operator, inputs, self._attributes, len(self._results))
        return self._unpacked(builder, names)


@dataclass(frozen=True, eq=False)
class Opaque(ManyResults):
    """A node of an imported model that no rule covers. The operands are all that it reads."""

    _node: Any
    """An `onnx_ir.Node`."""
    _reads: tuple[Any, ...]
    """The `onnx_ir.Value` of each operand."""
    reason: str

    @property
    def name(self) -> str:
        return str(self._node.op_type)

    def emit(self, builder: Builder, operands: Sequence[Lowered]) -> list[Lowered]:
        raise ModelError(f"It was not imported: {self.reason}")


@dataclass(frozen=True, eq=False)
class Cond(ManyResults):
    """One of two bodies. The operands are the predicate, and then what the bodies capture."""

    _if_true: Any
    _if_false: Any

    def emit(self, builder: Builder, operands: Sequence[Lowered]) -> list[Lowered]:
        predicate = packed(operands[0]).name
        branches = {
            "then_branch": builder.subgraph(self._if_true),
            "else_branch": builder.subgraph(self._if_false),
        }
        return self._unpacked(
            builder, builder.node("If", [predicate], branches, len(self._results))
        )


@dataclass(frozen=True, eq=False)
class WhileLoop(ManyResults):
    """A body that repeats. The operands are the first test, the state, and what it captures."""

    _body: Any

    def emit(self, builder: Builder, operands: Sequence[Lowered]) -> list[Lowered]:
        count = len(self._results)
        inputs = ["", *(packed(operand).name for operand in operands[: count + 1])]
        body = {"body": builder.subgraph(self._body)}
        return self._unpacked(builder, builder.node("Loop", inputs, body, count))
