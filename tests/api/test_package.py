import os
import subprocess
import sys

import pytest

from tensorwright._base.extras import require
from tests.support.models import DIGITS

SWITCHES = ("ORT_DISABLE_TELEMETRY", "OPENVINO_TELEMETRY_OPTOUT")


def python(code, **variables):
    environment = {key: value for key, value in os.environ.items() if key not in SWITCHES}
    finished = subprocess.run(
        [sys.executable, "-c", code], env=environment | variables, capture_output=True, text=True
    )
    assert finished.returncode == 0, finished.stderr
    return finished.stdout


def test_importing_loads_nothing_heavy():
    loaded = python("import sys, tensorwright as tw; tw.tensor([1.5]); print(*sys.modules)")
    heavy = "asyncio google grpc llvmlite ml_dtypes onnx onnx_ir onnxruntime openvino pyarrow rich"
    assert {name.partition(".")[0] for name in loaded.split()}.isdisjoint(heavy.split())


def test_telemetry_is_off_before_an_engine_loads_and_openvino_is_optional():
    printed = python(
        f"""
import os, sys
import tensorwright as tw

def watch(event, arguments):
    if event == "import" and arguments[0].startswith("onnxruntime."):
        assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"
        seen.append(arguments[0])

seen = []
sys.addaudithook(watch)
sys.modules["openvino"] = None
session = tw.Session({str(DIGITS)!r})
session.tune([session.signature.example()], budget=0.2, verbose=False)
assert seen and os.environ["OPENVINO_TELEMETRY_OPTOUT"] == "the user's"
try:
    tw.Session({str(DIGITS)!r}, "openvino")
except tw.ModelError as error:
    print(error)
""",
        OPENVINO_TELEMETRY_OPTOUT="the user's",
    )
    assert "pip install openvino" in printed


def test_a_missing_extra_gives_a_command_that_finds_this_copy():
    with pytest.raises(ImportError, match=r'pip install "tensorwright\[view\] @ file://'):
        require("a_module_that_is_not_installed", "view")
