"""What each protocol says besides tensors."""

import math

import numpy as np
import pytest

import tensorwright as tw
from tensorwright._wire import FORMATS
from tensorwright.serving import Function
from tensorwright.serving._protocols.hydrosphere.codec import GATEWAY_SERVICE
from tensorwright.serving._protocols.hydrosphere.codec import MESSAGES as HYDROSPHERE_MESSAGES
from tensorwright.serving._protocols.tensorflow.codec import MESSAGES as TENSORFLOW_MESSAGES
from tensorwright.serving._protocols.tensorflow.codec import PREDICTION_SERVICE
from tests.support.models import DIGITS
from tests.support.pipelines import iris_classifier
from tests.support.serving import WAYS, mirror, serving

PREDICT = "/v1/models/m:predict"


@pytest.mark.parametrize(("protocol", "transport"), WAYS)
def test_a_served_model_answers_as_a_session_does(digits, protocol, transport):
    pixels = np.random.default_rng(0).random((3, 64), np.float32)
    with digits.client("m", protocol, transport) as client, tw.Session(DIGITS) as session:
        assert client.run((pixels.tolist(),)) == session.run((pixels,))
        assert str(client.signature.inputs["pixels"]) == str(
            tw.Field("pixels", tw.Float32, [None, 64])
        )


@pytest.mark.slow
def test_a_classifier_with_labels_is_served():
    fitted, proto, rows = iris_classifier()
    with serving(tw.load(proto)) as server:
        _, reply = server.request(PREDICT, {"instances": rows[::50].tolist()})
    assert [row["output_label"] for row in reply["predictions"]] == list(fitted.predict(rows[::50]))


def test_tensorflow_rows_and_columns():
    fields = [tw.Field("tag_bytes", tw.String, ["n"]), tw.Field("x", tw.Float64, ["n", 2])]
    rows = [{"tag_bytes": {"b64": "AP8="}, "x": [1, math.inf]}, {"tag_bytes": "a", "x": [3, 4]}]
    with serving(Function(lambda inputs: inputs, tw.Signature(fields, fields))) as server:
        by_row = server.request(PREDICT, {"instances": rows, "signature_name": "serving_default"})
        by_column = server.request(PREDICT, {"inputs": {"tag_bytes": ["a"], "x": [[3, 4]]}})
    rows[1]["tag_bytes"] = {"b64": "YQ=="}
    assert by_row == (200, {"predictions": rows})
    assert by_column == (200, {"outputs": {"tag_bytes": [{"b64": "YQ=="}], "x": [[3, 4]]}})


def test_a_lone_tensorflow_input_needs_no_name():
    field = [tw.Field("s", tw.String)]
    with serving(Function(lambda inputs: inputs, tw.Signature(field, field))) as server:
        for instances in (["a"], [{"b64": "YQ=="}], [{"s": "a"}], [{"s": {"b64": "YQ=="}}]):
            assert server.request(PREDICT, {"instances": instances})[1] == {"predictions": ["a"]}
        assert server.request(PREDICT, {"inputs": {"b64": "YQ=="}})[1] == {"outputs": "a"}


def test_tensorflow_status_and_metadata(digits):
    available = {"state": "AVAILABLE", "status": {"error_code": "OK", "error_message": ""}}
    status = digits.request("/v1/models/m/versions/1")[1]
    assert status == {"model_version_status": [{"version": "1"} | available]}
    signatures = digits.request("/v1/models/m/metadata")[1]["metadata"]["signature_def"]
    assert list(signatures["signature_def"]) == ["serving_default", "scores"]


def test_scalars_get_a_reply_that_both_hydrosphere_versions_read():
    signature = tw.Signature([tw.Field("n", tw.Int64, [])], [tw.Field("y", tw.Map)])
    nested = tw.tensor([{"grid": np.ones((2, 3), np.int8)}] * 2, tw.Map)
    entry = {"name": "n", "tensor": tw.tensor(1).to_bytes("hydrosphere3")}
    request = HYDROSPHERE_MESSAGES.write("GatewayPredictRequest", name="m", inputs=[entry])
    with serving(Function(lambda inputs: {"y": nested}, signature)) as server:
        _, data = server.call(f"{GATEWAY_SERVICE}ShadowlessPredictServable", request)
    (output,) = TENSORFLOW_MESSAGES.message_class("PredictResponse").FromString(data).outputs
    for format in ("hydrosphere2", "hydrosphere3"):
        assert tw.Tensor.from_bytes(output.tensor, format) == nested


def test_type_27_is_what_the_signature_says():
    sent = {
        "map": (tw.tensor([{"a": 1}], tw.Map), "hydrosphere2"),
        "float8_e4m3b11fnuz": (tw.tensor([0.5], tw.Float8E4M3B11FNUZ), "tensorflow"),
    }
    entries = [{"name": name, "tensor": t.to_bytes(format)} for name, (t, format) in sent.items()]
    with serving(mirror([tw.Map, tw.Float8E4M3B11FNUZ])) as server:
        request = TENSORFLOW_MESSAGES.write("PredictRequest", inputs=entries)
        _, data = server.call(f"{PREDICTION_SERVICE}Predict", request)
    outputs = TENSORFLOW_MESSAGES.message_class("PredictResponse").FromString(data).outputs
    assert [output.name for output in outputs] == list(sent)
    for output in outputs:
        tensor, format = sent[output.name]
        proto = FORMATS[format].message_class.FromString(output.tensor)
        assert (proto.dtype, proto.tensor_content) == (27, b"")
        assert tw.Tensor.from_proto(proto) == tensor


def test_health(digits):
    for path in ("/v2/health/live", "/v2/health/ready", "/v2/models/m/versions/1/ready"):
        assert digits.request(path)[0] == 200
    for method in ("/grpc.health.v1.Health/Check", f"{PREDICTION_SERVICE}Status"):
        assert digits.call(method, b"") == ("OK", b"\x08\x01")


def test_the_described_examples_work(digits):
    paths = digits.request("/openapi.json")[1]["paths"]
    assert {"/metrics", "/v2/models/{model}/versions/{version}/ready"} <= set(paths)
    for path in ("/v2/models/{model}/infer", "/v1/models/{model}:predict"):
        examples = paths[path]["post"]["requestBody"]["content"]["application/json"]["examples"]
        assert digits.request(path.format(model="m"), examples["m"]["value"])[0] == 200


def test_metrics_count_outcomes_and_hold_no_text_from_requests(digits):
    def count(**labels):
        return digits.metric("request_seconds_count", protocol="tensorflow_http", **labels)

    before = count(code="OK", model="m", version="1"), count(code="NOT_FOUND", model="")
    digits.request(PREDICT, {"instances": [[0] * 64]})
    digits.request("/v1/models/unheard%22%0Aof:predict", {})
    after = count(code="OK", model="m", version="1"), count(code="NOT_FOUND", model="")
    assert np.subtract(after, before).tolist() == [1, 1]
    assert b"unheard" not in digits.request("/metrics")[1]
