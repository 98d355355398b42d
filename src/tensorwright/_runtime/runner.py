"""One call, from a signature's arrays to an engine and back.

Here a tensor is its `_array`: strings are `bytes`, complex numbers are complex, and a variant or a
resource is the one element of an object array.
"""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from tensorwright._base.errors import InputError, RunError, with_context
from tensorwright._base.interrupts import interruptibly
from tensorwright._base.repeats import map_distinct
from tensorwright._model import Model
from tensorwright._onnx.metadata import read_notes
from tensorwright._onnx.nodes import walk
from tensorwright._tensor import Field
from tensorwright._tensor.incoming import Array, decode_strings, encode_strings, object_array
from tensorwright.dtypes import Resource, String, Variant
from tensorwright.dtypes._lookup import stored_type

if TYPE_CHECKING:
    from tensorwright._base.cancellation import Cancellation
    from tensorwright._planning.program import Program

Arrays: TypeAlias = dict[str, Array]
Run: TypeAlias = "Callable[[Arrays, Sequence[str], Cancellation | None], list[Array]]"
"""Computes the named outputs from checked inputs."""
_QUICK_SECONDS = 0.01


def runner(model: Model, program: Program) -> Run:
    """The program as a function of the model's signature, which Ctrl-C can stop."""
    convert = _converting(model, program)
    has_loop = model._kept("has a loop", partial(_has_loop, model))
    most_quick = -math.inf

    def run(arrays: Arrays, names: Sequence[str], cancellation: Cancellation | None) -> list[Array]:
        # Watching for Ctrl-C takes some microseconds. A call goes without if one that was as large
        # has been quick, unless a loop lets its values decide how long it takes.
        nonlocal most_quick
        size = 0
        for array in arrays.values():
            size += array.size
        if size <= most_quick:
            return convert(arrays, names, cancellation)
        start = time.perf_counter()
        results = interruptibly(partial(convert, arrays, names), cancellation)
        if not has_loop and time.perf_counter() - start < _QUICK_SECONDS:
            most_quick = size
        return results

    return run


def _has_loop(model: Model) -> bool:
    bodies = (model._ir.graph, *model._ir.functions.values())
    return any(node.op_type == "Loop" for body in bodies for node in walk(body))


def _read_by_host_alone(model: Model) -> list[str]:
    from tensorwright._onnx.host_ops import read_by_host_alone

    return [value.name or "" for value in filter(read_by_host_alone, model._ir.graph.inputs)]


def _converting(model: Model, program: Program) -> Run:
    """The program, wrapped only if some value has a type that the engines hold otherwise."""
    stored_as_other = {
        name for name, note in read_notes(model._metadata).items() if "dtype" in note
    }
    signature = model.signature
    inputs, outputs = (
        {
            name: field
            for name, field in fields.items()
            if name in stored_as_other or field.dtype in (String, Variant)
        }
        for fields in (signature.inputs, signature.outputs)
    )
    for name in model._kept("inputs of the host", partial(_read_by_host_alone, model)):
        inputs.pop(name, None)
    if not (inputs or outputs):
        return program.run

    def run(arrays: Arrays, names: Sequence[str], cancellation: Cancellation | None) -> list[Array]:
        resources: list[object] = []
        feeds = {
            name: _to_engine(inputs[name], array, resources) if name in inputs else array
            for name, array in arrays.items()
        }
        results = program.run(
            {name: feed for name, feed in feeds.items() if feed is not None}, names, cancellation
        )
        return [
            _from_engine(outputs[name], result, resources) if name in outputs else result
            for name, result in zip(names, results, strict=True)
        ]

    return run


def _to_engine(field: Field, array: Array, resources: list[object]) -> Any:
    if field.dtype is String:
        try:
            return map_distinct(decode_strings, array)
        except InputError as error:
            raise with_context(f"Input {field.name!r} must be text", error) from None
    if field.dtype is Variant:
        return array.item()
    if field.dtype is Resource:
        resources.append(array.item())
        return np.array(len(resources) - 1, np.int64)
    stored = stored_type(field.dtype).numpy
    if field.dtype.is_complex:
        return np.ascontiguousarray(array).view(stored).reshape(*array.shape, 2)
    return array.view(stored)


def _from_engine(field: Field, value: Any, resources: list[object]) -> Array:
    if field.dtype is String:
        return map_distinct(lambda texts: object_array(encode_strings(texts.tolist())), value)
    if field.dtype is Variant:
        return object_array([value]).reshape(())
    if field.dtype is Resource:
        if not 0 <= value.item() < len(resources):
            raise RunError(f"Output {field.name!r} is not one of the resources that were fed.")
        return object_array([resources[value.item()]]).reshape(())
    array: Array = np.ascontiguousarray(value).view(field.dtype.numpy)
    return array.reshape(value.shape[:-1] if field.dtype.is_complex else value.shape)
