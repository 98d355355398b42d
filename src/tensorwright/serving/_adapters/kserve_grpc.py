"""The Open Inference Protocol over gRPC."""

from collections.abc import Mapping

from tensorwright._wire.schema import Message
from tensorwright.serving._adapters import kserve
from tensorwright.serving._adapters.endpoints import Method, unimplemented
from tensorwright.serving._codecs.kserve import INFERENCE_SERVICE, read_protos, write_protos
from tensorwright.serving._codecs.messages import check_name, message, read_message, write_message
from tensorwright.serving._core import Call, Prediction, Records, Servable
from tensorwright.serving._status import Refusal


def infer(call: Call, data: bytes) -> Prediction[bytes]:
    """Run a model. The reply is raw or typed as the request was, since clients read only one."""
    request = read_message("inference.ModelInferRequest", data)
    model = call.model(request.model_name, request.model_version)
    tensors, raw, identifier = request.inputs[:], request.raw_input_contents[:], request.id
    wanted = request.outputs[:]
    for part in (request, *tensors, *wanted):
        if part.parameters:
            kserve.check_parameters(_values(part.parameters))
    for output in wanted:
        check_name(output.name, ())
    timeout = kserve.timeout_of(_values(request.parameters)) if request.parameters else None
    typed = bool(tensors) and not raw

    def reply(outputs: Records) -> bytes:
        response = message("inference.ModelInferResponse")(
            model_name=model.name, model_version=model.version, id=identifier
        )
        write_protos(outputs, response.outputs, response.raw_output_contents, typed=typed)
        serialized: bytes = response.SerializeToString()
        return serialized

    inputs = read_protos(tensors, raw, call.core.options.limits)
    return Prediction(model, inputs, [output.name for output in wanted], reply, timeout)


def _values(parameters: Mapping[str, Message]) -> dict[str, object]:
    choices = {name: parameter.WhichOneof("choice") for name, parameter in parameters.items()}
    return {name: getattr(parameters[name], choice) for name, choice in choices.items() if choice}


def _stream_item(reply: bytes, error: str) -> bytes:
    return write_message(
        "inference.ModelStreamInferResponse", infer_response=reply, error_message=error
    )


def _health(healthy: bool) -> bytes:
    return write_message("inference.HealthResponse", healthy=healthy)


def _server_metadata(call: Call, data: bytes) -> bytes:
    return write_message("inference.ServerMetadataResponse", **kserve.server_metadata())


def _model_ready(call: Call, data: bytes) -> bytes:
    request = read_message("inference.ModelRequest", data)
    try:
        return _health(kserve.is_model_ready(call, request.name, request.version))
    except Refusal:  # Triton's clients expect False for a model that does not exist.
        return _health(False)


def _model_metadata(call: Call, data: bytes) -> bytes:
    metadata = kserve.model_metadata(_find(call, data))
    return write_message("inference.ModelMetadataResponse", **metadata)


def _model_config(call: Call, data: bytes) -> bytes:
    config = kserve.model_config(_find(call, data))
    return write_message("inference.ModelConfigResponse", config=config)


def _repository_index(call: Call, data: bytes) -> bytes:
    models = kserve.repository_index(
        call, read_message("inference.RepositoryIndexRequest", data).ready
    )
    return write_message("inference.RepositoryIndexResponse", models=models)


def _find(call: Call, data: bytes) -> Servable:
    request = read_message("inference.ModelRequest", data)
    return call.core.models.find(request.name, request.version)


METHODS = [
    method._replace(path=INFERENCE_SERVICE + method.path)
    for method in (
        Method("ModelInfer", infer, "kserve_grpc"),
        Method("ModelStreamInfer", infer, "kserve_grpc", streamed=_stream_item),
        Method("ServerLive", lambda call, _: _health(True), public=True),
        Method("ServerReady", lambda call, _: _health(call.core.ready), public=True),
        Method("ServerMetadata", _server_metadata),
        Method("ModelReady", _model_ready),
        Method("ModelMetadata", _model_metadata),
        Method("ModelConfig", _model_config),
        Method("RepositoryIndex", _repository_index),
        Method("RepositoryModelLoad", unimplemented(*kserve.NO_LOADING)),
        Method("RepositoryModelUnload", unimplemented(*kserve.NO_LOADING)),
    )
]
