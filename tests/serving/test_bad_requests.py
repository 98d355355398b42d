"""A bad request gets its protocol's error, naming the cause, and the next good one succeeds."""

import contextlib
import gzip
import json
import socket
import struct
from urllib.parse import urlsplit

import pytest

import tensorwright as tw
from tensorwright._wire import FORMATS
from tensorwright.serving import Function
from tensorwright.serving._protocols.hydrosphere.codec import GATEWAY_SERVICE
from tensorwright.serving._protocols.kserve.codec import HEADER_LENGTH, INFERENCE_SERVICE
from tensorwright.serving._protocols.kserve.codec import MESSAGES as KSERVE_MESSAGES
from tensorwright.serving._protocols.tensorflow.codec import MESSAGES as TENSORFLOW_MESSAGES
from tensorwright.serving._protocols.tensorflow.codec import PREDICTION_SERVICE
from tests.support.serving import logged, mirror, serving
from tests.support.wire import content, stated_content, vectors

INFER, PREDICT = "/v2/models/m/infer", "/v1/models/m:predict"
ROW = [0.5] * 64
GOOD = {"name": "pixels", "datatype": "FP32", "shape": [1, 64], "data": ROW}


def infer(**changes):
    return {"inputs": [GOOD | changes]}


def binary(length, size, **changes):
    head = json.dumps(infer(data=None, parameters={"binary_data_size": size}, **changes)).encode()
    return head + bytes(length), {HEADER_LENGTH: str(len(head))}


HTTP_CASES = {
    "no model": ("/v2/models/n/infer", infer(), 404, "no model called 'n'"),
    "path as name": ("/v2/models/..%2Fm/infer", infer(), 404, "no model called '../m'"),
    "no version": ("/v2/models/m/versions/2/infer", infer(), 404, "no version '2'"),
    "no path": ("/v3", None, 404, "Nothing is at '/v3'"),
    "method": (INFER, None, 405, "Expected POST"),
    "method after a colon": (PREDICT, None, 405, "Expected POST"),
    "empty": (INFER, b"", 400, "Not valid JSON"),
    "not UTF-8": (INFER, b'{"id": "\xff"}', 400, "Not valid JSON"),
    "array": (INFER, b"[]", 400, "Expected a JSON object"),
    "nesting": (INFER, b'{"inputs":' + b"[" * 10**5 + b"]" * 10**5 + b"}", 400, "nested too deep"),
    "key twice": (INFER, b'{"inputs": [], "inputs": []}', 400, "'inputs' twice"),
    "no inputs": (INFER, {}, 400, "no 'inputs'. Expected {"),
    "inputs by name": (INFER, {"inputs": {"pixels": ROW}}, 400, "'inputs' to be an array"),
    "entry": (INFER, {"inputs": [3]}, 400, "Expected an object"),
    "missing": (INFER, {"inputs": []}, 400, "Missing input: pixels"),
    "twice": (INFER, {"inputs": [GOOD, GOOD]}, 400, "two tensors called 'pixels'"),
    "misspelt": (INFER, infer(name="pixel"), 400, "Did you mean 'pixels'"),
    "surrogate": (INFER, infer(name="\ud800"), 400, "no input called"),
    "long name": (INFER, infer(name="p" * 10**5), 400, "over 1,024 characters"),
    "datatype": (INFER, infer(datatype="FLOAT"), 400, "no datatype 'FLOAT'"),
    "narrowing": (INFER, infer(datatype="FP64"), 400, "Expected float32"),
    "count": (INFER, infer(shape=[2, 64]), 400, "needs 128 values; there are 64"),
    "shape": (INFER, infer(shape=[2, 32]), 400, "Expected shape"),
    "negative": (INFER, infer(shape=[-1, 64]), 400, "0 or more; got -1"),
    "Boolean size": (INFER, infer(shape=[True, 64]), 400, "got True"),
    "huge": (INFER, infer(shape=[2**40, 2**40]), 400, "max_bytes"),
    "huge and empty": (INFER, infer(shape=[2**62, 0], data=[]), 400, "max_bytes"),
    "rank": (INFER, infer(shape=[1] * 33), 400, "33 dimensions"),
    "nested otherwise": (INFER, infer(data=[ROW[:32]] * 2), 400, "nested as [2, 32]"),
    "text": (INFER, infer(data=["1"] * 64), 400, "Expected float32"),
    "overflow": (INFER, infer(data=[1e39] * 64), 400, "out of range"),
    "output": (INFER, infer() | {"outputs": [{"name": "y"}]}, 400, "no output called 'y'"),
    "timeout": (INFER, infer() | {"parameters": {"timeout": "1"}}, 400, "microseconds"),
    "sequence": (INFER, infer() | {"parameters": {"sequence_id": 1}}, 501, "sequences"),
    "shared": (INFER, infer(parameters={"shared_memory_region": "r"}), 501, "shared memory"),
    "short binary": (INFER, binary(255, 256), 400, "255 bytes remain"),
    "long binary": (INFER, binary(257, 256), 400, "1 bytes that belong to no tensor"),
    "binary size": (INFER, binary(252, 252), 400, "needs 256 bytes"),
    "binary strings": (INFER, binary(9, 9, datatype="BYTES"), 400, "not 64 strings"),
    "header length": (INFER, (b"{}", {HEADER_LENGTH: "3"}), 400, HEADER_LENGTH),
    "too large": (INFER, bytes(2**20 + 1), 413, "1,048,576 bytes"),
    "inflates": (INFER, (gzip.compress(bytes(2**21)), {"content-encoding": "gzip"}), 413, "limit"),
    "not gzip": (INFER, (b"{}", {"content-encoding": "gzip"}), 400, "not valid gzip"),
    "encoding": (INFER, (b"{}", {"content-encoding": "br"}), 400, "got 'br'"),
    "load": ("/v2/repository/models/m/load", {}, 501, "version's folder"),
    "neither": (PREDICT, {}, 400, "either 'instances'"),
    "both": (PREDICT, {"instances": [ROW], "inputs": [ROW]}, 400, "not both"),
    "no rows": (PREDICT, {"instances": []}, 400, "no instances"),
    "ragged": (PREDICT, {"instances": [ROW, ROW[1:]]}, 400, "different lengths"),
    "other keys": (PREDICT, {"instances": [{"pixels": ROW}, {}]}, 400, "Instance 1"),
    "column": (PREDICT, {"inputs": {"pixel": [ROW]}}, 400, "Did you mean 'pixels'"),
    "signature": (PREDICT, {"inputs": [ROW], "signature_name": "s"}, 400, "no signature called"),
    "classify": ("/v1/models/m:classify", {}, 501, "tf.Example"),
    "regress": ("/v1/models/m/versions/1:regress", {}, 501, "tf.Example"),
    "label": ("/v1/models/m/labels/stable:predict", {}, 501, "version labels"),
}


