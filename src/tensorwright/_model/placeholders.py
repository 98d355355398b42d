"""Finding the inputs that some outputs depend on, and the updates that go with them."""

from collections.abc import Iterable, Sequence
from typing import Any

from tensorwright._base.errors import ClosedError, DTypeError, InputError
from tensorwright._graph import Output, Variable
from tensorwright._graph.graph import NamePool, open_graph
from tensorwright._graph.op import needed_ops
from tensorwright._graph.variable import Update
from tensorwright._primitives.primitive import Placeholder


def placeholders_of(
    outputs: Iterable[Output[Any]], given: Sequence[Output[Any]] = ()
) -> dict[str, Output[Any]]:
    """The placeholders, other than `given`, that `outputs` need: by name, oldest first."""
    results = list(outputs)
    for result in results:
        if not isinstance(result, Output):
            raise DTypeError(
                f"Expected outputs, got {result!r:.60}. Use tw.constant(data) to make one."
            )
    known = set(map(id, given))
    found: dict[str, Output[Any]] = {}
    unnamed = NamePool()
    for op in needed_ops(results, lambda x: x._is_folded or id(x) in known):
        if isinstance(op._primitive, Placeholder):
            if op.graph._role == "body":
                raise ClosedError("A while_loop's state has no value outside the loop.")
            name = op._primitive.input_name or unnamed.claim(op.name)
            if name in found:
                raise InputError(f"Two placeholders are called {name!r}. Rename one of them.")
            found[name] = op.outputs[0]
    return found


def updates_of(outputs: Iterable[object]) -> dict[Variable[Any], Update]:
    """The updates in the outputs' graphs or, if those are all constants, in the open graph."""
    given = [x for x in outputs if isinstance(x, Output)]
    graphs = [x.graph for x in given if not x.op._is_constant]
    graphs = graphs or [*(x.graph for x in given), *filter(None, [open_graph()])]
    return {key: update for graph in graphs for key, update in graph._updates.items()}
