"""Running a model as a bare engine would, and finding the first node that it gets wrong."""

import functools
import logging
import multiprocessing
from collections.abc import Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple, TypeAlias

import onnx_ir as ir

from tensorwright._base.errors import ModelError, RunError
from tensorwright._base.processes import safe_path
from tensorwright._model import Model
from tensorwright._onnx.extraction import extract, used_outside
from tensorwright._onnx.nodes import describe, walk
from tensorwright._onnx.operators import RANDOM
from tensorwright._onnx.preparation import prepare
from tensorwright._planning.engines import check_engine_name
from tensorwright._runtime.agreement import first_disagreement
from tensorwright._runtime.session import Session
from tensorwright._sources.options import ModelOptions
from tensorwright._tensor import Tensor

Verdict: TypeAlias = Literal["agrees", "refuses", "random", "unchecked", "differs", "crashes"]
_Inputs: TypeAlias = Mapping[str, Tensor[Any]]
_Extent: TypeAlias = Literal["model", "every value"] | int
"""What to compare. A number stands for what that many leading nodes pass on."""


class ModelSource(NamedTuple):
    """What another process needs to load the model for itself."""

    location: str
    options: ModelOptions


@dataclass(frozen=True)
class Finding:
    """How one bare engine compares with the plan that `"auto"` makes."""

    engine: str
    verdict: Verdict
    detail: str = ""
    node: str | None = None
    """The first node that differs."""

    @property
    def is_fault(self) -> bool:
        """Whether the engine gave a wrong answer, or killed its process."""
        return self.verdict in ("differs", "crashes")


def check_engine(source: ModelSource, engine: str, inputs: _Inputs) -> Finding:
    """Compare the bare `engine` with `"auto"`, in another process, since it may not survive."""
    check_engine_name(engine)
    pool: ProcessPoolExecutor | None = None

    def probe(extent: _Extent) -> Finding:
        nonlocal pool
        try:
            with safe_path():
                pool = pool or ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
                finding = pool.submit(_compare, source, engine, inputs, extent)
            return finding.result()
        except BrokenProcessPool:
            assert pool
            pool.shutdown()
            pool = None
            return Finding(engine, "crashes", "it kills the process")

    try:
        whole = probe("model")
        if not whole.is_fault:
            return whole
        if (exposed := probe("every value")).node:
            return exposed
        # A crash has no values, and fetching them all stops a faulty fusion from happening.
        nodes = _prepared(source).graph
        sound, faulty, found = 0, len(nodes), whole
        while faulty - sound > 1:
            middle = (sound + faulty) // 2
            if (finding := probe(middle)).is_fault:
                faulty, found = middle, finding
            else:
                sound = middle
        return _blame(found, nodes[faulty - 1]) if faulty else whole
    finally:
        if pool is not None:
            pool.shutdown(cancel_futures=True)


def _blame(finding: Finding, node: ir.Node) -> Finding:
    if finding.verdict == "differs" and any(inner.op_type in RANDOM for inner in walk([node])):
        finding = replace(finding, verdict="random", detail="it draws its own random numbers")
    return replace(finding, node=describe(node))


@functools.lru_cache(1)
def _loaded(source: ModelSource) -> Model:
    return source.options.make(source.location)


def _prepared(source: ModelSource) -> ir.Model:
    return prepare(_loaded(source)._ir)


def _compare(source: ModelSource, engine: str, inputs: _Inputs, extent: _Extent) -> Finding:
    logging.getLogger("tensorwright").setLevel(logging.ERROR)
    model = _loaded(source) if extent == "model" else _exposing(source, extent)
    try:
        with Session(model, engine, exact=False) as bare:
            actual = bare.run(inputs)
    except (ModelError, RunError) as error:
        return Finding(engine, "refuses", str(error))
    try:
        with Session(model) as planned:
            expected: _Inputs = planned.run(inputs)
    except (ModelError, RunError) as error:
        if (second := _second_opinion(model, inputs)) is None and isinstance(error, RunError):
            return Finding(engine, "differs", f"it answers a call that must fail ({error})")
        if second is None:
            return Finding(engine, "unchecked", f"nothing else runs the model ({error})")
        expected = second
    for value in model._ir.graph.outputs:
        name, node = value.name or "", value.producer()
        if found := first_disagreement([name], [expected[name]._array], [actual[name]._array]):
            if _is_confirmed(actual, name, _second_opinion(model, inputs)):
                return Finding(
                    engine,
                    "agrees",
                    f"the reference engine does too, and 'auto' is at fault: {found}",
                )
            finding = Finding(engine, "differs", found)
            return _blame(finding, node) if extent == "every value" and node else finding
    return Finding(engine, "agrees")


def _second_opinion(model: Model, inputs: _Inputs) -> _Inputs | None:
    """The reference engine's answer, so that a fault in our own plan is not blamed on an engine."""
    try:
        with Session(model, "reference") as reference:
            return reference.run(inputs)
    except (ModelError, RunError):
        return None


def _is_confirmed(actual: _Inputs, name: str, second: _Inputs | None) -> bool:
    return second is not None and not first_disagreement(
        [name], [second[name]._array], [actual[name]._array]
    )


def _exposing(source: ModelSource, extent: _Extent) -> Model:
    """The model, or its leading nodes, with intermediate values as its outputs."""
    prepared = _prepared(source)
    nodes = list(prepared.graph)
    values: Sequence[ir.Value]
    if isinstance(extent, int):
        nodes = nodes[:extent]
        values = used_outside(nodes)
    else:
        values = [value for node in nodes for value in node.outputs if value.name]
    tensors = [value for value in values if isinstance(value.type, ir.TensorType)]
    exposed = extract(prepared, nodes, tensors, prepared.graph.inputs)
    exposed.metadata_props.update(prepared.metadata_props)
    return Model(exposed)
