"""The walk from cotangents of results back to cotangents of sources."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from typing import Any, TypeAlias

from tensorwright._autodiff.calls import OpenedCall
from tensorwright._autodiff.cotangents import Cotangent, added
from tensorwright._autodiff.replay import Replay
from tensorwright._autodiff.rules import NO_GRADIENT, RULES, kind_of
from tensorwright._base.errors import DTypeError, Error, ModelError, with_context
from tensorwright._graph import Op, Output
from tensorwright._graph.op import needed_ops, quoted
from tensorwright._ops.control import Body, cond
from tensorwright._ops.creation import zeros_like
from tensorwright._ops.manipulation import with_dims
from tensorwright._primitives.casts import Cast
from tensorwright._primitives.elementwise import STOP_GRADIENT
from tensorwright._primitives.movement import ShapeOf
from tensorwright._primitives.opaque import Call, Cond, InnerValues, Opaque
from tensorwright.dtypes import Boolean

Cotangents: TypeAlias = dict[Output[Any], Cotangent]
_Shares: TypeAlias = Iterable[tuple[Output[Any], Cotangent | None]]
_FIX = "To treat its result as a constant, use tw.stop_gradient."


def backward(
    seeds: Mapping[Output[Any], Cotangent],
    sources: Collection[Output[Any]],
    value: Replay,
    outside: Collection[Output[Any]] = (),
    *,
    is_imported: bool = False,
) -> Cotangents:
    """The cotangent of each source that the seeds' outputs depend on.

    Args:
        seeds: Cotangents to start from, by the output that they belong to.
        sources: What to differentiate with respect to.
        value: Gives each forward value in the graph that is open.
        outside: Outputs at which the walk stops.
        is_imported: Whether the ops are a model's, so that no line of the user's built them.
    """
    ops, varying = needed_ops(seeds, set(outside).__contains__), set(sources)
    for op in ops:
        is_cut = op._primitive is STOP_GRADIENT or isinstance(op._primitive, ShapeOf)
        if not is_cut and not varying.isdisjoint(op._inputs):
            varying.update(x for x in op._outputs if x.dtype is not Boolean)
    found = dict(seeds)
    for op in reversed(ops):
        arrived = {x: found[x] for x in op._outputs if x in found and x in varying}
        if not arrived or varying.isdisjoint(op._inputs):
            continue
        try:
            for x, share in _shares(op, arrived, varying, value, is_imported):
                if share is not None:
                    found[x] = added(found.get(x), share)
        except Error as error:
            place = "" if is_imported else f", built at {quoted(op._origin)}\n"
            context = f"Cannot differentiate {op.type}{place}"
            raise (
                type(error)(f"{context}{error}") if place else with_context(context, error)
            ) from None
    return {x: found[x] for x in sources if x in found}


def _shares(
    op: Op, arrived: Cotangents, varying: set[Output[Any]], value: Replay, is_imported: bool
) -> _Shares:
    """What the op adds to the cotangent of each operand."""
    primitive = op._primitive
    if isinstance(primitive, Opaque):
        raise ModelError(f"It is opaque, because {primitive.reason}. {_FIX}")
    if reason := NO_GRADIENT.get(kind_of(primitive)):
        raise ModelError(f"It has no gradient: {reason}. {_FIX}")
    for x in op._inputs:
        is_index = x.dtype.is_integer and not isinstance(primitive, Cast)
        if x in varying and not (x.dtype.is_floating_point or is_index):
            raise DTypeError(f"It reads {x._spec}, and only real floats have gradients. {_FIX}")
    operands = [value(x) for x in op._inputs]
    if isinstance(primitive, Cond):
        return _through_cond(op, primitive, arrived, varying, value, is_imported)
    if isinstance(primitive, Call | InnerValues):
        return _through_call(op, OpenedCall(primitive, operands), arrived, varying)
    [(result, cotangent)] = arrived.items()
    y, rule = value(result), RULES[kind_of(primitive)]
    g = with_dims(cotangent.to_output(), y)
    return [
        (x, rule(primitive, at, g, y, *operands))
        for at, x in enumerate(op._inputs)
        if x in varying and x.dtype.is_floating_point
    ]


def _seeds(op: Op, inner: Iterable[Output[Any]], arrived: Cotangents) -> Cotangents:
    """The cotangents of an op's results, by the inner outputs that those are."""
    seeds: Cotangents = {}
    for result, x in zip(op._outputs, inner, strict=True):
        if result in arrived:
            seeds[x] = added(seeds.get(x), arrived[result])
    return seeds


def _through_call(
    op: Op, call: OpenedCall, arrived: Cotangents, varying: set[Output[Any]]
) -> _Shares:
    sources = {own: x for own, x in zip(call.inputs, op._inputs, strict=True) if x in varying}
    seeds = {x: call.guarded(g.to_output()) for x, g in _seeds(op, call.outputs, arrived).items()}
    found = backward(seeds, sources, call.replay, is_imported=True)
    return [(sources[own], cotangent) for own, cotangent in found.items()]


def _through_cond(
    op: Op,
    primitive: Cond,
    arrived: Cotangents,
    varying: set[Output[Any]],
    value: Replay,
    is_imported: bool,
) -> _Shares:
    """Only the branch that ran is differentiated, so the other cannot bring in a NaN."""
    sources = [x for x in dict.fromkeys(op._inputs) if x in varying]
    floats = [x for x in sources if x.dtype.is_floating_point]

    def branch(body: Body) -> list[Output[Any]]:
        seeds = _seeds(op, body.results, arrived)
        found = backward(seeds, sources, value.inside(body), op._inputs, is_imported=is_imported)
        return [found[x].to_output() if x in found else zeros_like(value(x)) for x in floats]

    if not floats:
        return []
    shares = cond(
        value(op._inputs[0]),
        lambda: branch(primitive._if_true),
        lambda: branch(primitive._if_false),
    )
    return zip(floats, shares, strict=True)
