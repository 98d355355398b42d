"""Branches and loops."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar, overload

from tensorwright._base.errors import DTypeError, ShapeError
from tensorwright._graph.graph import Graph, new_graph
from tensorwright._graph.kinds import T
from tensorwright._graph.op import needed_ops
from tensorwright._graph.output import Output, build
from tensorwright._ops.structures import leaves, matching_leaves, rebuilt
from tensorwright._primitives.opaque import Cond, WhileLoop
from tensorwright._primitives.primitive import Placeholder
from tensorwright._primitives.spec import Spec, common
from tensorwright.dtypes import Boolean, Int64

Nested = TypeVar("Nested", bound=tuple[Any, ...] | list[Any] | Mapping[Any, Any])


class Body(NamedTuple):
    """A graph that an op runs, with its parameters and results."""

    graph: Graph
    parameters: Sequence[Output[Any]]
    results: Sequence[Output[Any]]

    def captured(self) -> list[Output[Any]]:
        """The values from outside that the results depend on."""
        ops = needed_ops(self.results, lambda output: output.graph is not self.graph)
        used = [*self.results, *(operand for op in ops for operand in op.inputs)]
        return [output for output in dict.fromkeys(used) if output.graph is not self.graph]


def _predicate(value: object, what: str) -> Output[Boolean]:
    if not isinstance(value, Output) or value.dtype is not Boolean:
        raise DTypeError(f"{what} must be an Output[Boolean]; got {value!r:.60}.")
    if value.rank not in (0, None):
        raise ShapeError(
            f"{what} must be a scalar; got {value._spec}. "
            "Reduce it with tw.any or tw.all, or choose elements with tw.where."
        )
    return value


def _either(one: Spec, other: Spec) -> Spec:
    return Spec(one.dtype, common(one.dims, other.dims), container=one.container)


@overload
def cond(
    predicate: Output[Boolean],
    if_true: Callable[[], Output[T]],
    if_false: Callable[[], Output[T]],
    /,
) -> Output[T]: ...
@overload
def cond(
    predicate: Output[Boolean], if_true: Callable[[], Nested], if_false: Callable[[], Nested], /
) -> Nested: ...
def cond(
    predicate: Output[Boolean], if_true: Callable[[], Any], if_false: Callable[[], Any], /
) -> Any:
    """The result of one of two functions. Only the chosen one's ops run.

    Both are called once to build their ops, and must return outputs of the same types: one, or a
    tuple, list or dict of them.

    >>> import tensorwright as tw
    >>> x = tw.placeholder(tw.Int64, [])
    >>> tw.evaluate(cond(x != 0, lambda: 12 // x, lambda: x), {x: 0}).item()
    0
    """
    _predicate(predicate, "cond's predicate")
    with new_graph("body") as graph:
        nested = if_true()
        first = Body(graph, (), leaves(nested, "A branch's result"))
    with new_graph("body") as graph:
        second = Body(
            graph, (), matching_leaves(if_false(), nested, "The results of cond's branches")
        )
    specs = [_either(a._spec, b._spec) for a, b in zip(first.results, second.results, strict=True)]
    operands = [predicate, *first.captured(), *second.captured()]
    return rebuilt(nested, build(Cond(tuple(specs), first, second), operands))


@overload
def while_loop(
    condition: Callable[[Output[T]], Output[Boolean]],
    body: Callable[[Output[T]], Output[T]],
    initial: Output[T],
    /,
) -> Output[T]: ...
@overload
def while_loop(
    condition: Callable[[Nested], Output[Boolean]],
    body: Callable[[Nested], Nested],
    initial: Nested,
    /,
) -> Nested: ...
def while_loop(
    condition: Callable[[Any], Output[Boolean]], body: Callable[[Any], Any], initial: Any, /
) -> Any:
    """The state after `while condition(state): state = body(state)`.

    The state is an output, or a tuple, list or dict of them. Its types and ranks are fixed, and
    its sizes may change. The functions may be called more than once to build their ops.

    >>> import tensorwright as tw
    >>> tw.evaluate(while_loop(lambda n: n < 100, lambda n: n * 3, tw.constant(1))).item()
    243
    """
    start = leaves(initial, "while_loop's state")
    first_test = _predicate(condition(initial), "while_loop's condition")
    specs = [_either(x._spec, x._spec) for x in start]
    while True:  # Until the state's shapes say only what holds in every round.
        with new_graph("body") as graph:
            counters = [Spec(Int64, ()), Spec(Boolean, ())]
            parameters = [build(Placeholder(spec))[0] for spec in counters + specs]
            state = body(rebuilt(initial, parameters[2:]))
            results = matching_leaves(state, initial, "while_loop's state and its body's result")
            test = _predicate(condition(rebuilt(initial, results)), "while_loop's condition")
        for spec, result in zip(specs, results, strict=True):
            if None not in (spec.dims, result.rank) and len(spec.known_dims) != result.rank:
                raise ShapeError(f"while_loop's body changes a rank: {spec} to {result._spec}.")
        looser = [_either(spec, x._spec) for spec, x in zip(specs, results, strict=True)]
        if [spec.dims for spec in looser] == [spec.dims for spec in specs]:
            break
        specs = looser
    loop = Body(graph, parameters, [test, *results])
    outputs = build(WhileLoop(tuple(specs), loop), [first_test, *start, *loop.captured()])
    return rebuilt(initial, outputs)
