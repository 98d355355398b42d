"""`evaluate`: the values of outputs, for tests and debugging."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar, overload

from tensorwright._base.errors import Error, InputError, listing, suggestion, with_context
from tensorwright._graph import Graph, Output
from tensorwright._graph.graph import NamePool
from tensorwright._graph.kinds import T
from tensorwright._model import Model
from tensorwright._model.placeholders import placeholders_of
from tensorwright._model.tracing import called, parameter_types
from tensorwright._ops.creation import constant, placeholder
from tensorwright._ops.structures import leaves, rebuilt
from tensorwright._runtime.session import Session
from tensorwright._tensor import Inputs, Tensor, tensor, wrap
from tensorwright._tensor.checking import by_name

K = TypeVar("K")
Feeds = Mapping[Any, object]


@overload
def evaluate(outputs: Output[T], feeds: Feeds | None = None, /) -> Tensor[T]: ...
@overload
def evaluate(
    outputs: Mapping[K, Output[Any]], feeds: Feeds | None = None, /
) -> dict[K, Tensor[Any]]: ...
@overload
def evaluate(outputs: Sequence[Any] | Mapping[Any, Any], feeds: Feeds | None = None, /) -> Any: ...
@overload
def evaluate(fn: Callable[..., Output[T]], inputs: Inputs = (), /) -> Tensor[T]: ...
@overload
def evaluate(fn: Callable[..., object], inputs: Inputs = (), /) -> Any: ...
def evaluate(outputs: Any, feeds: Any = None, /) -> Any:
    """Compute outputs once, and return tensors nested as the outputs were.

    `feeds` maps outputs, or placeholders' names, to data. Given a function instead, this calls it
    on its inputs as constants, so that a debugger inside it can evaluate any output with no feeds.
    Each call compiles anew; to run many times, use a `Session`.

    >>> import tensorwright as tw
    >>> x = tw.placeholder(tw.Int32, [2], "x")
    >>> evaluate(x * x, {"x": [3, 4]}).tolist()
    [9, 16]
    """
    if callable(outputs):
        outputs, feeds = _call_on_constants(outputs, feeds or (), sys._getframe(1).f_locals)
    wanted = leaves(outputs, "What is evaluated")
    if not isinstance(feeds, Mapping | None):
        raise InputError(f"feeds maps outputs or names to data; got a {type(feeds).__name__}.")
    fed = _fed(wanted, feeds or {})
    names = NamePool()
    inputs = {names.claim(_input_name(output)): output for output in fed}
    computed = {names.claim(x.name): x for x in dict.fromkeys(wanted) if not x._is_folded}
    values = {x: wrap(x.dtype, x._spec.value) for x in wanted if x._spec.value is not None}
    if computed:
        with Session(Model._exported(inputs, computed, None, None)) as session:
            results = session.run(dict(zip(inputs, fed.values(), strict=True)))
        values |= {output: results[name] for name, output in computed.items()}
    return rebuilt(outputs, (values[output] for output in wanted))


def _input_name(output: Output[Any]) -> str:
    return output.op.attributes.get("input_name") or output.name


def _fed(wanted: list[Output[Any]], feeds: Feeds) -> dict[Output[Any], object]:
    fed = {key: data for key, data in feeds.items() if isinstance(key, Output)}
    for output in fed:
        if output._spec.value is not None or output._spec.symbols is not None:
            raise InputError(
                f"{output.name} was worked out when the graph was built, so it cannot be fed."
            )
    needed = placeholders_of(wanted, list(fed))
    if missing := [name for name in needed if name not in feeds]:
        spare = [key for key in feeds if isinstance(key, str) and key not in needed]
        hint = f" There is a feed for {spare[0]!r}.{suggestion(spare[0], missing)}" if spare else ""
        raise InputError(f"No value was fed for {listing(missing)}.{hint}")
    return fed | {output: feeds[name] for name, output in needed.items()}


def _call_on_constants(
    fn: Callable[..., object], inputs: Inputs, nearby: Mapping[str, Any]
) -> tuple[object, Feeds]:
    types = parameter_types(fn, nearby)
    given = by_name(types, inputs)
    if missing := [name for name in types if name not in given]:
        raise InputError(f"The function also needs {listing(missing)}.")
    arguments, feeds = {}, {}
    with Graph():
        for name, data in given.items():
            try:
                value: Tensor[Any] = tensor(data, types[name])
            except Error as error:
                raise with_context(f"Input {name!r}", error) from None
            if value.dtype._kind == "object":  # These have no constants.
                arguments[name] = placeholder(value.dtype, (), name)
                feeds[name] = value
            else:
                arguments[name] = constant(value)
        return called(fn, arguments), feeds
