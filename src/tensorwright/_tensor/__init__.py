"""Immutable tensors, and the signatures that describe them."""

from tensorwright._tensor import typed
from tensorwright._tensor.field import Field
from tensorwright._tensor.signature import Inputs, Signature
from tensorwright._tensor.tensor import Tensor, tensor, wrap

__all__ = ["Field", "Inputs", "Signature", "Tensor", "tensor", "typed", "wrap"]
