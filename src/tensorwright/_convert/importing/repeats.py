"""Importing a network's repeated layers once.

A rule's ops follow from its node's attributes, its operands' specs and the solver's requirements.
Where all those are as they were for an earlier node, that node's ops are copied onto the new
operands, and no rule runs.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import onnx_ir as ir

from tensorwright._base.errors import Error
from tensorwright._graph import Op, Output
from tensorwright._graph.output import add_op
from tensorwright._primitives.primitive import Primitive
from tensorwright._primitives.spec import Spec

_MOST_ELEMENTS = 64
"""A larger constant is data, which is seldom repeated."""


class Recording(NamedTuple):
    """What a rule built. A value's number counts the operands first, and then each op's results."""

    ops: list[tuple[Primitive, list[int], list[Spec]]]
    results: list[int]

    @staticmethod
    def of(operands: Sequence[Any], ops: Sequence[Op], results: Sequence[Any]) -> Recording | None:
        """There is none if the rule reached behind its operands."""
        values = [*operands, *(x for op in ops for x in op._outputs)]
        numbers = {id(x): number for number, x in enumerate(values)}
        try:
            return Recording(
                [
                    (
                        x._primitive,
                        [numbers[id(y)] for y in x._inputs],
                        [y._spec for y in x._outputs],
                    )
                    for x in ops
                ],
                [numbers[id(x)] for x in results],
            )
        except KeyError:
            return None

    def replay(self, operands: Sequence[Any]) -> list[Output[Any]]:
        """Build the same ops on other operands."""
        values = list(operands)
        for primitive, inputs, specs in self.ops:
            values += add_op(primitive, [values[number] for number in inputs], specs)
        return [values[number] for number in self.results]


def outline(node: ir.Node, operands: Sequence[Output[Any] | None]) -> Hashable | None:
    """All that a rule sees of a node, or `None` if that is too much to compare."""
    parts: list[object] = [node.domain, node.op_type, node.version]
    parts.append(tuple([bool(value.name) for value in node.outputs]))
    for name, attribute in node.attributes.items():
        if (content := _content(attribute)) is None:
            return None
        parts.append((name, attribute.type, content))
    first_places: dict[int, int] = {}
    for place, x in enumerate(operands):
        if x is None:
            parts.append(None)
            continue
        dtype, dims, value, symbols, container, labels = x._spec
        if container or labels or (value is not None and value.dtype.hasobject):
            return None
        data = None if value is None else value.tobytes()
        sizes = None if symbols is None else tuple(symbols.flat)
        twin = first_places.setdefault(id(x), place)
        parts.append((dtype, dims, data, sizes, twin, type(x._op._primitive)))
    return tuple(parts)


def _content(attribute: ir.Attr) -> Hashable | None:
    """Numbers go by their text, since 0.0 == -0.0."""
    kind, value = attribute.type.name, attribute.value
    if kind in ("INT", "FLOAT"):
        return repr(value)
    if kind in ("INTS", "FLOATS", "STRING"):
        return repr(value) if len(value) <= _MOST_ELEMENTS else None
    if kind == "TENSOR":
        with suppress(Error, ValueError, TypeError):  # It holds text, or is damaged.
            if math.prod(shape := value.shape.numpy()) <= _MOST_ELEMENTS:
                return value.dtype, shape, value.tobytes()
    return None
