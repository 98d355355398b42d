"""Our client calls a real Triton."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import tensorwright as tw
from tensorwright.serving._protocols.kserve.codec import DATATYPES
from tests.support import triton
from tests.support.serving import edge_values

pytestmark = [
    pytest.mark.parametrize("transport", ["http", "grpc"]),
    pytest.mark.skipif(not triton.CAN_RUN, reason="Triton needs Linux x86-64 and libpython"),
]

NAMES = {
    t: name.replace("BYTES", "STRING") for t, name in DATATYPES.items() if t is not tw.BFloat16
}
EVERY_TYPE = " ".join(
    f'input {{name: "{t}" data_type: TYPE_{name} dims: [-1, -1] optional: true}} '
    f'output {{name: "same_{t}" data_type: TYPE_{name} dims: [-1, -1]}}'
    for t, name in NAMES.items()
)
ROWS = """max_batch_size: 1
    input {name: "x" data_type: TYPE_FP32 dims: 1}
    output {name: "y" data_type: TYPE_FP32 dims: 1}"""
MODELS = {
    "echo": (EVERY_TYPE, '{"same_" + name: value for name, value in inputs.items()}'),
    "scale": (f"{ROWS} version_policy {{all {{}}}}", '{"y": inputs["x"] * self.version}'),
    "slow": (
        f"{ROWS} dynamic_batching {{default_queue_policy {{max_queue_size: 1}}}}",
        'time.sleep(0.05) or {"y": inputs["x"]}',
    ),
}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with triton.triton(tmp_path_factory.mktemp("triton"), MODELS) as server:
        yield server


@pytest.mark.parametrize("dtype", NAMES)
def test_every_type_that_it_has(server, transport, dtype):
    sent, name = tw.tensor(edge_values(dtype), shape=[2, -1]), f"same_{dtype}"
    with server.client("echo", transport=transport) as client:
        for outputs in (None, [name]):
            assert client.run({dtype.name: sent}, outputs=outputs)[name] == sent


def test_signatures_and_versions(server, transport):
    for version, expected in ((None, 6), (1, 3)):
        with server.client("scale", transport=transport, version=version) as client:
            assert client.signature.inputs["x"] == tw.Field("x", tw.Float32, [None, 1])
            assert client.run(([[3]],))["y"].item() == expected


@pytest.mark.parametrize(("model", "x"), [("absent", [[1.0]]), ("scale", [1.0])])
def test_mistakes_are_input_errors(server, transport, model, x):
    with server.client(model, transport=transport) as client, pytest.raises(tw.InputError):
        client.run({"x": x})


def test_a_full_queue_is_retried(server, transport):
    def burst(retries):
        with (
            server.client("slow", transport=transport, retries=retries) as client,
            ThreadPoolExecutor(8) as pool,
        ):
            return list(pool.map(lambda x: client.run({"x": [[x]]})["y"].item(), range(8)))

    with pytest.raises(tw.RunError, match="maximum queue size"):
        burst(0)
    assert burst(8) == list(range(8))
