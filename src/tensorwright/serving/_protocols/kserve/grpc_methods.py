"""The Open Inference Protocol over gRPC."""

import json
from collections.abc import Mapping

from tensorwright._wire.schema import Message
from tensorwright.serving._codecs.tensors import check_name
from tensorwright.serving._core import Prediction, RequestContext, Servable, Tensors
from tensorwright.serving._protocols.endpoints import Method, unimplemented
from tensorwright.serving._protocols.kserve import service
from tensorwright.serving._protocols.kserve.codec import (
    INFERENCE_SERVICE,
    MESSAGES,
    read_protos,
    write_protos,
)
from tensorwright.serving._status import StatusError


def infer(context: RequestContext, data: bytes) -> Prediction[bytes]:
    """Run a model. The reply is raw or typed as the request was, since clients read only one."""
    request = MESSAGES.read("ModelInferRequest", data, context.core.parse_limits)
    model = context.admit(request.model_name, request.model_version)
    tensors, raw, identifier = request.inputs[:], request.raw_input_contents[:], request.id
    wanted = request.outputs[:]
    for part in (request, *tensors, *wanted):
        if part.parameters:
            service.check_parameters(_values(part.parameters))
    for output in wanted:
        check_name(output.name, ())
    timeout = service.timeout_of(_values(request.parameters)) if request.parameters else None
    typed = bool(tensors) and not raw

    def reply(outputs: Tensors) -> bytes:
        response = MESSAGES.message_class("ModelInferResponse")(
            model_name=model.name, model_version=model.version, id=identifier
        )
        write_protos(outputs, response.outputs, response.raw_output_contents, typed=typed)
        serialized: bytes = response.SerializeToString()
        return serialized

    inputs = read_protos(tensors, raw, context.limits)
    return Prediction(model, inputs, [output.name for output in wanted], reply, timeout)


def _values(parameters: Mapping[str, Message]) -> dict[str, object]:
    choices = {name: parameter.WhichOneof("choice") for name, parameter in parameters.items()}
    return {name: getattr(parameters[name], choice) for name, choice in choices.items() if choice}


def _stream_item(reply: bytes, error: str) -> bytes:
    return MESSAGES.write("ModelStreamInferResponse", infer_response=reply, error_message=error)


def _health(healthy: bool) -> bytes:
    return MESSAGES.write("HealthResponse", healthy=healthy)


def _server_metadata(context: RequestContext, data: bytes) -> bytes:
    return MESSAGES.write("ServerMetadataResponse", **service.server_metadata())


def _model_ready(context: RequestContext, data: bytes) -> bytes:
    request = MESSAGES.read("ModelRequest", data)
    try:
        return _health(service.is_model_ready(context, request.name, request.version))
    except StatusError:  # Triton's clients expect False for a model that does not exist.
        return _health(False)


def _model_metadata(context: RequestContext, data: bytes) -> bytes:
    metadata = service.model_metadata(_find(context, data))
    for tensor in (*metadata["inputs"], *metadata["outputs"]):
        tensor["parameters"] = {  # A parameter cannot be a list, so that goes as JSON.
            key: {"string_param": value if isinstance(value, str) else json.dumps(value)}
            for key, value in tensor.get("parameters", {}).items()
        }
    return MESSAGES.write("ModelMetadataResponse", **metadata)


def _model_config(context: RequestContext, data: bytes) -> bytes:
    config = service.model_config(_find(context, data))
    return MESSAGES.write("ModelConfigResponse", config=config)


def _repository_index(context: RequestContext, data: bytes) -> bytes:
    models = service.repository_index(context, MESSAGES.read("RepositoryIndexRequest", data).ready)
    return MESSAGES.write("RepositoryIndexResponse", models=models)


def _find(context: RequestContext, data: bytes) -> Servable:
    request = MESSAGES.read("ModelRequest", data)
    return context.core.models.find(request.name, request.version)


METHODS = [
    method._replace(path=INFERENCE_SERVICE + method.path)
    for method in (
        Method("ModelInfer", infer, "kserve_grpc"),
        Method("ModelStreamInfer", infer, "kserve_grpc", streamed=_stream_item),
        Method("ServerLive", lambda context, _: _health(True), public=True),
        Method("ServerReady", lambda context, _: _health(context.core.ready), public=True),
        Method("ServerMetadata", _server_metadata),
        Method("ModelReady", _model_ready),
        Method("ModelMetadata", _model_metadata),
        Method("ModelConfig", _model_config),
        Method("RepositoryIndex", _repository_index),
        Method("RepositoryModelLoad", unimplemented(*service.NO_LOADING)),
        Method("RepositoryModelUnload", unimplemented(*service.NO_LOADING)),
    )
]
