"""Valid example values for a field."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tensorwright._tensor.field import Container, Field
from tensorwright._tensor.tensor import Tensor, tensor, wrap
from tensorwright.dtypes import Map, Resource, String, Variant


def example(field: Field, sizes: Mapping[str, int]) -> Tensor[Any]:
    """A tensor that fits `field`, with named dimensions from `sizes` and other open ones 1."""
    if field.dtype is Variant:
        return tensor(_content(field._container, sizes) if field._container else [], Variant)
    if field.dtype is Resource:
        return tensor(object(), Resource)
    dims = (None,) if field.shape.dims is None else field.shape.dims
    shape = [dim if isinstance(dim, int) else sizes.get(dim or "", 1) for dim in dims]
    return wrap(field.dtype, np.broadcast_to(_element(field, sizes), shape).copy())


def _element(field: Field, sizes: Mapping[str, int]) -> Any:
    if field.dtype is Map:
        return tensor({child.name: example(child, sizes) for child in field.fields}, Map)._array
    if field.categories:
        return tensor(field.categories[0], field.dtype)._array
    return tensor("foo")._array if field.dtype is String else field.dtype.one


def _content(container: Container, sizes: Mapping[str, int]) -> Any:
    value = example(container.element, sizes)
    if container.kind == "map":
        return {"foo" if container.key is String else 1: value.item()}
    element = value.item() if value.dtype is Variant else value.numpy()
    return [element] if container.kind == "sequence" else element
