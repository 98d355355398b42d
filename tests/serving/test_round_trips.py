"""Every type of every protocol comes back bit for bit, from our client through our server."""

import json
import math

import numpy as np
import pytest

import tensorwright as tw
from tensorwright._wire import FORMATS
from tensorwright.serving._protocols.kserve import codec as kserve
from tests.support.serving import WAYS, edge_values, mirror, serving
from tests.support.wire import content

INFER = f"{kserve.INFERENCE_SERVICE}ModelInfer"


def types_of(protocol):
    if protocol == "kserve":
        return list(kserve.DATATYPES)
    return list(FORMATS[protocol.removesuffix("-application")].type_codes())


@pytest.fixture(scope="module")
def server():
    with serving(mirror(types_of("kserve"))) as server:
        yield server


@pytest.mark.parametrize(("protocol", "transport"), WAYS)
def test_every_type(protocol, transport):
    function = mirror(types_of(protocol))
    with serving(function) as server, server.client("m", protocol, transport) as client:
        for dtype in types_of(protocol):
            full = edge_values(dtype)
            scalar = tw.tensor(full.data[-1:], dtype, [])
            for sent in (full, scalar, tw.tensor([], dtype, [2, 0])):
                received = client.run({dtype.name: sent})[dtype.name]
                if (protocol, transport) == ("tensorflow", "http"):
                    with np.errstate(invalid="ignore"):
                        assert received == sent, dtype  # JSON has only one NaN.
                else:
                    assert content(received) == content(sent), dtype


def test_kserve_json(server):
    for dtype, datatype in kserve.DATATYPES.items():
        sent = edge_values(dtype)
        entry = {"name": dtype.name, "datatype": datatype, "shape": list(sent.shape)}
        nested = {"inputs": [entry | {"data": json.loads(sent.to_json())}], "id": "7"}
        _, reply = server.request("/v2/models/m/infer", nested | {"outputs": [entry]})
        (output,) = reply["outputs"]
        assert (reply["id"], output["shape"]) == ("7", entry["shape"])
        with np.errstate(invalid="ignore"):
            assert tw.Tensor.from_json(json.dumps(output["data"]), dtype, sent.shape) == sent


@pytest.mark.parametrize(
    ("datatype", "field", "values"),
    [
        ("BOOL", "bool_contents", [True, False]),
        ("INT8", "int_contents", [-128, 127]),
        ("INT32", "int_contents", [-(2**31), 1]),
        ("UINT16", "uint_contents", [65535, 0]),
        ("UINT32", "uint_contents", [2**32 - 1, 3]),
        ("INT64", "int64_contents", [-(2**63), 2**63 - 1]),
        ("INT64", "int64_contents", [1, 2]),
        ("UINT64", "uint64_contents", [2**64 - 1, 2**63 + 1]),
        ("FP32", "fp32_contents", [0.5, -math.inf]),
        ("FP64", "fp64_contents", [0.1, 1e308]),
        ("BYTES", "bytes_contents", [b"a\0", b""]),
    ],
)
def test_a_typed_request_gets_a_typed_reply(server, datatype, field, values):
    name = kserve.TYPES[datatype].name
    tensor = {"name": name, "datatype": datatype, "shape": [2], "contents": {field: values}}
    request = kserve.MESSAGES.message_class("ModelInferRequest")(
        model_name="m", inputs=[tensor], outputs=[{"name": name}]
    )
    reply = kserve.MESSAGES.message_class("ModelInferResponse").FromString(
        server.call(INFER, request)[1]
    )
    assert getattr(reply.outputs[0].contents, field) == values
    assert not reply.raw_output_contents


@pytest.mark.parametrize("transport", ["http", "grpc"])
def test_32_megabytes_work_by_default(server, transport):
    sent = np.random.default_rng(0).random(2**23, np.float32)
    with server.client(transport=transport) as client:
        received = client.run({"float32": sent}, outputs=["float32"])["float32"]
    np.testing.assert_array_equal(received.numpy(), sent)


def test_a_type_that_the_protocol_lacks_is_refused_and_the_others_still_work():
    with serving(mirror([tw.Complex64, tw.Int8])) as server, server.client() as client:
        assert client.signature.outputs["complex64"].dtype is tw.Complex64
        with pytest.raises(tw.InputError, match="complex64, which the Open Inference Protocol"):
            client.run({"int8": [1]})
        assert client.run({"int8": [1]}, outputs=["int8"])["int8"].tolist() == [1]
