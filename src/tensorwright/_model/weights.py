"""A model's weights by name: reading them, and replacing them."""

from collections.abc import Iterator, Mapping
from typing import Any

import onnx_ir as ir

from tensorwright._base.errors import Error, InputError, no_such, with_context
from tensorwright._convert.importing.constants import array_of
from tensorwright._onnx.inlining import inlined_copy
from tensorwright._onnx.nodes import walk
from tensorwright._tensor import Field, Tensor, wrap
from tensorwright._tensor.checking import check_inputs
from tensorwright.dtypes import String
from tensorwright.dtypes._lookup import BY_ONNX_TYPE


class _NoSuchWeight(InputError, KeyError):
    """Also a `KeyError`, which `Mapping.get` expects."""

    __str__ = InputError.__str__


class Weights(Mapping[str, Tensor[Any]]):
    """The main graph's initializers. Each is read when it is asked for."""

    def __init__(self, model: ir.Model) -> None:
        values = model.graph.initializers.items()
        self._stored = {name: v.const_value for name, v in values if v.const_value is not None}

    def field(self, name: str) -> Field:
        """A weight's type and shape."""
        if name not in self._stored:
            raise _NoSuchWeight(no_such("weight", name, self._stored))
        stored = self._stored[name]
        return Field(name, BY_ONNX_TYPE[stored.dtype], stored.shape.numpy())

    def __getitem__(self, name: str) -> Tensor[Any]:
        return wrap(self.field(name).dtype, array_of(self._stored[name]))

    def __contains__(self, name: object) -> bool:
        return name in self._stored

    def __iter__(self) -> Iterator[str]:
        return iter(self._stored)

    def __len__(self) -> int:
        return len(self._stored)

    def __repr__(self) -> str:
        return f"<{len(self)} weights, {sum(x.size for x in self._stored.values()):,} values>"


def check_mapping(weights: object) -> None:
    """Refuse weights that do not come by name."""
    if not isinstance(weights, Mapping):
        raise InputError(f"Expected weights by name, as a mapping; got a {type(weights).__name__}.")


def replace_weights(model: ir.Model, values: Mapping[str, object]) -> ir.Model:
    """A copy of `model` with other values for some weights. It shares the rest."""
    check_mapping(values)
    weights = Weights(model)
    try:
        given = check_inputs({name: weights.field(name) for name in values}, values, "weight")
    except Error as error:
        raise with_context("Cannot replace the weights", error) from None
    copy = inlined_copy(model)
    for name, tensor in given.items():
        array = tensor._array.copy()
        stored: ir.TensorProtocol
        if tensor.dtype is String:
            stored = ir.StringTensor(array.ravel().tolist(), shape=ir.Shape(array.shape), name=name)
        else:
            stored = ir.Tensor(array, ir.DataType(tensor.dtype.onnx_type), name=name)
        copy.graph.initializers[name].const_value = stored
    if any(tensor.dtype.is_integer for tensor in given.values()):  # It may have held a size.
        for value in (value for node in walk(copy.graph) for value in node.outputs):
            if value.shape and not value.is_graph_output():
                value.shape = None
    return copy
