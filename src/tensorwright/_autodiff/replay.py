"""Building a branch's or an imported model's values again, in the graph that is open."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any

from tensorwright._graph import Op, Output
from tensorwright._graph.graph import new_graph
from tensorwright._graph.op import needed_ops
from tensorwright._graph.output import build
from tensorwright._ops.control import Body
from tensorwright._primitives.opaque import Cond, WhileLoop
from tensorwright._primitives.primitive import Constant
from tensorwright._primitives.spec import Dims


class Replay:
    """Gives the output that stands for each output of another graph, and builds it if need be.

    Args:
        given: The stand-in for an output that needs no building, or else `None`.
        renamed: Spells that graph's sizes as the open graph does.
    """

    def __init__(
        self,
        given: Callable[[Output[Any]], Output[Any] | None],
        renamed: Callable[[Dims], Dims] = tuple,
    ) -> None:
        self._given, self._renamed = given, renamed
        self._built: dict[Output[Any], Output[Any]] = {}

    @classmethod
    def none(cls) -> Replay:
        """For ops of the open graph itself."""
        return cls(lambda x: x)

    def inside(self, body: Body) -> Replay:
        """For the ops of a body. What it captures must have been asked for already."""
        return Replay(lambda x: None if x.graph is body.graph else self(x), self._renamed)

    def __call__(self, x: Output[Any]) -> Output[Any]:
        for op in needed_ops([x], self._is_there):
            self._built.update(zip(op._outputs, self._copy(op), strict=True))
        return self._built[x]

    def _is_there(self, x: Output[Any]) -> bool:
        if x not in self._built:
            if (given := self._given(x)) is not None:
                self._built[x] = given
            elif x._spec.value is not None:
                [self._built[x]] = build(Constant(x._spec))
        return x in self._built

    def _copy(self, op: Op) -> tuple[Output[Any], ...]:
        primitive, operands = op._primitive, [self._built[x] for x in op._inputs]
        if isinstance(primitive, Cond):
            first, second = map(self._copy_body, (primitive._if_true, primitive._if_false))
            primitive = dataclasses.replace(primitive, _if_true=first, _if_false=second)
            operands[1:] = [*first.captured(), *second.captured()]
        elif isinstance(primitive, WhileLoop):
            loop = self._copy_body(primitive._body)
            primitive = dataclasses.replace(primitive, _body=loop)
            operands[len(op._outputs) + 1 :] = loop.captured()
        copies = build(primitive, operands)
        for x, copy in zip(op._outputs, copies, strict=True):
            if x._spec.dims is not None and copy._spec.value is None:
                copy._spec = copy._spec._replace(dims=self._renamed(x._spec.dims))
        return copies

    def _copy_body(self, body: Body) -> Body:
        inner = self.inside(body)
        with new_graph("body") as graph:
            return Body(graph, [*map(inner, body.parameters)], [*map(inner, body.results)])
