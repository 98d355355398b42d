"""TensorFlow Serving's REST API."""

from collections.abc import Mapping
from typing import Any

from tensorwright._base.errors import DecodeError, InputError, ShapeError, listing
from tensorwright._tensor import Field
from tensorwright._tensor.checking import name_inputs
from tensorwright.serving._adapters import tensorflow
from tensorwright.serving._adapters.endpoints import (
    HttpReply,
    HttpRequest,
    Route,
    json_reply,
    unimplemented,
)
from tensorwright.serving._codecs.documents import member, read_document
from tensorwright.serving._codecs.messages import check_name
from tensorwright.serving._codecs.tensorflow import is_named, read_columns, write_value
from tensorwright.serving._core import Call, Prediction, Records


def predict(call: Call, request: HttpRequest) -> Prediction[HttpReply]:
    """Run a model on rows ("instances") or on columns ("inputs")."""
    model = call.model(request.model, request.version)
    document, fields = read_document(request.body), model.inputs
    tensorflow.check_signature_name(call, model, member(document, "signature_name", str, ""))
    if ("instances" in document) == ("inputs" in document):
        raise DecodeError("Expected either 'instances' (rows) or 'inputs' (columns), and not both.")
    if "inputs" in document:
        value = document["inputs"]
        columns = value if is_named(value, fields) else {_only_input(fields): value}
    else:
        columns = _transposed(member(document, "instances", list), fields)
    for name in columns:
        check_name(name, ())
    name_inputs(fields, columns)  # A misspelt name has no type to be read as.
    inputs = read_columns(columns, fields, call.core.options.limits)
    return Prediction(model, inputs, (), _columns if "inputs" in document else _rows)


def _only_input(fields: Mapping[str, Field]) -> str:
    required = [name for name, field in fields.items() if not field.optional]
    if len(required) != 1:
        raise InputError(f"Expected an object that names the inputs: {listing(fields)}.")
    return required[0]


def _transposed(rows: list[Any], fields: Mapping[str, Field]) -> dict[str, list[Any]]:
    if not rows:
        raise DecodeError("There are no instances; give at least one.")
    if not is_named(rows[0], fields):
        return {_only_input(fields): rows}
    for position, row in enumerate(rows):
        if type(row) is not dict or row.keys() != rows[0].keys():
            raise DecodeError(f"Instance {position} does not name the same inputs as instance 0.")
    return {name: [row[name] for row in rows] for name in rows[0]}


def _columns(outputs: Records) -> HttpReply:
    values = {name: write_value(name, record) for name, record in outputs.items()}
    return json_reply({"outputs": values if len(values) > 1 else values.popitem()[1]})


def _rows(outputs: Records) -> HttpReply:
    if len(outputs) == 1:
        return json_reply({"predictions": write_value(*next(iter(outputs.items())))})
    counts = {array.shape[:1] for _, array in outputs.values()}
    if len(counts) > 1 or () in counts:
        shapes = {name: list(array.shape) for name, (_, array) in outputs.items()}
        raise ShapeError(
            f"The outputs do not have one number of rows: {shapes}. Send 'inputs' for columns."
        )
    rows = [
        {name: write_value(name, (t, array[row, ...])) for name, (t, array) in outputs.items()}
        for row in range(counts.pop()[0])
    ]
    return json_reply({"predictions": rows})


def status(call: Call, request: HttpRequest) -> HttpReply:
    """The state of a model's versions."""
    return json_reply(tensorflow.model_status(call, request.model, request.version))


def metadata(call: Call, request: HttpRequest) -> HttpReply:
    """A model's signature."""
    model = call.core.models.find(request.model, request.version)
    spec = {"name": model.name, "signature_name": "", "version": model.version}
    signatures = tensorflow.signatures(call, model)
    return json_reply({"model_spec": spec, "metadata": {"signature_def": signatures}})


_no_examples = unimplemented(*tensorflow.NO_EXAMPLES)
_no_labels = unimplemented(*tensorflow.NO_LABELS)

ROUTES = [
    Route("POST", "/v1/models/{model}:predict", predict, "tensorflow_http"),
    Route("POST", "/v1/models/{model}:classify", _no_examples),
    Route("POST", "/v1/models/{model}:regress", _no_examples),
    Route("GET", "/v1/models/{model}", status),
    Route("GET", "/v1/models/{model}/metadata", metadata),
    Route("POST", "/v1/models/{model}/labels/{rest}", _no_labels),
    Route("GET", "/v1/models/{model}/labels/{rest}", _no_labels),
]
