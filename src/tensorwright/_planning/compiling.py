"""From a model to a program."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import onnx_ir as ir

from tensorwright._base.errors import InputError, ModelError
from tensorwright._compiler.llvm import jit
from tensorwright._engines.protocol import Engine, Settings
from tensorwright._model.prepared import PreparedModel
from tensorwright._onnx.ensembles import ensembles_in
from tensorwright._onnx.nodes import describe, walk
from tensorwright._planning import fusion, suitability
from tensorwright._planning.devices import canonical, pinned_device
from tensorwright._planning.engines import automatic_engines, load_engine
from tensorwright._planning.extreme_sizes import Marks, SizeLimits, SizeSwitch, marked
from tensorwright._planning.planner import Planner, adapted
from tensorwright._planning.program import Pipeline, Program, Region, Step, WithNote, operators_of

_log = logging.getLogger("tensorwright")


def compile_program(
    model: PreparedModel,
    engine: str,
    settings: Settings,
    *,
    exact: bool = True,
    compiles_networks: bool = True,
) -> Program:
    """Compile `model` on the engine called `engine`."""
    prefer = "fused" if compiles_networks else "onnxruntime"
    settings = replace(settings, device=canonical(settings.device))
    if not exact and engine == "auto":
        raise InputError('exact=False takes one engine as it is; name it, as in engine="openvino".')
    if (engine if engine != "auto" else prefer) == "fused" and _takes_ensembles(model, settings):
        return _with_ensembles(model, settings, engine)
    if engine == "fused" and suitability.has_products(model.original):
        return _network_by_name(model, settings)
    if not exact:
        return _as_it_is(model.original, load_engine(engine), settings)
    if engine == "auto" and prefer == "fused":
        return _network_if_it_gains(model, settings)
    return _planned(model, settings, engine)


def _takes_ensembles(model: PreparedModel, settings: Settings) -> bool:
    if settings.device != "cpu" or not ensembles_in(model.original.graph):
        return False
    try:
        return bool(jit.host())
    except ModelError as error:
        _log.warning("The model's trees will not be compiled. %s", error)
        return False


def _with_ensembles(model: PreparedModel, settings: Settings, engine: str) -> Program:
    from tensorwright._planning.ensembles import ensemble_regions, whole_ensemble

    program = whole_ensemble(model, settings) or _planned(
        model, settings, engine, regions_of=partial(ensemble_regions, model)
    )
    if settings.precision == "float32":
        return program
    return WithNote(program, _warned_of_precision(model, settings, "The model is made of trees."))


def _network_by_name(model: PreparedModel, settings: Settings) -> Program:
    from tensorwright._planning.networks import compile_network

    try:
        if settings.device != "cpu":
            raise ModelError(f"it runs on 'cpu' only, not {settings.device!r}")
        return compile_network(model, settings, None)
    except ModelError as error:
        raise ModelError(
            f'The fused engine cannot run the model: {error}. Use engine="auto".'
        ) from error


def _network_if_it_gains(model: PreparedModel, settings: Settings) -> Program:
    if not suitability.may_gain(model.original, settings):
        return _planned(model, settings)
    if not (reason := suitability.obstacle(model.original, settings)):
        from tensorwright._planning.networks import compile_network

        try:
            return compile_network(model, settings, _planned)
        except ModelError as error:
            reason = str(error).rstrip(".")
    note = f"The compiler does not take the model: {reason}."
    if settings.precision != "float32":
        note = _warned_of_precision(model, settings, note)
    return WithNote(_planned(model, settings), note)


def _warned_of_precision(model: PreparedModel, settings: Settings, cause: str) -> str:
    """Warn, once for a model, that the precision asked for has no effect. Returns the warning."""
    note = f"{cause} So it runs at its own precision, and not at {settings.precision}."
    model.shared("warned of precision", lambda: _log.warning(note))
    return note


def _planned(
    model: PreparedModel,
    settings: Settings,
    engine: str = "auto",
    regions_of: Callable[[ir.Graph], Sequence[Region]] = lambda graph: (),
) -> Program:
    """The model node by node, each on an engine that computes it correctly."""
    engines = automatic_engines() if engine == "auto" else [load_engine(engine)]

    if engine == "auto":  # A lower precision is for the compiler's dense layers only.
        settings = replace(settings, precision="float32")

    def plan(passed: Marks) -> Program:
        prepared = model.shared(
            ("adapted", engine, passed),
            lambda: adapted(marked(model.prepared, passed), engines),
        )
        planner = Planner(prepared, engines, settings)
        if (regions := regions_of(prepared.graph)) or engine != "auto":
            return planner.build(regions)
        return fusion.compile_with_regions(prepared, settings, planner.build)

    if engine in ("fused", "reference"):  # They are right at any size.
        return plan(frozenset())
    limits = model.shared("size limits", lambda: SizeLimits(model.prepared))
    return SizeSwitch(limits, plan) if limits.depends_on_call else plan(limits.always)


def _as_it_is(model: ir.Model, engine: Engine, settings: Settings) -> Program:
    for node in walk(model.graph):
        if (pinned := pinned_device(node)) not in (None, settings.device):
            raise ModelError(
                f"{describe(node)} is placed on {pinned!r}, but exact=False runs the whole model "
                f"on {settings.device!r}."
            )
    notes = {"why": ["exact=False takes it as it is, with no rules, repairs or guards"]}
    executable = engine.compile(model, settings)
    step = Step(engine.name, settings.device, executable, (), (), operators_of(model.graph), notes)
    return Pipeline([step], {}, whole=True)
