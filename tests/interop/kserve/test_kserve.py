"""Our client calls a real KServe. It cannot be kept to loopback, so it runs in a namespace."""

from pathlib import Path

import numpy as np
import pytest

import tensorwright as tw
from tensorwright.serving._protocols.kserve.codec import DATATYPES
from tensorwright.serving._protocols.kserve.stubs import KServeHttp
from tests.support.ray_cluster import is_isolated
from tests.support.serving import (
    Running,
    await_answer,
    edge_values,
    environment_python,
    free_ports,
    started,
)


@pytest.fixture(scope="module")
def server():
    if not is_isolated():
        pytest.skip("KServe needs a network namespace with nothing but loopback")
    ports = free_ports(2)
    script = Path(__file__).with_name("echo_server.py")
    with started([environment_python("kserve"), "-P", script, *ports]) as process:
        server = Running(f"http://127.0.0.1:{ports[0]}", f"grpc://127.0.0.1:{ports[1]}")
        await_answer(server, "/v2/models/echo/ready", process)
        yield server


@pytest.mark.parametrize("transport", ["http", "grpc"])
@pytest.mark.parametrize("dtype", [dtype for dtype in DATATYPES if dtype is not tw.BFloat16])
def test_every_type_that_it_has(server, transport, dtype):
    sent = edge_values(dtype)
    if dtype is tw.String and transport == "http":
        sent = tw.tensor(["a\0b", "größe"])
    with server.client("echo", transport=transport) as client, np.errstate(invalid="ignore"):
        assert client.run({"x": sent}) == {"x": sent}


def test_behind_a_gateway_that_hides_which_server_it_is(server, monkeypatch):
    monkeypatch.setattr(KServeHttp, "_has_binary_extension", lambda *_: False)
    with server.client("echo") as client:
        sent = tw.tensor([1, np.nan], tw.Float32)
        assert client.run({"x": sent}) == {"x": sent}
        # KServe's HTTP server turns every string into text, so it must say that it cannot.
        with pytest.raises(tw.RunError, match="UTF-8"):
            client.run({"x": tw.tensor([b"\xff\0\xfe"])})
