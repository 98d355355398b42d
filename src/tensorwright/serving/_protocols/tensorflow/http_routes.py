"""TensorFlow Serving's REST API. A model's status shares its path with OpenAI's, and is there."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from tensorwright._base.errors import (
    DecodeError,
    Error,
    InputError,
    ShapeError,
    listing,
    with_context,
)
from tensorwright._runtime.arguments import InputChecker
from tensorwright._runtime.batching import Outcome
from tensorwright._tensor import Field
from tensorwright._tensor.checking import name_inputs
from tensorwright._tensor.tensor import from_record
from tensorwright.serving._codecs.documents import member, read_document
from tensorwright.serving._codecs.streaming import Body, array_of_rows, write_document
from tensorwright.serving._codecs.tensors import check_name
from tensorwright.serving._core import Prediction, RequestContext, RowPrediction, Servable, Tensors
from tensorwright.serving._protocols.endpoints import (
    HttpReply,
    HttpRequest,
    JsonBodies,
    Route,
    json_reply,
    unimplemented,
)
from tensorwright.serving._protocols.schemas import STRING, array_of, example_inputs, object_of
from tensorwright.serving._protocols.tensorflow import service
from tensorwright.serving._protocols.tensorflow.codec import is_named, read_columns, write_value


def predict(
    context: RequestContext, request: HttpRequest
) -> Prediction[HttpReply] | RowPrediction[HttpReply]:
    """Run a model on rows ("instances") or on columns ("inputs")."""
    model = context.admit(request.model, request.version)
    document, fields = read_document(request.body, context.core.parse_limits), model.inputs
    service.check_signature_name(context, model, member(document, "signature_name", str, ""))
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
    if any(_is_ragged(columns.get(name)) for name in model.pad):
        return _padded(
            context, model, columns, "outputs" if "inputs" in document else "predictions"
        )
    inputs = read_columns(columns, fields, context.limits)
    return Prediction(
        model, inputs, (), _columns if "inputs" in document else partial(_rows, model)
    )


def _is_ragged(rows: object) -> bool:
    return type(rows) is list and len({len(row) for row in rows if type(row) is list}) > 1


def _padded(
    context: RequestContext, model: Servable, columns: Mapping[str, Any], key: str
) -> RowPrediction[HttpReply]:
    """Rows of different lengths. The batcher pads them, and each gets results of its own length."""
    if len({len(rows) if type(rows) is list else None for rows in columns.values()}) > 1:
        raise ShapeError("The inputs do not have one number of rows.")
    checker, blocks = InputChecker(model.row_batcher.packer.row_fields), []
    for position, row in enumerate(zip(*columns.values(), strict=True)):
        try:
            records = read_columns(
                dict(zip(columns, row, strict=True)), model.inputs, context.limits
            )
            arrays = checker.check({name: from_record(x) for name, x in records.items()})
        except Error as error:
            raise with_context(f"Row {position}", error) from None
        blocks.append({name: array[None] for name, array in arrays.items()})

    def reply(outcomes: list[Outcome]) -> HttpReply:
        rows, dtypes = [], [field.dtype for field in model.outputs.values()]
        for position, _, _, result in outcomes:
            if isinstance(result, Error):
                raise with_context(f"Row {position}", result)
            tensors = zip(dtypes, result, strict=True)
            rows.append(_row(model, dict(zip(model.outputs, tensors, strict=True)), 0))
        values = {name: [row[name] for row in rows] for name in model.outputs}
        if len(values) == 1:
            return json_reply({key: values.popitem()[1]})
        return json_reply({key: values if key == "outputs" else rows})

    return RowPrediction(model, blocks, reply)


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


def _columns(outputs: Tensors) -> HttpReply:
    values = {name: write_value(name, record) for name, record in outputs.items()}
    return json_reply({"outputs": values if len(values) > 1 else values.popitem()[1]})


def _rows(model: Servable, outputs: Tensors) -> HttpReply:
    if len(outputs) == 1:
        return json_reply({"predictions": write_value(*next(iter(outputs.items())))})
    counts = {array.shape[:1] for _, array in outputs.values()}
    if len(counts) > 1 or () in counts:
        shapes = {name: list(array.shape) for name, (_, array) in outputs.items()}
        raise ShapeError(
            f"The outputs do not have one number of rows: {shapes}. Send 'inputs' for columns."
        )

    def write(span: slice) -> Body:
        return write_document([_row(model, outputs, row) for row in range(span.start, span.stop)])

    values = sum(array.size for _, array in outputs.values())
    return json_reply({"predictions": array_of_rows(counts.pop()[0], values, write)})


def _row(model: Servable, outputs: Tensors, row: int) -> dict[str, object]:
    """One row of each output. A list has its own length, and none of its neighbours' padding."""
    values = {}
    for name, (dtype, array) in outputs.items():
        own, count = array[row, ...], model.outputs[name].count
        values[name] = write_value(name, (dtype, own[: outputs[count][1][row]] if count else own))
    return values


def metadata(context: RequestContext, request: HttpRequest) -> HttpReply:
    """A model's signature."""
    model = context.core.models.find(request.model, request.version)
    spec = {"name": model.name, "signature_name": "", "version": model.version}
    signatures = service.signatures(context, model)
    return json_reply({"model_spec": spec, "metadata": {"signature_def": signatures}})


def _example(model: Servable) -> object | None:
    inputs = example_inputs(model)
    if inputs is None:
        return None
    return {"inputs": {name: write_value(name, record) for name, record in inputs.items()}}


_PREDICT_BODIES = JsonBodies(
    object_of([], signature_name=STRING, instances=array_of({}), inputs={})
    | {"oneOf": [{"required": ["instances"]}, {"required": ["inputs"]}]},
    object_of([], predictions={}, outputs={}),
    _example,
)
_no_examples = unimplemented(*service.NO_EXAMPLES)
_no_labels = unimplemented(*service.NO_LABELS)

ROUTES = [
    Route("POST", "/v1/models/{model}:predict", predict, "tensorflow_http", bodies=_PREDICT_BODIES),
    Route("POST", "/v1/models/{model}:classify", _no_examples),
    Route("POST", "/v1/models/{model}:regress", _no_examples),
    Route("GET", "/v1/models/{model}/metadata", metadata),
    Route("POST", "/v1/models/{model}/labels/{rest}", _no_labels),
    Route("GET", "/v1/models/{model}/labels/{rest}", _no_labels),
]
