"""A model's stored tensors as outputs."""

from typing import Any

import onnx_ir as ir

from tensorwright._graph import Output
from tensorwright._graph.output import build
from tensorwright._primitives.primitive import Constant, Weight
from tensorwright._primitives.spec import Spec
from tensorwright._tensor.incoming import Array, object_array
from tensorwright.dtypes._lookup import BY_ONNX_TYPE

_MOST_READ_ELEMENTS = 256
"""A tensor this small may hold sizes or settings, so it is read at once."""


def array_of(tensor: ir.TensorProtocol) -> Array:
    """The content, with strings as `bytes`. It may be a view of the model's own memory."""
    if tensor.dtype == ir.DataType.STRING:
        strings: Any = tensor
        return object_array([*strings.string_data()]).reshape(tensor.shape.numpy())
    return tensor.numpy()


def stored(tensor: ir.TensorProtocol) -> Output[Any]:
    """A constant or, for a large tensor, a weight that is read only when it is needed."""
    spec = Spec(BY_ONNX_TYPE[tensor.dtype], tuple(tensor.shape.numpy()))
    if tensor.size > _MOST_READ_ELEMENTS:
        return build(Weight(spec, lambda: array_of(tensor)))[0]
    return build(Constant(spec._replace(value=array_of(tensor))))[0]
