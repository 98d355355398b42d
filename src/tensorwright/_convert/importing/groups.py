"""Getting a primitive back from the group of nodes that our own exporter wrote for it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from tensorwright._base.errors import Error
from tensorwright._convert.group_marks import read_literal, read_mark
from tensorwright._graph import Output
from tensorwright._graph.output import build
from tensorwright._onnx import marks
from tensorwright._onnx.nodes import constant, operator
from tensorwright._primitives.lowering import Value, lowered_constant, packed
from tensorwright._primitives.primitive import Constant
from tensorwright._primitives.spec import Spec
from tensorwright._tensor.incoming import Array
from tensorwright.dtypes._lookup import stored_type


def marked_op(node: ir.Node, read: Callable[[ir.Value], Output[Any]]) -> dict[ir.Value, Any]:
    """The result of the op whose group ends at `node`, if there is one, by the value that it is.

    Another tool may have edited the nodes and kept the mark. So the primitive is lowered again, and
    counts only if that gives the nodes that are there.
    """
    if (text := node.metadata_props.get(marks.PRIMITIVE)) is None:
        return {}
    try:
        primitive, paths = read_mark(text)
        sources = [read_literal(p) if isinstance(p, dict) else _follow(node, p) for p in paths]
        operands = [build(Constant(x))[0] if isinstance(x, Spec) else read(x) for x in sources]
        lowering = _Lowering()
        values = [lowering.operand(*pair) for pair in zip(sources, operands, strict=True)]
        [result] = primitive.emit(lowering, values)
        found = [value for value in node.outputs if lowering.matches(packed(result).name, value)]
        outputs = build(primitive, operands) if found else ()
        return {
            v: x for v, x in zip(found, outputs, strict=True) if stored_type(x.dtype) is x.dtype
        }
    except (Error, ValueError, TypeError, LookupError, AttributeError):
        return {}


def _follow(node: Any, path: Sequence[int]) -> ir.Value:
    for position in path:
        value: ir.Value = node.inputs[position]
        node = value.producer()
    return value


class _Lowering:
    """A builder that keeps what is written, to compare it with a model's nodes."""

    def __init__(self) -> None:
        self._made: dict[str, Any] = {}
        self._matched: set[tuple[str, ir.Value | None]] = set()

    def _keep(self, thing: object) -> str:
        name = str(len(self._made))
        self._made[name] = thing
        return name

    def operand(self, source: ir.Value | Spec, output: Output[Any]) -> Any:
        spec = output._spec
        if spec.value is not None:
            return lowered_constant(self, spec.dtype, spec.value)
        return Value(self, self._keep(source), spec.dtype, spec.dims)

    def node(
        self,
        op_type: str,
        inputs: list[str],
        attributes: Mapping[str, Any],
        outputs: int = 1,
        label: str = "",
    ) -> list[str]:
        settings = {key: value for key, value in attributes.items() if key != "exact"}
        return [self._keep((op_type, inputs, settings, index)) for index in range(outputs)]

    def constant(self, array: Array) -> str:
        return self._keep(array)

    def require(self, opset: int, feature: str) -> None:
        """The nodes are there, so the opset allows them."""

    def subgraph(self, body: Any) -> object:
        raise ValueError("a group has no subgraph")

    def inline(self, call: Any, inputs: Mapping[str, str]) -> Mapping[str, str]:
        raise ValueError("a group calls no model")

    def matches(self, name: str, value: ir.Value | None) -> bool:
        """Whether the model computes `value` just as the lowering computes `name`."""
        if (name, value) not in self._matched and not self._compare(self._made.get(name), value):
            return False
        self._matched.add((name, value))
        return True

    def _compare(self, made: Any, value: ir.Value | None) -> bool:
        if made is None or value is None or isinstance(made, ir.Value):
            return made is value
        if isinstance(made, np.ndarray):
            held = constant(value)
            return held is not None and _content(held) == _content(made)
        (op_type, inputs, settings, index), node = made, value.producer()
        return (
            node is not None
            and (operator(node), value.index(), len(node.inputs)) == (op_type, index, len(inputs))
            and _plain({key: held.value for key, held in node.attributes.items()})
            == _plain(settings)
            and all(map(self.matches, inputs, node.inputs))
        )


def _content(array: Array) -> tuple[object, ...]:
    return array.dtype, array.shape, array.tobytes()


def _plain(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """Attributes as a file holds them, where floats have 32 bits."""
    arrays = {key: np.asarray(value) for key, value in attributes.items()}
    return {k: (x.astype("f4") if x.dtype.kind == "f" else x).tolist() for k, x in arrays.items()}