@pytest.mark.parametrize("case", HTTP_CASES)
def test_http(digits, case):
    path, body, status, cause = HTTP_CASES[case]
    answer = digits.request(path, *(body if isinstance(body, tuple) else [body]))
    assert (answer[0], cause in answer[1]["error"]) == (status, True), answer
    assert digits.request(INFER, infer())[0] == 200


def test_a_chunked_body_is_limited_too(digits):
    assert digits.request(INFER, iter([bytes(2**19)] * 3))[0] == 413
    assert digits.request(INFER, iter([b" " * 2**17, json.dumps(infer()).encode()]))[0] == 200


@pytest.mark.parametrize("chunked", [False, True])
def test_an_upgrade_is_declined_and_the_body_kept(digits, chunked):
    offer = {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c", "HTTP2-Settings": ""}
    body = json.dumps(infer()).encode()
    with contextlib.closing(digits.connection()) as connection:
        for _ in range(2):
            connection.request("POST", INFER, iter([body]) if chunked else body, offer)
            assert json.load(connection.getresponse()) == digits.request(INFER, body)[1]
    assert digits.request("127.0.0.1:1", method="CONNECT")[0] == 400


def test_headers_are_limited(digits):
    link = socket.create_connection(("127.0.0.1", urlsplit(digits.http).port), 30)
    with link, pytest.raises(ConnectionError):
        link.sendall(b"GET /v2 HTTP/1.1\r\nx: " + b"y" * 2**26)
    assert digits.request("/v2")[0] == 200


def model_infer(raw=(bytes(256),), **changes):
    tensor = {"name": "pixels", "datatype": "FP32", "shape": [1, 64]} | changes
    request = KSERVE_MESSAGES.write(
        "ModelInferRequest", model_name="m", inputs=[tensor], raw_input_contents=raw
    )
    return f"{INFERENCE_SERVICE}ModelInfer", request


def predict(tensor=None, outputs=(), **spec):
    entry = {"name": "pixels", "tensor": tensor or tw.tensor([ROW]).to_bytes()}
    return f"{PREDICTION_SERVICE}Predict", TENSORFLOW_MESSAGES.write(
        "PredictRequest",
        model_spec={"name": "m"} | spec,
        inputs=[entry],
        output_filter=outputs,
    )


def filled(rows):
    """A few bytes that stand for `rows` rows."""
    shape = {"dim": [{"size": rows}, {"size": 64}]}
    proto = FORMATS["tensorflow"].message_class(dtype=1, tensor_shape=shape, float_val=[1])
    return proto.SerializeToString()


INVALID = "INVALID_ARGUMENT"
GRPC_CASES = {
    "garbage": (model_infer()[0], b"\x0a\x7fm", INVALID, "cut short"),
    "flood": (model_infer()[0], b"\x2a\x00" * 10**5, INVALID, "over 16,384 fields"),
    "too large": (*model_infer([bytes(2**20)]), "RESOURCE_EXHAUSTED", "larger than max"),
    "raw size": (*model_infer([bytes(4)]), INVALID, "needs 256 bytes"),
    "raw count": (*model_infer([b"", b""]), INVALID, "2 raw contents"),
    "both": (*model_infer(contents={"fp32_contents": ROW}), INVALID, "both typed and raw"),
    "field": (*model_infer([], contents={"fp64_contents": ROW}), INVALID, "in fp32_contents"),
    "no field": (
        *model_infer([], datatype="FP16", contents={"fp32_contents": ROW}),
        INVALID,
        "raw",
    ),
    "range": (*model_infer([], datatype="INT8", contents={"int_contents": [200]}), INVALID, "200"),
    "string": (
        *model_infer([struct.pack("<I", 9)], datatype="BYTES", shape=[1]),
        INVALID,
        "strings",
    ),
    "method": (f"{INFERENCE_SERVICE}TraceSetting", b"", "UNIMPLEMENTED", "TraceSetting"),
    "model": (*predict(name="é" * 10**4), "NOT_FOUND", "no model called"),
    "version": (*predict(version={"value": 0}), "NOT_FOUND", "no version '0'"),
    "label": (*predict(version_label="stable"), "UNIMPLEMENTED", "version labels"),
    "signature": (*predict(signature_name="s"), INVALID, "'serving_default', 'scores'"),
    "filter": (*predict(outputs=["y"]), INVALID, "no output called 'y'"),
    "long filter": (*predict(outputs=["y" * 10**5]), INVALID, "over 1,024 characters"),
    "fill": (*predict(filled(2**20)), INVALID, "max_fill_bytes"),
    "classify": (f"{PREDICTION_SERVICE}Classify", b"", "UNIMPLEMENTED", "tf.Example"),
    "metadata": (f"{PREDICTION_SERVICE}GetModelMetadata", b"", INVALID, "'signature_def'"),
}


@pytest.mark.parametrize("case", GRPC_CASES)
def test_grpc(digits, case):
    method, request, code, cause = GRPC_CASES[case]
    answer = digits.call(method, request)
    assert (answer[0], cause in answer[1]) == (code, True), answer
    assert digits.call(*predict(filled(2), signature_name="scores"))[0] == "OK"


def leaves_shape_open(vector):
    """TensorFlow refuses these, but Hydrosphere 2's clients send them to the same method."""
    proto = FORMATS["tensorflow"].message_class.FromString(bytes.fromhex(vector["proto_hex"]))
    return not proto.HasField("tensor_shape") or -1 in [d.size for d in proto.tensor_shape.dim]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("format", "method"),
    [
        ("tensorflow", f"{PREDICTION_SERVICE}Predict"),
        ("hydrosphere2", f"{GATEWAY_SERVICE}ShadowlessPredictServable"),
        ("hydrosphere2", f"{GATEWAY_SERVICE}ReplayModel"),
        ("hydrosphere3", f"{GATEWAY_SERVICE}PredictServable"),
        ("hydrosphere3", f"{GATEWAY_SERVICE}PredictApplication"),
    ],
)
def test_every_vector(format, method):
    import grpc

    function = mirror(list(FORMATS[format].type_codes()))
    # Both kinds of request keep their tensors in field 2, and one model needs no name.
    request, reply = (
        TENSORFLOW_MESSAGES.message_class(f"Predict{x}") for x in ("Request", "Response")
    )
    with serving(function) as server, server.channel() as channel:
        call = channel.unary_unary(method, request.SerializeToString, reply.FromString)
        for vector in vectors(format):
            name = vector["dtype"] if vector["dtype"] in function.signature.inputs else "float32"
            entry = {"name": name, "tensor": bytes.fromhex(vector["proto_hex"])}
            try:
                outputs = call(request(inputs=[entry]), timeout=60).outputs
            except grpc.RpcError as error:
                assert "error" in vector or vector.get("may_reject"), (vector["id"], error)
                assert error.code().name == INVALID, vector["id"]
                assert error.details().startswith(f"Tensor {name!r}: "), vector["id"]
                continue
            if "error" in vector:
                assert format == "tensorflow" and leaves_shape_open(vector), vector["id"]
                continue
            (data,) = (output.tensor for output in outputs if output.name == name)
            assert content(tw.Tensor.from_bytes(data, format)) == stated_content(vector)


@pytest.mark.parametrize(
    ("function", "status", "cause"),
    [
        (lambda inputs: 1 / 0, 500, "ZeroDivisionError"),
        (lambda inputs: exit(3), 500, "SystemExit"),
        (lambda inputs: {"y": "text"}, 500, "does not fit its signature"),
        (lambda inputs: None, 500, "does not fit its signature"),
        (lambda inputs: tw.tensor(300, tw.Int8), 400, "out of range"),
    ],
)
def test_a_failing_function_fails_only_its_call(function, status, cause, caplog):
    signature = tw.Signature([], [tw.Field("y", tw.Int64)])
    with serving(Function(function, signature)) as server:
        for _ in range(2):
            answer = server.request(INFER, {"inputs": []})
            told = logged(caplog, answer[1]["error"]) if status == 500 else answer[1]
            assert (answer[0], cause in told["error"]) == (status, True), answer
