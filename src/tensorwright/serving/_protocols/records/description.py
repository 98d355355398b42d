"""What the OpenAPI page says of a model's records: a schema for each key, and an example."""

import glob
from collections.abc import Sequence

import orjson

from tensorwright._base.errors import Error
from tensorwright._base.shape import Dim
from tensorwright._tables.columns import check_tabular
from tensorwright._tensor import Field
from tensorwright._tensor.json_writer import write_json
from tensorwright.dtypes import String
from tensorwright.serving._codecs.documents import Document
from tensorwright.serving._core import Servable
from tensorwright.serving._protocols.endpoints import JsonBodies
from tensorwright.serving._protocols.schemas import array_of, example_inputs, object_of

_JSON_TYPES = {"bool": "boolean", "int": "integer", "float": "number"}


def _for_model(model: Servable) -> JsonBodies | None:
    if not _gives_records(model):
        return None
    axis, request, reply = model.row_batcher.axis, Document(), Document()
    for field in model.inputs.values():
        if keys := model.keys.get(field.name):
            request |= {key: _cell(field) for key in keys if not glob.has_magic(key)}
        else:
            request[field.name] = _nested(_cell(field), _row_dims(field, axis.inputs))
    for field in model.outputs.values():
        reply[field.name] = _nested(_value(field), _row_dims(field, axis.outputs))
        if field.labels:
            reply[field.name] |= {"description": f"One value for each of {list(field.labels)}."}
    required = [key for key in request if not (key in model.inputs and model.inputs[key].optional)]
    return JsonBodies(
        _one_or_many(object_of(required) | {"properties": request}),
        _one_or_many(object_of([]) | {"properties": reply}),
        _example,
    )


def _row_dims(field: Field, with_rows: frozenset[str]) -> Sequence[Dim] | None:
    dims = field.shape.dims
    return dims[1:] if dims and field.name in with_rows else dims


def _nested(element: Document, dims: Sequence[Dim] | None) -> Document:
    if dims is None:
        return {}
    for dim in reversed(dims):
        sizes = {"minItems": dim, "maxItems": dim} if isinstance(dim, int) else {}
        element = array_of(element) | sizes
    return element


def _value(field: Field) -> Document:
    kind = "string" if field.dtype is String else _JSON_TYPES.get(field.dtype._kind)
    return {"type": kind} if kind else {}


def _cell(field: Field) -> Document:
    """An input's value. A null is an empty cell, which only some types can hold."""
    schema = _value(field)
    if schema.get("type") in ("string", "number"):
        schema = {"type": [schema["type"], "null"]}
    # Most models take an unknown category too, so the known ones are not the only choice.
    return {"anyOf": [{"enum": field.categories}, schema]} if field.categories else schema


def _one_or_many(record: Document) -> Document:
    return {"oneOf": [record, array_of(record)]}


def _gives_records(model: Servable) -> bool:
    try:
        for field in model.outputs.values():
            check_tabular(field)
    except Error:
        return False
    return True


def _example(model: Servable) -> object | None:
    inputs = example_inputs(model) if _gives_records(model) and not model.media else None
    record: dict[str, object] = {}
    for name, (dtype, array) in (inputs or {}).items():
        row = array[0, ...] if name in model.row_batcher.axis.inputs else array
        if (keys := model.keys.get(name)) is None:
            record[name] = orjson.Fragment(write_json((dtype, row)))
        elif any(map(glob.has_magic, keys)):
            return None
        else:
            record |= dict.fromkeys(keys, orjson.Fragment(write_json((dtype, row.ravel()[0, ...]))))
    return record or None


_ANY = _one_or_many({"type": "object"})
BODIES = JsonBodies(_ANY, _ANY, _example, _for_model)
