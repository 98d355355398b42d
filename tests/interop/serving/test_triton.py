"""tritonclient, over HTTP and gRPC, calls our server."""

import queue

import numpy as np
import pytest
import tritonclient.grpc
import tritonclient.http
from tritonclient.utils import InferenceServerException

import tensorwright as tw
from tensorwright.serving._protocols.kserve.codec import DATATYPES
from tests.support.models import DIGITS
from tests.support.serving import edge_values, mirror, serve_command, serving

PIXELS = np.random.default_rng(0).random((2, 64), np.float32)


@pytest.fixture(scope="module")
def server():
    with serving(mirror(list(DATATYPES))) as server:
        yield server


@pytest.fixture(scope="module")
def command():
    with serve_command(DIGITS) as server:
        yield server


@pytest.fixture(params=["http", "grpc"])
def triton(request):
    return getattr(tritonclient, request.param)


def connect(triton, server):
    url = server.http if triton is tritonclient.http else server.grpc
    return triton.InferenceServerClient(url.partition("//")[2])


def given(triton, name, datatype, array, **options):
    tensor = triton.InferInput(name, list(array.shape), datatype)
    tensor.set_data_from_numpy(array, **options)
    return [tensor]


@pytest.mark.parametrize("dtype", DATATYPES)
def test_every_type(server, triton, dtype):
    sent = edge_values(dtype)
    array = sent.data.reshape(tuple(sent.shape))
    with connect(triton, server) as client:
        result = client.infer("m", given(triton, dtype.name, DATATYPES[dtype], array))
    received = result.as_numpy(dtype.name)
    assert (received.dtype, received.shape) == (array.dtype, array.shape)
    if dtype is tw.String:
        assert received.tolist() == array.tolist()
    else:
        assert received.tobytes() == array.tobytes()


@pytest.mark.parametrize("dtype", [dtype for dtype in DATATYPES if dtype is not tw.BFloat16])
def test_every_type_as_json(server, dtype):
    http = tritonclient.http
    array = (
        np.array(["a\0b", "größe"], object) if dtype is tw.String else edge_values(dtype).numpy()
    )
    inputs = given(http, dtype.name, DATATYPES[dtype], array, binary_data=False)
    with connect(http, server) as client:
        outputs = [http.InferRequestedOutput(dtype.name, binary_data=False)]
        received = client.infer("m", inputs, outputs=outputs).as_numpy(dtype.name)
    np.testing.assert_array_equal(received, array, strict=True)


def test_the_command(command, triton):
    as_json = {"as_json": True} if triton is tritonclient.grpc else {}
    compression = "compression_algorithm" if as_json else "request_compression_algorithm"
    with connect(triton, command) as client, tw.Session(DIGITS) as session:
        assert client.is_server_live() and client.is_server_ready()
        assert client.is_model_ready("digits", "1") and not client.is_model_ready("other")
        assert client.get_server_metadata(**as_json)["name"] == "tensorwright"
        (pixels,) = client.get_model_metadata("digits", **as_json)["inputs"]
        assert (pixels["datatype"], list(map(int, pixels["shape"]))) == ("FP32", [-1, 64])
        config = client.get_model_config("digits", **as_json)
        assert config.get("config", config)["output"][0]["data_type"] == "TYPE_FP32"
        assert "READY" in str(client.get_model_repository_index())
        inputs = given(triton, "pixels", "FP32", PIXELS)
        for algorithm in (None, "gzip", "deflate"):
            options = {compression: algorithm, "request_id": "r", "timeout": 10**7}
            result = client.infer("digits", inputs, **options)
            assert result.get_response(**as_json)["id"] == "r"
            expected = session.run((PIXELS,))["probabilities"].numpy()
            np.testing.assert_array_equal(result.as_numpy("probabilities"), expected)
        with pytest.raises(InferenceServerException, match="Expected shape"):
            client.infer("digits", given(triton, "pixels", "FP32", PIXELS.T))
        with pytest.raises(InferenceServerException, match="classification"):
            outputs = [triton.InferRequestedOutput("probabilities", class_count=2)]
            client.infer("digits", inputs, outputs=outputs)


def test_a_stream_survives_a_bad_request_and_does_not_delay_the_exit():
    grpc, replies = tritonclient.grpc, queue.Queue()
    with serve_command(DIGITS, "--drain-timeout", 600) as server, connect(grpc, server) as client:
        client.start_stream(lambda result, error: replies.put(error or result))
        for array in (PIXELS.T, PIXELS):
            client.async_stream_infer("digits", given(grpc, "pixels", "FP32", array))
        assert "Expected shape" in str(replies.get(timeout=60))
        assert replies.get(timeout=60).as_numpy("probabilities").shape == (2, 10)
        server.process.terminate()
        assert server.process.wait(60) == 0
        assert "stopping" in str(replies.get(timeout=60))
