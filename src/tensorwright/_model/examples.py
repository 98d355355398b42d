"""Example inputs that a model can run on."""

from __future__ import annotations

import io
import wave
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from tensorwright._base.extras import require
from tensorwright._model.model import Model
from tensorwright._primitives import sizes
from tensorwright._tensor import Tensor, tensor, wrap
from tensorwright._tensor.examples import example
from tensorwright.dtypes import String

if TYPE_CHECKING:
    from tensorwright._convert.importing import ImportedGraph

_TRIED_SIZES = (*range(1, 17), 32, 64, 128, 224, 256, 512, 1024)


def example_inputs(model: Model, given: Mapping[str, int] | None = None) -> dict[str, Tensor[Any]]:
    """`Signature.example`, with each size that is not `given` as small as the graph allows."""
    if given:
        return _example(model, given)
    return dict(model._kept("example", lambda: _example(model, None)))


def _example(model: Model, given: Mapping[str, int] | None) -> dict[str, Tensor[Any]]:
    from tensorwright._onnx.host_ops import audio_inputs, picture_inputs

    if model._task == "generation":  # Every input may be optional, and the text may have no end.
        rows = (given or {}).get("n", 1)
        return {"prompt": tensor(["Once upon a time"] * rows), "max_tokens": tensor([4] * rows)}
    inputs = _sized(model, given)
    for find, make in ((picture_inputs, _picture), (audio_inputs, _recording)):
        for name in find(model._ir.graph) & inputs.keys():
            shape = inputs[name]._array.shape
            inputs[name] = wrap(String, np.broadcast_to(tensor(make())._array, shape).copy())
    return inputs


def _recording() -> bytes:
    """A rising tone that swells and fades, since a steady sound is never transcribed."""
    rate, file = 16_000, io.BytesIO()
    time = np.arange(rate) / rate
    samples = np.sin(3000 * (time + time**2)) * np.sin(3 * np.pi * time) ** 4
    with wave.open(file, "wb") as sound:
        sound.setparams((1, 2, rate, rate, "NONE", ""))
        sound.writeframes((samples * 2**13).astype(np.int16).tobytes())
    return file.getvalue()


def _picture() -> bytes:
    file = io.BytesIO()
    require("PIL.Image", "image").radial_gradient("L").save(file, "PNG")
    return file.getvalue()


def _sized(model: Model, given: Mapping[str, int] | None) -> dict[str, Tensor[Any]]:
    inputs, fields = model.signature.example(given), model.signature.inputs
    if all(field.shape.is_fully_defined for field in fields.values()):
        return inputs
    graph, fixed = model._analysis.imported, {}
    for name in inputs:
        for dim, symbol in zip(
            fields[name].shape.dims or (), graph.input_dims[name] or (), strict=False
        ):
            if given and dim in given and isinstance(dim, str) and isinstance(symbol, str):
                fixed[symbol] = given[dim]
    if (bindings := _solved(graph, fixed)) is None:
        return inputs
    for name in inputs:
        field = fields[name]
        if field.shape.dims and not field.shape.is_fully_defined:
            dims = (graph.input_dims[name] or ())[: len(field.shape)]
            shape = [sizes.evaluate(dim or 0, bindings) for dim in dims]
            inputs[name] = example(field._with_shape(shape), {})
    return inputs


def _solved(graph: ImportedGraph, fixed: Mapping[str, int]) -> dict[str, int] | None:
    """Values for the inputs' symbols. Those in a requirement that fails grow until it holds."""
    symbols = sizes.symbols(*(dim for dims in graph.input_dims.values() for dim in dims or ()))
    meanings = {s: graph.solver.simplify(_spelled_sum(s, symbols)) or 0 for s in symbols}
    meanings = {s: m if sizes.symbols(m) <= symbols else s for s, m in meanings.items()}
    steps = dict.fromkeys(sizes.symbols(*meanings.values()) - fixed.keys(), 0)
    while max(steps.values(), default=0) < len(_TRIED_SIZES):
        free = {**fixed, **{symbol: _TRIED_SIZES[step] for symbol, step in steps.items()}}
        bindings = {s: fixed.get(s, sizes.evaluate(m, free)) for s, m in meanings.items()}
        if unmet := graph.first_unmet(bindings):
            blamed = sizes.symbols(unmet.left, unmet.right)
        elif not (blamed := {symbol for symbol, size in bindings.items() if size < 0}):
            return bindings
        growing = steps.keys() & sizes.symbols(*(meanings[symbol] for symbol in blamed))
        if not growing:
            break
        steps.update({symbol: steps[symbol] + 1 for symbol in growing})
    return None


def _spelled_sum(symbol: str, symbols: set[str]) -> sizes.Dim:
    """The sum that a name such as `past + tokens` spells, which is how exporters tell of one."""
    terms = [term.strip() for term in symbol.split("+")]
    if not all(term in symbols or term.isdecimal() for term in terms):
        return symbol
    return sizes.add(*(term if term in symbols else int(term) for term in terms))
