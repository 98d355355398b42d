"""Immutable tensors, and the signatures that describe them.

`incoming` has the one rule by which data from outside gets a type: it converts without loss, or is
refused. `checking` applies that rule to a call's inputs, and the JSON reader to text.

>>> signature = Signature([Field("x", tw.UInt8, ["n"])], [])
>>> signature.check({"x": [1, 2]})["x"].to_json()
'[1,2]'
"""

from tensorwright._tensor import typed
from tensorwright._tensor.field import Field
from tensorwright._tensor.signature import Inputs, Signature
from tensorwright._tensor.tensor import Tensor, tensor, wrap

__all__ = ["Field", "Inputs", "Signature", "Tensor", "tensor", "typed", "wrap"]
