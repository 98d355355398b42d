"""Checking a call's inputs against the fields of a signature."""

from collections.abc import Collection, Mapping
from typing import Any, TypeAlias

from tensorwright._base.errors import (
    DTypeError,
    Error,
    InputError,
    ShapeError,
    listing,
    no_such,
    with_context,
)
from tensorwright._base.shape import Shape
from tensorwright._tensor.conversations import MESSAGES, spell_conversations
from tensorwright._tensor.field import Container, Field
from tensorwright._tensor.incoming import object_array
from tensorwright._tensor.tensor import Tensor, tensor, wrap
from tensorwright.dtypes import Map, String, Variant

_Sizes: TypeAlias = dict[str, tuple[int, str]]
"""The size of each named dimension, and the input that gave it."""


def check_inputs(
    fields: Mapping[str, Field], inputs: object, noun: str = "input"
) -> dict[str, Tensor[Any]]:
    """Convert `inputs` to one tensor for each field that was given."""
    sizes: _Sizes = {}
    checked = name_inputs(fields, inputs, noun)
    # A value that broadcasts goes last, once the others have given the number of rows.
    for name in sorted(checked, key=lambda name: fields[name].broadcasts):
        try:
            checked[name] = _check(fields[name], checked[name], sizes)
        except Error as error:
            raise with_context(f"{noun.capitalize()} {name!r}", error) from None
    return checked


def name_inputs(fields: Mapping[str, Field], inputs: object, noun: str = "input") -> dict[str, Any]:
    """Pair values with fields, in the fields' order. `None` leaves an optional one out."""
    given = by_name(fields, inputs, noun)
    missing = [
        str(field) for name, field in fields.items() if not (name in given or field.optional)
    ]
    if missing:
        nouns = noun if len(missing) == 1 else f"{noun}s"
        is_none = isinstance(inputs, Mapping) and len(given) < len(inputs)
        fix = ' None leaves one out. A missing text is "", and a missing float is NaN.' * is_none
        raise InputError(f"Missing {nouns}: {'; '.join(missing)}.{fix}")
    return given


def by_name(names: Collection[str], inputs: object, noun: str = "input") -> dict[str, Any]:
    """Values given by name or by position, in the order of `names`, without those that are None."""
    if isinstance(inputs, tuple):
        if len(inputs) > len(names):
            raise InputError(
                f"Got {len(inputs)} {noun}s, but there are only {len(names)}: {listing(names)}."
            )
        inputs = dict(zip(names, inputs, strict=False))
    if not isinstance(inputs, Mapping):
        example = f"{{{next(iter(names), 'name')!r}: value}}"
        fix = " To score a frame, use tw.batch.Predictor." * hasattr(inputs, "columns")
        raise InputError(
            f"Expected {noun}s as a mapping by name, such as {example}, or a tuple by position; "
            f"got a {type(inputs).__name__}.{fix}"
        )
    for name in inputs:
        if name not in names:
            unused = [known for known in names if known not in inputs]
            raise InputError(no_such(noun, name, names, likely=unused))
    return {name: inputs[name] for name in names if inputs.get(name) is not None}


def _check(field: Field, value: object, sizes: _Sizes) -> Tensor[Any]:
    if field._container:
        return wrap(Variant, object_array([_content(field._container, value)]).reshape(()))
    if field.name == MESSAGES and field.dtype is String:
        value = spell_conversations(value)
    if field.dtype is Map and field.fields:
        checked = _check_nested(field, value)
    else:
        checked = tensor(value, field.dtype, copy=False)
    if field.broadcasts and checked._array.shape in ((), (1,)):
        rows, _ = sizes.get(str(field.shape[0]), (1, ""))
        checked = wrap(field.dtype, checked._array.reshape(1).repeat(rows))
    _check_shape(field, checked._array.shape, sizes)
    return checked


def _check_shape(field: Field, shape: tuple[int, ...], sizes: _Sizes) -> None:
    dims = field.shape.dims
    if dims is None:
        return
    if len(dims) != len(shape):
        hint = _missing_axis_hint(field.shape, shape)
        raise ShapeError(
            f"Expected rank {len(dims)}, shape {field.shape}; got shape {Shape(shape)}.{hint}"
        )
    for dim, size in zip(dims, shape, strict=True):
        if isinstance(dim, str):
            known, source = sizes.setdefault(dim, (size, field.name))
            if known != size:
                raise ShapeError(
                    f"Dimension {dim!r} is {size} in shape {Shape(shape)}, "
                    f"but {known} in {source!r}. A named dimension has one size in a call."
                )
        elif dim is not None and dim != size:
            raise ShapeError(f"Expected shape {field.shape}, got {Shape(shape)}.")


def _missing_axis_hint(expected: Shape, shape: tuple[int, ...]) -> str:
    """Advice to add an axis, if that would make the shape fit."""
    if expected.dims == () and shape:
        return " Give one row's value, in no list."
    if expected.is_compatible_with((1, *shape)):
        return " Add an axis, as in [value] or value[None]."
    if expected.is_compatible_with((*shape, 1)):
        return " Add a last axis, as in np.expand_dims(value, -1)."
    return ""


def _check_nested(field: Field, value: object) -> Tensor[Any]:
    nested = {child.name: child for child in field.fields}

    def checked(part: object) -> object:
        if isinstance(part, list):
            return [checked(element) for element in part]
        return check_inputs(nested, part, "field")

    if isinstance(value, Tensor):
        return tensor(checked(value.expect(Map).tolist()), Map, value.shape, copy=False)
    return tensor(checked(value), Map, copy=False)


def _content(container: Container, value: Any) -> Any:
    """The checked content of a `Variant`: lists and dicts, with arrays as their leaves."""
    if isinstance(value, Tensor) and value.dtype is Variant:
        value = value.item()
    if container.kind == "optional":
        return None if value is None else _element(container.element, value)
    if container.kind == "sequence" and isinstance(value, list | tuple):
        return [_element(container.element, element) for element in value]
    if container.kind == "map" and isinstance(value, Mapping):
        keys = tensor(list(value), container.key).tolist()
        elements = [_element(container.element, element) for element in value.values()]
        return {
            key: element.item() if getattr(element, "shape", None) == () else element
            for key, element in zip(keys, elements, strict=True)
        }
    expected = "list" if container.kind == "sequence" else "dict"
    raise DTypeError(f"Expected a {expected} for {container}, got a {type(value).__name__}.")


def _element(field: Field, value: object) -> Any:
    if field._container:
        return _content(field._container, value)
    return _check(field, value, {}).numpy()
