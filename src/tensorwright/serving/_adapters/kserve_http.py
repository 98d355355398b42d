"""The Open Inference Protocol over HTTP, with Triton's binary extension."""

from tensorwright._base.errors import DecodeError
from tensorwright.serving._adapters import kserve
from tensorwright.serving._adapters.endpoints import (
    HttpReply,
    HttpRequest,
    Route,
    json_reply,
    unimplemented,
)
from tensorwright.serving._codecs.documents import member, read_document
from tensorwright.serving._codecs.kserve import HEADER_LENGTH, read_entries, split_body, write_body
from tensorwright.serving._codecs.messages import check_name
from tensorwright.serving._core import Call, Prediction, Records

_HEADER_LENGTH = HEADER_LENGTH.encode()
_REQUEST = '{"inputs": [{"name": "x", "datatype": "FP32", "shape": [1, 2], "data": [1, 2]}]}'
_BINARY = b"content-type", b"application/octet-stream"


def infer(call: Call, request: HttpRequest) -> Prediction[HttpReply]:
    """Run a model."""
    model = call.model(request.model, request.version)
    document, tail = split_body(request.body, request.headers.get(_HEADER_LENGTH))
    if "inputs" not in document:
        raise DecodeError(f"The request has no 'inputs'. Expected {_REQUEST}.")
    entries, timeout, binary_by_default = member(document, "inputs", list), None, False
    if parameters := member(document, "parameters", dict, {}):
        kserve.check_parameters(parameters)
        timeout = kserve.timeout_of(parameters)
        binary_by_default = member(parameters, "binary_data_output", bool, False)
    for entry in entries:
        if parameters := member(entry, "parameters", dict, {}):
            kserve.check_parameters(parameters)
    is_binary: dict[str, bool] = {}
    for entry in member(document, "outputs", list, []):
        check_name(name := member(entry, "name", str), ())
        kserve.check_parameters(parameters := member(entry, "parameters", dict, {}))
        is_binary[name] = member(parameters, "binary_data", bool, binary_by_default)
    head = {"model_name": model.name, "model_version": model.version}
    if identifier := member(document, "id", str, ""):
        head["id"] = identifier.encode(errors="replace").decode()

    def reply(outputs: Records) -> HttpReply:
        binary = [name for name in outputs if is_binary.get(name, binary_by_default)]
        body, length = write_body(head, "outputs", outputs, binary)
        if length is None:
            return HttpReply(body)
        return HttpReply(body, headers=(_BINARY, (_HEADER_LENGTH, b"%d" % length)))

    inputs = read_entries(entries, tail, call.core.options.limits)
    return Prediction(model, inputs, list(is_binary), reply, timeout)


def server_live(call: Call, request: HttpRequest) -> HttpReply:
    """Whether the server answers."""
    return json_reply({"live": True})


def server_ready(call: Call, request: HttpRequest) -> HttpReply:
    """Whether the server has a model in service, and is not stopping."""
    return json_reply({"ready": call.core.ready}, 200 if call.core.ready else 503)


def server_metadata(call: Call, request: HttpRequest) -> HttpReply:
    """The server's name, version and extensions."""
    return json_reply(kserve.server_metadata())


def model_ready(call: Call, request: HttpRequest) -> HttpReply:
    """Whether a model is in service."""
    ready = kserve.is_model_ready(call, request.model, request.version)
    return json_reply({"name": request.model, "ready": ready}, 200 if ready else 503)


def model_metadata(call: Call, request: HttpRequest) -> HttpReply:
    """A model's inputs and outputs."""
    return json_reply(kserve.model_metadata(call.core.models.find(request.model, request.version)))


def model_config(call: Call, request: HttpRequest) -> HttpReply:
    """A model's configuration, in Triton's form."""
    return json_reply(kserve.model_config(call.core.models.find(request.model, request.version)))


def repository_index(call: Call, request: HttpRequest) -> HttpReply:
    """Every served version, and every broken one with its reason."""
    only_ready = member(read_document(request.body or b"{}"), "ready", bool, False)
    return json_reply(kserve.repository_index(call, only_ready))


ROUTES = [
    Route("POST", "/v2/models/{model}/infer", infer, "kserve_http"),
    Route("GET", "/v2/health/live", server_live, public=True),
    Route("GET", "/v2/health/ready", server_ready, public=True),
    Route("GET", "/v2", server_metadata),
    Route("GET", "/v2/models/{model}", model_metadata),
    Route("GET", "/v2/models/{model}/ready", model_ready),
    Route("GET", "/v2/models/{model}/config", model_config),
    Route("POST", "/v2/repository/index", repository_index),
    Route("POST", "/v2/repository/models/{model}/load", unimplemented(*kserve.NO_LOADING)),
    Route("POST", "/v2/repository/models/{model}/unload", unimplemented(*kserve.NO_LOADING)),
]
