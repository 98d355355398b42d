"""The Open Inference Protocol over HTTP, with Triton's binary extension."""

import orjson

from tensorwright._base.errors import DecodeError
from tensorwright.serving._codecs.documents import Document, member, read_document
from tensorwright.serving._codecs.streaming import joined
from tensorwright.serving._codecs.tensors import check_name
from tensorwright.serving._core import Prediction, RequestContext, Servable, Tensors
from tensorwright.serving._protocols.endpoints import (
    HttpReply,
    HttpRequest,
    JsonBodies,
    Route,
    json_reply,
    unimplemented,
)
from tensorwright.serving._protocols.kserve import service
from tensorwright.serving._protocols.kserve.codec import (
    HEADER_LENGTH,
    TYPES,
    read_entries,
    read_raw_input,
    split_body,
    write_body,
)
from tensorwright.serving._protocols.schemas import STRING, array_of, example_inputs, object_of

_HEADER_LENGTH = HEADER_LENGTH.encode()
_REQUEST = '{"inputs": [{"name": "x", "datatype": "FP32", "shape": [1, 2], "data": [1, 2]}]}'
_BINARY = b"content-type", b"application/octet-stream"


def infer(context: RequestContext, request: HttpRequest) -> Prediction[HttpReply]:
    """Run a model."""
    model = context.admit(request.model, request.version)
    header_length = request.headers.get(_HEADER_LENGTH)
    if header_length == b"0":
        return _raw_request(model, request.body)
    document, tail = split_body(request.body, header_length, context.core.parse_limits)
    if "inputs" not in document:
        raise DecodeError(f"The request has no 'inputs'. Expected {_REQUEST}.")
    entries, timeout, binary_by_default = member(document, "inputs", list), None, False
    if parameters := member(document, "parameters", dict, {}):
        service.check_parameters(parameters)
        timeout = service.timeout_of(parameters)
        binary_by_default = member(parameters, "binary_data_output", bool, False)
    for entry in entries:
        if parameters := member(entry, "parameters", dict, {}):
            service.check_parameters(parameters)
    is_binary: dict[str, bool] = {}
    for entry in member(document, "outputs", list, []):
        check_name(name := member(entry, "name", str), ())
        service.check_parameters(parameters := member(entry, "parameters", dict, {}))
        is_binary[name] = member(parameters, "binary_data", bool, binary_by_default)
    head = {"model_name": model.name, "model_version": model.version}
    if identifier := member(document, "id", str, ""):
        head["id"] = identifier.encode(errors="replace").decode()

    def reply(outputs: Tensors) -> HttpReply:
        return _reply(head, outputs, [n for n in outputs if is_binary.get(n, binary_by_default)])

    inputs = read_entries(entries, tail, context.limits)
    return Prediction(model, inputs, list(is_binary), reply, timeout)


def _raw_request(model: Servable, body: bytes) -> Prediction[HttpReply]:
    """Triton's request without JSON, which is answered with every output in binary."""
    required = [field for field in model.inputs.values() if not field.optional]
    if len(required) != 1:
        raise DecodeError(f"A raw request feeds one input, and the model has {len(required)}.")
    head = {"model_name": model.name, "model_version": model.version}
    inputs = {required[0].name: read_raw_input(required[0], body)}
    return Prediction(model, inputs, (), lambda outputs: _reply(head, outputs, list(outputs)))


def _reply(head: Document, outputs: Tensors, binary: list[str]) -> HttpReply:
    body, length = write_body(head, "outputs", outputs, binary)
    if length is None:
        return HttpReply(body)
    return HttpReply(body, headers=(_BINARY, (_HEADER_LENGTH, b"%d" % length)))


def server_live(context: RequestContext, request: HttpRequest) -> HttpReply:
    """Whether the server answers."""
    return json_reply({"live": True})


def server_ready(context: RequestContext, request: HttpRequest) -> HttpReply:
    """Whether the server has a model in service, and is not stopping."""
    return json_reply({"ready": context.core.ready}, 200 if context.core.ready else 503)


def server_metadata(context: RequestContext, request: HttpRequest) -> HttpReply:
    """The server's name, version and extensions."""
    return json_reply(service.server_metadata())


def model_ready(context: RequestContext, request: HttpRequest) -> HttpReply:
    """Whether a model is in service."""
    ready = service.is_model_ready(context, request.model, request.version)
    return json_reply({"name": request.model, "ready": ready}, 200 if ready else 503)


def model_metadata(context: RequestContext, request: HttpRequest) -> HttpReply:
    """A model's inputs and outputs."""
    model = context.core.models.find(request.model, request.version)
    return json_reply(service.model_metadata(model))


def model_config(context: RequestContext, request: HttpRequest) -> HttpReply:
    """A model's configuration, in Triton's form."""
    model = context.core.models.find(request.model, request.version)
    return json_reply(service.model_config(model))


def repository_index(context: RequestContext, request: HttpRequest) -> HttpReply:
    """Every served version, and every broken one with its reason."""
    only_ready = member(
        read_document(request.body or b"{}", context.core.parse_limits), "ready", bool, False
    )
    return json_reply(service.repository_index(context, only_ready))


def _example(model: Servable) -> object | None:
    inputs = example_inputs(model)
    return (
        None if inputs is None else orjson.Fragment(joined(write_body({}, "inputs", inputs, ())[0]))
    )


_TENSOR = object_of(
    ["name", "datatype", "shape"],
    name=STRING,
    datatype={"enum": list(TYPES)},
    shape=array_of({"type": "integer", "minimum": 0}),
    parameters=object_of([], binary_data_size={"type": "integer", "minimum": 0}),
    data={"description": "The values, flat or nested. Absent if the tensor is binary."},
)
_REQUESTED_OUTPUT = object_of(
    ["name"], name=STRING, parameters=object_of([], binary_data={"type": "boolean"})
)
_INFER_BODIES = JsonBodies(
    object_of(
        ["inputs"],
        id=STRING,
        parameters={"type": "object"},
        inputs=array_of(_TENSOR),
        outputs=array_of(_REQUESTED_OUTPUT),
    ),
    object_of(
        ["model_name", "outputs"],
        model_name=STRING,
        model_version=STRING,
        id=STRING,
        outputs=array_of(_TENSOR),
    ),
    _example,
)

ROUTES = [
    Route("POST", "/v2/models/{model}/infer", infer, "kserve_http", bodies=_INFER_BODIES),
    Route("GET", "/v2/health/live", server_live, public=True),
    Route("GET", "/v2/health/ready", server_ready, public=True),
    Route("GET", "/v2", server_metadata),
    Route("GET", "/v2/models/{model}", model_metadata),
    Route("GET", "/v2/models/{model}/ready", model_ready),
    Route("GET", "/v2/models/{model}/config", model_config),
    Route("POST", "/v2/repository/index", repository_index),
    Route("POST", "/v2/repository/models/{model}/load", unimplemented(*service.NO_LOADING)),
    Route("POST", "/v2/repository/models/{model}/unload", unimplemented(*service.NO_LOADING)),
]
