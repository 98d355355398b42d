"""Our client calls a real MLServer."""

import asyncio

import numpy as np
import pytest

import tensorwright as tw
from tensorwright.serving._protocols.kserve.codec import DATATYPES
from tests.support.models import DIGITS
from tests.support.serving import edge_values, mlserver

pytestmark = pytest.mark.parametrize("transport", ["http", "grpc"])


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    digits = {
        "name": "digits",
        "implementation": "runtimes.Onnx",
        "parameters": {"uri": str(DIGITS), "extra": {"threads": 1}},
        "inputs": [{"name": "pixels", "datatype": "FP32", "shape": [-1, 64]}],
    }
    echo = {"name": "echo", "implementation": "runtimes.Echo"}
    with mlserver(tmp_path_factory.mktemp("mlserver"), [digits, echo]) as server:
        yield server


def test_a_model(server, transport):
    async def awaited():
        return await client.task((pixels,))

    pixels = np.random.default_rng(0).random((2, 64)).tolist()
    with server.client("digits", transport=transport) as client, tw.Session(DIGITS) as session:
        assert client.signature.inputs["pixels"] == tw.Field("pixels", tw.Float32, [None, 64])
        expected = session.run((pixels,))["probabilities"].numpy()
        for results in (client.run({"pixels": pixels}), asyncio.run(awaited())):
            np.testing.assert_allclose(results["probabilities"].numpy(), expected, atol=1e-6)


@pytest.mark.parametrize("dtype", [dtype for dtype in DATATYPES if dtype is not tw.BFloat16])
def test_every_type_that_it_has(server, transport, dtype):
    sent = edge_values(dtype)
    if dtype is tw.String and transport == "http":
        sent = tw.tensor(["a\0b\0", "größe"])  # Its JSON has no way to carry other bytes.
    with server.client("echo", transport=transport) as client, np.errstate(invalid="ignore"):
        assert client.run({"x": sent}) == {"x": sent}


def test_its_errors(server, transport):
    client = server.client("absent", transport=transport)
    with client, pytest.raises(tw.InputError, match=r"absent .*not found"):
        client.run({"x": [1]})
