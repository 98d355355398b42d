"""What an import rule sees of a node, and the table of rules."""

import copy
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar

import onnx
import onnx_ir as ir

from tensorwright._onnx.nodes import find_schema

Value: TypeAlias = Any
"""An output. Its type is known only as a model is read, so rules are checked as they build."""
Rule: TypeAlias = Callable[..., Value | Sequence[Value]]
RuleT = TypeVar("RuleT", bound=Rule)

RULES: dict[str, Rule] = {}
"""Each takes a `Node` and then the operands, with `None` for one that is left out."""
NEWEST_KNOWN_OPSET = 29


class Unsupported(Exception):
    """The rule does not cover this use of its operator, so the node stays opaque."""


def rule(*operators: str) -> Callable[[RuleT], RuleT]:
    """Enter a function as the rule for operators, which are qualified outside the main domain."""

    def enter(function: RuleT) -> RuleT:
        RULES.update(dict.fromkeys(operators, function))
        return function

    return enter


class Node:
    """A node's attributes. One that its rule never reads keeps the node opaque."""

    def __init__(
        self, source: ir.Node, opset: int, run_body: Callable[..., list[Value]] | None = None
    ) -> None:
        self.op_type, self.opset = source.op_type, opset
        self.schema = find_schema(source.domain, source.op_type, opset)
        self.unread = set(source.attributes)
        self._source, self._run_body = source, run_body

    def __getitem__(self, name: str) -> Any:
        """An attribute, or its default in the standard, or else `None`."""
        return self.get(name, None)

    def get(self, name: str, default: Any) -> Any:
        """An attribute, or its default in the standard, or else `default`."""
        self.unread.discard(name)
        if (found := self._source.attributes.get(name)) is not None:
            return found.value
        declared = self.schema.attributes.get(name) if self.schema else None
        if declared is None or not declared.default_value.name:
            return default
        value = onnx.helper.get_attribute_value(declared.default_value)
        return value.decode() if isinstance(value, bytes) else value

    def as_standard(self, op_type: str, opset: int) -> "Node":
        """The node as an operator of the standard that has the same attributes and defaults."""
        plain = copy.copy(self)
        plain.op_type, plain.opset, plain.schema = op_type, opset, find_schema("", op_type, opset)
        return plain

    def ignore(self, *names: str) -> None:
        """Accept attributes that make no difference to the result."""
        self.unread.difference_update(names)

    @property
    def output_count(self) -> int:
        return len(self._source.outputs)

    def wants(self, position: int) -> bool:
        """Whether the node names this optional result."""
        return position < self.output_count and bool(self._source.outputs[position].name)

    def body(self, name: str, *arguments: Value, certain: bool = False) -> list[Value]:
        """Import a subgraph in place. It is `certain` if every call that reaches here runs it."""
        assert self._run_body is not None
        return self._run_body(self[name], arguments, certain)
