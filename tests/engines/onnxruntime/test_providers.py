"""Asking ONNX Runtime for a device. A second provider in the CPU's wheel stands in for a GPU."""

import onnxruntime
import pytest

import tensorwright as tw
from tensorwright._engines.onnxruntime import engine
from tests.support.models import NEGATE, parse

IDLE = "AzureExecutionProvider"  # It starts anywhere, and takes no standard operator.


@pytest.fixture
def idle_device(monkeypatch):
    if IDLE not in onnxruntime.get_available_providers():
        pytest.skip("this wheel has no second provider that starts without a device")
    providers = [(IDLE, {}), ("CPUExecutionProvider", {})]
    monkeypatch.setattr(engine, "providers_for", lambda device: providers)


def test_work_that_stays_on_the_cpu_is_warned_of(idle_device, caplog):
    model = parse("(float[n] x) => (float[n] y, int64[1] s) { y = Sin(x) s = Shape(y) }")
    tw.Session(model, "onnxruntime", device="gpu").close()
    [warning] = [message for message in caplog.messages if "Sin" in message]
    assert "on the CPU, and not on 'gpu'" in warning
    assert "Shape" not in warning


def test_the_cpu_wheel_says_how_to_get_the_other():
    if "CUDAExecutionProvider" in onnxruntime.get_available_providers():
        pytest.skip("this is the wheel for GPUs")
    with pytest.raises(tw.ModelError, match=r"Leave onnxruntime installed.*onnxruntime-gpu\[cuda"):
        tw.Session(parse(NEGATE), "onnxruntime", device="gpu")
