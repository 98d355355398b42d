"""The mark on the last node of a primitive's lowering, by which importing gets the primitive back.

It is JSON: `[class, fields, paths]`. Each path leads from that node to one operand, by the position
of the input to follow at each step. A scalar that the lowering folded away stands in place of its
path. The mark holds no names, so it survives renaming.
"""

import dataclasses
import json
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorwright._primitives import casts, elementwise, indexing, layers, movement, reductions
from tensorwright._primitives.elementwise import Elementwise
from tensorwright._primitives.indexing import Span
from tensorwright._primitives.lowering import Value
from tensorwright._primitives.primitive import Primitive
from tensorwright._primitives.spec import Spec
from tensorwright.dtypes._lookup import BY_NAME

_MEMBERS = [
    member
    for module in (casts, elementwise, indexing, layers, movement, reductions)
    for member in vars(module).values()
]
_CLASSES = {x.__name__: x for x in _MEMBERS if isinstance(x, type) and issubclass(x, Primitive)}
_ELEMENTWISE = {x.name: x for x in _MEMBERS if isinstance(x, Elementwise)}


def literal(operand: Value) -> dict[str, Any] | None:
    """A constant scalar as a mark holds it, or `None` for any other operand."""
    known = operand.known
    if known is None or known.ndim or known.dtype.kind not in "biuf":
        return None
    return {"dtype": operand.dtype.name, "bytes": known.tobytes().hex()}


def read_literal(written: dict[str, str]) -> Spec:
    """The constant that `literal` wrote."""
    dtype = BY_NAME[written["dtype"]]
    return Spec(dtype, (), np.frombuffer(bytes.fromhex(written["bytes"]), dtype.numpy).reshape(()))


def write_mark(primitive: Any, paths: Sequence[object]) -> str | None:
    """The mark, or `None` if the primitive has a field that JSON cannot hold."""
    kind = type(primitive)
    fields = [primitive.name]
    if kind is not Elementwise:
        fields = [_encoded(getattr(primitive, field.name)) for field in dataclasses.fields(kind)]
    try:
        return json.dumps([kind.__name__, fields, paths], separators=(",", ":"))
    except TypeError:
        return None


def read_mark(text: str) -> tuple[Primitive, list[Any]]:
    """The primitive, and the path to each of its operands."""
    kind, fields, paths = json.loads(text)
    if kind == Elementwise.__name__:
        return _ELEMENTWISE[fields[0]], paths
    return _CLASSES[kind](*map(_decoded, fields)), paths


def _encoded(field: Any) -> Any:
    if isinstance(field, Span):
        return {"span": field}
    if isinstance(field, type):
        return {"dtype": field.name}  # type: ignore[attr-defined]
    if isinstance(field, tuple):
        return [_encoded(item) for item in field]
    return {} if field is ... else field


def _decoded(field: Any) -> Any:
    match field:
        case {"span": bounds}:
            return Span(*bounds)
        case {"dtype": name}:
            return BY_NAME[name]
        case {}:
            return ...
        case list():
            return tuple(map(_decoded, field))
    return field
