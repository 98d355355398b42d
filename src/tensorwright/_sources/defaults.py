"""Giving a finished model other values for the rows that leave out an input."""

from collections.abc import Mapping
from functools import partial
from typing import TypeAlias

from tensorwright._base.errors import (
    Error,
    InputError,
    UnusedOptionError,
    listing,
    no_such,
    suggestion,
)
from tensorwright._base.json_text import parse_json
from tensorwright._model import Model
from tensorwright._tensor import Field
from tensorwright._tensor.checking import check_inputs
from tensorwright._tensor.incoming import Array
from tensorwright.dtypes import String

Defaults: TypeAlias = Mapping[str, str | float]


def with_defaults(model: Model, defaults: Defaults) -> Model:
    """The model with these defaults, for inputs in which one value may serve all rows."""
    if not isinstance(defaults, Mapping):
        raise InputError(f"Expected defaults such as {{'language': 'fr'}}; got {defaults!r:.80}.")
    fields = {name: field for name, field in model.signature.inputs.items() if field.broadcasts}
    for name in defaults.keys() - fields:
        raise UnusedOptionError(
            f"defaults (--default) cannot set {name!r:.80}.{suggestion(name, fields)} "
            f"Of this model's inputs, it can set {listing(fields)}.",
            f"defaults.{name}",
        )
    values = {name: _converted(fields[name], defaults[name]) for name in sorted(defaults)}
    key = f"defaults {[(name, value.item()) for name, value in values.items()]}"
    return model._part(key, partial(_changed, model, values)) or model


def _converted(field: Field, chosen: object) -> Array:
    """A default as the one row of its input. A flag gives its numbers as text."""
    name, is_text = field.name, field.dtype is String
    try:
        value = parse_json(chosen) if isinstance(chosen, str) and not is_text else chosen
        converted = check_inputs({name: Field(name, field.dtype, ())}, (value,))[name]
    except Error:
        kind = "text" if is_text else field.dtype
        raise InputError(f"Expected {kind} as the default of {name}; got {chosen!r:.60}.") from None
    if field.categories and value not in field.categories:
        raise InputError(no_such(name.removesuffix("_name"), value, [*map(str, field.categories)]))
    return converted._array.reshape(1)


def _changed(model: Model, values: Mapping[str, Array]) -> Model:
    import onnx_ir as ir

    from tensorwright._onnx import host_ops
    from tensorwright._onnx.inlining import inlined_copy
    from tensorwright._onnx.nodes import attribute

    copy = inlined_copy(model._ir)
    inputs = {value.name: value for value in copy.graph.inputs}
    for name, array in values.items():
        kind = ir.StringTensor if array.dtype.hasobject else ir.Tensor
        inputs[name].const_value = kind(array, name=name)
        copy.graph.register_initializer(inputs[name])
    if "prompt_name" in values:  # A row whose name is empty gets the tokenizer's own default.
        for node in filter(host_ops.is_tokenizer, inputs["prompt_name"].consumers()):
            at = attribute(node, "prompt_names", ()).index(values["prompt_name"].item().decode())
            node.attributes["prompt"] = ir.AttrString("prompt", attribute(node, "prompts", ())[at])
    return model._edited(copy)
