"""Hydrosphere's runtime and gateway. Version 2's Predict is TensorFlow Serving's."""

from functools import partial

from tensorwright._base.errors import InputError
from tensorwright._wire import FORMATS, Decoder, Format, Record
from tensorwright._wire.schema import Message
from tensorwright.serving._codecs.messages import check_swelling
from tensorwright.serving._codecs.tensors import read_tensors, write_tensors
from tensorwright.serving._core import Prediction, RequestContext, Tensors
from tensorwright.serving._protocols.endpoints import Method
from tensorwright.serving._protocols.hydrosphere.codec import (
    EITHER_VERSION,
    GATEWAY_SERVICE,
    MESSAGES,
    RUNTIME_SERVICE,
)
from tensorwright.serving._protocols.tensorflow.codec import MESSAGES as TENSORFLOW_MESSAGES
from tensorwright.serving._protocols.tensorflow.codec import PREDICTION_SERVICE

_VERSION_2, _VERSION_3 = FORMATS["hydrosphere2"], FORMATS["hydrosphere3"]
_GATEWAY_FORMATS = {
    "PredictServable": EITHER_VERSION,
    "ShadowlessPredictServable": EITHER_VERSION,
    "ReplayModel": _VERSION_2,
    "PredictApplication": _VERSION_3,
}


def _gateway(format: Format, context: RequestContext, data: bytes) -> Prediction[bytes]:
    request = MESSAGES.read("GatewayPredictRequest", data)
    return _predict(format, context, request.name, request)


def _runtime(context: RequestContext, data: bytes) -> Prediction[bytes]:
    if len(context.core.models.servables()) > 1:
        raise InputError(
            "A runtime's request names no model, and this server has several. "
            "Call the gateway service, or serve one model."
        )
    return _predict(_VERSION_3, context, "", MESSAGES.read("PredictRequest", data))


def _predict(
    format: Format, context: RequestContext, name: str, request: Message
) -> Prediction[bytes]:
    model = context.admit(name)
    decoder = Decoder(format, context.limits)

    def decode(name: str, tensor: bytes) -> Record:
        check_swelling(format.message_class, tensor, context.core.parse_limits)
        return decoder.from_bytes(tensor)

    def reply(outputs: Tensors) -> bytes:
        entries = write_tensors(outputs, format, "typed")
        return TENSORFLOW_MESSAGES.write("PredictResponse", outputs=entries)

    return Prediction(model, read_tensors(request.inputs, decode), (), reply)


def _status(context: RequestContext, data: bytes) -> bytes:
    status = "SERVING" if context.core.ready else "NOT_SERVING"
    return MESSAGES.write("StatusResponse", status=status)


METHODS = [
    *(
        Method(GATEWAY_SERVICE + name, partial(_gateway, format), "hydrosphere")
        for name, format in _GATEWAY_FORMATS.items()
    ),
    Method(f"{RUNTIME_SERVICE}Predict", _runtime, "hydrosphere"),
    Method(f"{PREDICTION_SERVICE}Status", _status, public=True),
]
