"""Hydrosphere's runtime and gateway. Version 2's Predict is TensorFlow Serving's."""

from functools import partial

from tensorwright._base.errors import InputError
from tensorwright._wire import FORMATS, Decoder, Format
from tensorwright._wire.schema import Message
from tensorwright.serving._adapters.endpoints import Method
from tensorwright.serving._codecs.hydrosphere import (
    EITHER_VERSION,
    GATEWAY_SERVICE,
    RUNTIME_SERVICE,
)
from tensorwright.serving._codecs.messages import (
    read_message,
    read_tensors,
    write_message,
    write_tensors,
)
from tensorwright.serving._codecs.tensorflow import PREDICTION_SERVICE
from tensorwright.serving._core import Call, Prediction, Records

_VERSION_2, _VERSION_3 = FORMATS["hydrosphere2"], FORMATS["hydrosphere3"]
_GATEWAY_FORMATS = {
    "PredictServable": EITHER_VERSION,
    "ShadowlessPredictServable": EITHER_VERSION,
    "ReplayModel": _VERSION_2,
    "PredictApplication": _VERSION_3,
}


def _gateway(format: Format, call: Call, data: bytes) -> Prediction[bytes]:
    request = read_message("hydrosphere.serving.GatewayPredictRequest", data)
    return _predict(format, call, request.name, request)


def _runtime(call: Call, data: bytes) -> Prediction[bytes]:
    if len(call.core.models.servables()) > 1:
        raise InputError(
            "A runtime's request names no model, and this server has several. "
            "Call the gateway service, or serve one model."
        )
    return _predict(_VERSION_3, call, "", read_message("hydrosphere.serving.PredictRequest", data))


def _predict(format: Format, call: Call, name: str, request: Message) -> Prediction[bytes]:
    model = call.model(name)
    decoder = Decoder(format, call.core.options.limits)
    inputs = read_tensors(request.inputs, lambda _, tensor: decoder.from_bytes(tensor))

    def reply(outputs: Records) -> bytes:
        entries = write_tensors(outputs, format, "typed")
        return write_message("tensorflow.serving.PredictResponse", outputs=entries)

    return Prediction(model, inputs, (), reply)


def _status(call: Call, data: bytes) -> bytes:
    status = "SERVING" if call.core.ready else "NOT_SERVING"
    return write_message("hydrosphere.serving.StatusResponse", status=status)


METHODS = [
    *(
        Method(GATEWAY_SERVICE + name, partial(_gateway, format), "hydrosphere")
        for name, format in _GATEWAY_FORMATS.items()
    ),
    Method(f"{RUNTIME_SERVICE}Predict", _runtime, "hydrosphere"),
    Method(f"{PREDICTION_SERVICE}Status", _status, public=True),
]
