"""Finding the inputs that some outputs depend on."""

from collections.abc import Iterable, Sequence
from typing import Any

from tensorwright._base.errors import ClosedError, DTypeError, InputError
from tensorwright._graph import Output
from tensorwright._graph.graph import NamePool
from tensorwright._graph.op import needed_ops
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
