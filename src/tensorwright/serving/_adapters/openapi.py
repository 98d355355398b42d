"""The OpenAPI description of the HTTP endpoints, with an example request for each served model."""

import math
import re

import orjson

from tensorwright._tensor.tensor import to_record
from tensorwright.serving._adapters.endpoints import HttpReply, HttpRequest, Route, json_reply
from tensorwright.serving._adapters.kserve import server_metadata
from tensorwright.serving._codecs.documents import Document
from tensorwright.serving._codecs.kserve import DATATYPES, TYPES, write_body
from tensorwright.serving._codecs.tensorflow import write_value
from tensorwright.serving._core import Call, Servable

_MOST_EXAMPLE_VALUES = 1024
_STRING, _OBJECT = {"type": "string"}, {"type": "object"}


def _object(required: list[str], **properties: object) -> Document:
    return {"type": "object", "required": required, "properties": properties}


def _array(items: object) -> Document:
    return {"type": "array", "items": items}


_TENSOR = _object(
    ["name", "datatype", "shape"],
    name=_STRING,
    datatype={"enum": list(TYPES)},
    shape=_array({"type": "integer", "minimum": 0}),
    parameters=_object([], binary_data_size={"type": "integer", "minimum": 0}),
    data={"description": "The values, flat or nested. Absent if the tensor is binary."},
)
_WANTED = _object(["name"], name=_STRING, parameters=_object([], binary_data={"type": "boolean"}))
_BODIES = {
    "kserve_http": (
        _object(
            ["inputs"],
            id=_STRING,
            parameters=_OBJECT,
            inputs=_array(_TENSOR),
            outputs=_array(_WANTED),
        ),
        _object(
            ["model_name", "outputs"],
            model_name=_STRING,
            model_version=_STRING,
            id=_STRING,
            outputs=_array(_TENSOR),
        ),
    ),
    "tensorflow_http": (
        _object([], signature_name=_STRING, instances=_array({}), inputs={})
        | {"oneOf": [{"required": ["instances"]}, {"required": ["inputs"]}]},
        _object([], predictions={}, outputs={}),
    ),
}


def with_description(routes: list[Route]) -> list[Route]:
    """`routes`, and one more that describes them."""

    def describe(call: Call, request: HttpRequest) -> HttpReply:
        """This description."""
        paths = {}
        for route in described:
            if route.adapter.__doc__:  # The others only say that they are not offered.
                versioned = route.path.replace("{model}", "{model}/versions/{version}")
                for path in (route.path, versioned):
                    paths[path] = {route.method.lower(): _operation(call, route, path)}
        return json_reply(
            {
                "openapi": "3.1.0",
                "info": {"title": "Tensorwright", "version": server_metadata()["version"]},
                "paths": paths,
                "components": {"securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
            }
        )

    described = [*routes, Route("GET", "/openapi.json", describe)]
    return described


def _operation(call: Call, route: Route, path: str) -> Document:
    error = {"application/json": {"schema": _object(["error"], error=_STRING)}}
    operation: Document = {
        "summary": route.adapter.__doc__,
        "parameters": [
            {"name": name, "in": "path", "required": True, "schema": _STRING}
            for name in re.findall(r"\{(\w+)\}", path)
        ],
        "responses": {
            "200": {"description": "Success."},
            "default": {"description": "A failure, and its cause.", "content": error},
        },
    }
    if call.core.options.token and not route.public:
        operation["security"] = [{"token": []}]
    if route.protocol:
        request, response = _BODIES[route.protocol]
        examples = {
            model.name: {"value": _example(model, route.protocol)}
            for model in call.core.models.servables()
            if _has_short_example(model)
        }
        content = {"application/json": {"schema": request, "examples": examples}}
        operation["requestBody"] = {"required": True, "content": content}
        operation["responses"]["200"]["content"] = {"application/json": {"schema": response}}
    return operation


def _has_short_example(model: Servable) -> bool:
    fields = model.inputs.values()
    sizes = (math.prod(d for d in field.shape.dims or () if isinstance(d, int)) for field in fields)
    return all(field.dtype in DATATYPES for field in fields) and sum(sizes) <= _MOST_EXAMPLE_VALUES


def _example(model: Servable, protocol: str) -> object:
    records = {name: to_record(tensor) for name, tensor in model.signature.example().items()}
    if protocol == "kserve_http":
        return orjson.Fragment(write_body({}, "inputs", records, ())[0])
    return {"inputs": {name: write_value(name, record) for name, record in records.items()}}
