"""tensorflow-serving-api's stubs call our server."""

import grpc
import pytest
import tensorflow as tf
from google.protobuf import json_format
from tensorflow_serving.apis import (
    classification_pb2,
    get_model_metadata_pb2,
    get_model_status_pb2,
    model_service_pb2_grpc,
    predict_pb2,
    prediction_service_pb2_grpc,
)

import tensorwright as tw
from tensorwright._wire import FORMATS
from tests.support.models import DIGITS
from tests.support.serving import edge_values, mirror, serve_command, serving

# What make_tensor_proto and make_ndarray can both handle.
TYPES = [
    t for t in FORMATS["tensorflow"].type_codes() if t.proto_type <= tw.Float8E4M3FN.proto_type
]


@pytest.fixture(scope="module")
def predict():
    with serving(mirror(TYPES)) as server, server.channel() as channel:
        yield prediction_service_pb2_grpc.PredictionServiceStub(channel).Predict


@pytest.fixture(scope="module")
def command():
    with serve_command(DIGITS, "--signature-name", "scores") as server:
        yield server


@pytest.mark.parametrize("dtype", TYPES)
def test_every_type(predict, dtype):
    sent = edge_values(dtype)
    array, kind = sent.data.reshape(tuple(sent.shape)), tf.as_dtype(dtype.proto_type)
    proto = tf.make_tensor_proto(array.view(kind.as_numpy_dtype), kind)
    request = predict_pb2.PredictRequest(
        model_spec={"name": "m"}, inputs={dtype.name: proto}, output_filter=[dtype.name]
    )
    ((name, reply),) = predict(request, 60).outputs.items()
    assert (name, reply.dtype, reply.tensor_content) == (dtype.name, proto.dtype, b"")
    received = tf.io.parse_tensor(reply.SerializeToString(), kind).numpy()
    assert received.shape == tf.make_ndarray(reply).shape == array.shape
    if dtype is tw.String:
        assert received.tolist() == array.tolist()
    else:
        assert received.tobytes() == array.tobytes()


@pytest.mark.parametrize("name", ["", "serving_default", "scores"])
def test_predict(command, name):
    spec = {"name": "digits", "signature_name": name, "version": {"value": 1}}
    pixels = tf.make_tensor_proto(0.5, shape=[2, 64])  # One value, which fills the shape.
    with command.channel() as channel, tw.Session(DIGITS) as session:
        stub = prediction_service_pb2_grpc.PredictionServiceStub(channel)
        reply = stub.Predict(predict_pb2.PredictRequest(model_spec=spec, inputs={"pixels": pixels}))
        expected = session.run(([[0.5] * 64] * 2,))["probabilities"]
    assert reply.outputs["probabilities"].float_val == expected.data.tolist()
    assert (reply.model_spec.name, reply.model_spec.version.value) == ("digits", 1)


def test_metadata_and_status_agree_over_grpc_and_rest(command):
    spec = {"name": "digits"}
    with command.channel() as channel:
        stub = prediction_service_pb2_grpc.PredictionServiceStub(channel)
        metadata = stub.GetModelMetadata(
            get_model_metadata_pb2.GetModelMetadataRequest(
                model_spec=spec, metadata_field=["signature_def"]
            )
        )
        status = model_service_pb2_grpc.ModelServiceStub(channel).GetModelStatus(
            get_model_status_pb2.GetModelStatusRequest(model_spec=spec)
        )
        with pytest.raises(grpc.RpcError, match=r"(?s)UNIMPLEMENTED.*Call Predict"):
            stub.Classify(classification_pb2.ClassificationRequest(model_spec=spec))
    signatures = get_model_metadata_pb2.SignatureDefMap()
    assert metadata.metadata["signature_def"].Unpack(signatures)
    pixels = signatures.signature_def["serving_default"].inputs["pixels"]
    assert tf.TensorSpec(pixels.tensor_shape, pixels.dtype) == tf.TensorSpec([None, 64])
    rest = command.request("/v1/models/digits/metadata")[1]["metadata"]["signature_def"]
    assert json_format.ParseDict(rest, type(signatures)()) == signatures
    (version,) = status.model_version_status
    assert (version.version, version.state) == (1, version.AVAILABLE)
    assert json_format.ParseDict(command.request("/v1/models/digits")[1], type(status)()) == status
