"""The planner's decisions in words: why a part runs where it does, and why a model is refused."""

import onnx_ir as ir

from tensorwright._base.errors import ModelError
from tensorwright._onnx.nodes import describe, operator
from tensorwright._planning.placement import HOST, Place, Placer

_MOST_NODES_NAMED = 10


def reasons(placer: Placer, place: Place, nodes: list[ir.Node]) -> list[str]:
    """Why `nodes` run in `place`: one line for each kind of refusal by a better engine."""
    runner, engines = place.runner, placer.engines
    if runner is HOST:
        return ["only it tokenizes text and decodes pictures"]
    better = engines if isinstance(runner, ir.Node) else engines[: engines.index(runner)]
    kinds: dict[tuple[str, str, str], list[ir.Node]] = {}
    for engine in better:
        for node in nodes:
            if reason := placer.refusal(engine, node):
                kinds.setdefault((engine.name, operator(node), reason), []).append(node)
    lines = []
    for (name, _, reason), (first, *rest) in kinds.items():
        others = f" and {len(rest)} like it" if rest else ""
        lines.append(f"{name} cannot take {describe(first)}{others}: {reason}")
    if place.device != placer.device:
        lines.append(f"its nodes run on the device {place.device!r}")
    return lines


def refusal_error(placer: Placer, nodes: list[ir.Node]) -> ModelError:
    """The error for `nodes`, which no engine takes, with each engine's reason."""
    engines = placer.engines
    if not engines:
        return refusal_by_name(f"no region holds {describe(nodes[0])}")
    named = len(engines) == 1
    lines = []
    for node in nodes[:_MOST_NODES_NAMED]:
        refusals = []
        for engine in engines:
            reason = placer.refusal(engine, node) or "it lacks the node's device"
            refusals.append(reason if named else f"on {engine.name}, {reason}")
        lines.append(f"  {describe(node)}: {'; '.join(refusals)}.")
    if len(nodes) > _MOST_NODES_NAMED:
        lines.append(f"  And {len(nodes) - _MOST_NODES_NAMED} more nodes.")
    if not named:
        return ModelError("\n".join(["No engine can run these nodes:", *lines]))
    start = f"The {engines[0].name} engine cannot run these nodes correctly:"
    fix = 'Use engine="auto", or pass exact=False to take the engine as it is.'
    return ModelError("\n".join([start, *lines, fix]))


def refusal_by_name(reason: str) -> ModelError:
    """The error for a model that was to run on the compiler alone."""
    return ModelError(f'The fused engine cannot run the model: {reason}. Use engine="auto".')
