"""TensorFlow Serving over gRPC. Hydrosphere 2's clients call the same Predict."""

import contextlib

from google.protobuf.json_format import ParseDict

from tensorwright._base.errors import DecodeError, InputError
from tensorwright._wire import FORMATS, Decoder, Record
from tensorwright._wire.schema import Message, parse
from tensorwright.dtypes import Map
from tensorwright.serving._codecs.documents import Document
from tensorwright.serving._codecs.messages import check_swelling
from tensorwright.serving._codecs.tensors import check_name, read_tensors, write_tensors
from tensorwright.serving._core import Prediction, RequestContext, Tensors
from tensorwright.serving._protocols.endpoints import Method, unimplemented
from tensorwright.serving._protocols.tensorflow import service
from tensorwright.serving._protocols.tensorflow.codec import (
    DEFAULT_SIGNATURE,
    MESSAGES,
    PREDICTION_SERVICE,
)
from tensorwright.serving._status import not_offered

_TENSORFLOW, _HYDROSPHERE = FORMATS["tensorflow"], FORMATS["hydrosphere2"]
_MODEL_SERVICE = "/tensorflow.serving.ModelService/"


def predict(context: RequestContext, data: bytes) -> Prediction[bytes]:
    """Run a model. Replies are typed, since many clients read no other field."""
    request = MESSAGES.read("PredictRequest", data)
    signature_name = request.model_spec.signature_name
    model = context.admit(*_name_and_version(request.model_spec))
    service.check_signature_name(context, model, signature_name)
    for name in (wanted := request.output_filter[:]):
        check_name(name, ())
    limits = context.limits
    tensorflow, hydrosphere = Decoder(_TENSORFLOW, limits), Decoder(_HYDROSPHERE, limits)

    def decode(name: str, tensor: bytes) -> Record:
        check_swelling(_HYDROSPHERE.message_class, tensor, context.core.parse_limits)
        # Type 27 is a map to Hydrosphere and a float8 to TensorFlow. The signature knows which.
        if name in model.inputs and model.inputs[name].dtype is Map:
            return hydrosphere.from_bytes(tensor)
        try:
            return tensorflow.from_bytes(tensor)
        except DecodeError:
            if _leaves_shape_open(tensor):
                with contextlib.suppress(DecodeError):
                    return hydrosphere.from_bytes(tensor)
            raise

    def reply(outputs: Tensors) -> bytes:
        entries = []
        for name, record in outputs.items():
            format = _HYDROSPHERE if record[0] is Map else _TENSORFLOW
            entries += write_tensors({name: record}, format, "typed")
        spec = {
            "name": model.name,
            "version": {"value": int(model.version)},
            "signature_name": signature_name or DEFAULT_SIGNATURE,
        }
        return MESSAGES.write("PredictResponse", outputs=entries, model_spec=spec)

    return Prediction(model, read_tensors(request.inputs, decode), wanted, reply)


def _leaves_shape_open(tensor: bytes) -> bool:
    """Whether there is a size of -1 or no shape at all, which only Hydrosphere's clients send."""
    parsed = parse(_TENSORFLOW.message_class, tensor)
    sizes = (dim.size for dim in parsed.tensor_shape.dim)
    return not parsed.HasField("tensor_shape") or -1 in sizes


def _name_and_version(spec: Message) -> tuple[str, str]:
    if spec.version_label:
        raise not_offered(*service.NO_LABELS)
    return spec.name, str(spec.version.value) if spec.HasField("version") else ""


def _metadata(context: RequestContext, data: bytes) -> bytes:
    request = MESSAGES.read("GetModelMetadataRequest", data)
    model = context.core.models.find(*_name_and_version(request.model_spec))
    if set(request.metadata_field) != {"signature_def"}:
        raise InputError("Expected metadata_field to be 'signature_def', the only one there is.")
    packed = {"type_url": service.SIGNATURES_TYPE, "value": service.signatures(context, model)}
    spec = {"name": model.name, "version": {"value": model.version}}
    document = {"model_spec": spec, "metadata": {"signature_def": packed}}
    return _serialized("GetModelMetadataResponse", document)


def _status(context: RequestContext, data: bytes) -> bytes:
    request = MESSAGES.read("GetModelStatusRequest", data)
    document = service.model_status(context, *_name_and_version(request.model_spec))
    return _serialized("GetModelStatusResponse", document)


def _serialized(name: str, document: Document) -> bytes:
    data: bytes = ParseDict(document, MESSAGES.message_class(name)()).SerializeToString()
    return data


METHODS = [
    Method(f"{PREDICTION_SERVICE}Predict", predict, "tensorflow_grpc"),
    Method(f"{PREDICTION_SERVICE}GetModelMetadata", _metadata),
    *(
        Method(PREDICTION_SERVICE + name, unimplemented(*service.NO_EXAMPLES))
        for name in ("Classify", "Regress", "MultiInference")
    ),
    Method(f"{_MODEL_SERVICE}GetModelStatus", _status),
    Method(
        f"{_MODEL_SERVICE}HandleReloadConfigRequest",
        unimplemented("model configurations", "Add or remove a version's folder instead."),
    ),
]
