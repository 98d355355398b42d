"""From a model to a program."""

from dataclasses import replace

import onnx_ir as ir

from tensorwright._base.errors import InputError, ModelError
from tensorwright._engines.protocol import Engine, Settings
from tensorwright._model.prepared import PreparedModel
from tensorwright._onnx.nodes import describe, walk
from tensorwright._planning.devices import canonical, pinned_device
from tensorwright._planning.engines import COMPILER, automatic_engines, load_engine
from tensorwright._planning.explanation import refusal_by_name
from tensorwright._planning.plans import Plans
from tensorwright._planning.program import CompiledPart, Pipeline, Program, operators_of
from tensorwright._planning.selection import ByCost, Everything


def compile_program(
    model: PreparedModel,
    engine: str,
    settings: Settings,
    *,
    exact: bool = True,
    uses_compiler: bool = True,
) -> Program:
    """Compile `model` on the engine called `engine`. Under `"auto"`, the compiler can be barred."""
    settings = replace(settings, device=canonical(settings.device))
    if engine == COMPILER:  # It has no faults for `exact` to work around.
        if settings.device != "cpu":
            raise refusal_by_name(f"it runs on 'cpu' only, not {settings.device!r}")
        return Plans(model, list, settings, Everything(model, settings))
    if engine != "auto":
        named = load_engine(engine)
        if exact:
            return Plans(model, lambda: [named], settings, None, is_named_engine=True)
        return _as_it_is(model.original, named, settings)
    if not exact:
        raise InputError('exact=False takes one engine as it is; name it, as in engine="openvino".')
    selector = ByCost(model, settings) if uses_compiler and settings.device == "cpu" else None
    return Plans(model, automatic_engines, settings, selector)


def _as_it_is(model: ir.Model, engine: Engine, settings: Settings) -> Program:
    for node in walk(model.graph):
        if (pinned := pinned_device(node)) not in (None, settings.device):
            raise ModelError(
                f"{describe(node)} is placed on {pinned!r}, but exact=False runs the whole model "
                f"on {settings.device!r}."
            )
    notes = {"why": ["exact=False takes it as it is, with no rules, repairs or guards"]}
    executable, nodes = engine.compile(model, settings), operators_of(model.graph)
    part = CompiledPart(engine.name, settings.device, executable, (), (), nodes, notes)
    return Pipeline([part], {}, whole=True)
