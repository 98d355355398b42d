"""One call, from a signature's arrays to an engine and back.

Here a tensor is its `_array`: strings are `bytes`, complex numbers are complex, and a variant or a
resource is the one element of an object array.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from tensorwright._base.errors import InputError, RunError, with_context
from tensorwright._model import Model
from tensorwright._onnx.metadata import read_notes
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
_BUILT_AT = "\nThe op was built at "


def runner(model: Model, program: Program) -> Run:
    """The program as a function of the model's signature, wrapped only if it needs to be."""
    from tensorwright._onnx.host_ops import read_by_host_alone

    stored_as_other = {
        name for name, note in read_notes(model._ir.metadata_props).items() if "dtype" in note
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
    for value in filter(read_by_host_alone, model._ir.graph.inputs):
        inputs.pop(value.name or "", None)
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


def explained(
    model: Model, arrays: Arrays, error: RunError, cancellation: Cancellation | None
) -> RunError:
    """A failed call's error, with the input that was at fault and the user's source line."""
    from tensorwright._runtime.bounds import blame_input

    if type(error) is RunError and not (cancellation and cancellation.reason):
        error = blame_input(model._analysis.imported, arrays, error)
    return quote_origin(model, error)


def quote_origin(model: Model, error: RunError) -> RunError:
    """Add the user's source line to an error that names a traced node."""
    message = str(error)
    named = [
        node
        for node in model._origins
        if node in message and re.search(rf"(?<![\w./]){re.escape(node)}(?![\w/])", message)
    ]
    if not named or _BUILT_AT in message:
        return error
    quoted = [node for node in named if f"'{node}'" in message]
    origin = model._origins[max(quoted or named, key=len)]
    traced = type(error)(f"{message}{_BUILT_AT}{origin}")
    traced.__cause__ = error.__cause__
    return traced


def _to_engine(field: Field, array: Array, resources: list[object]) -> Any:
    if field.dtype is String:
        try:
            return decode_strings(array)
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
        return object_array(encode_strings(value.ravel().tolist())).reshape(value.shape)
    if field.dtype is Variant:
        return object_array([value]).reshape(())
    if field.dtype is Resource:
        if not 0 <= value.item() < len(resources):
            raise RunError(f"Output {field.name!r} is not one of the resources that were fed.")
        return object_array([resources[value.item()]]).reshape(())
    array: Array = np.ascontiguousarray(value).view(field.dtype.numpy)
    return array.reshape(value.shape[:-1] if field.dtype.is_complex else value.shape)
