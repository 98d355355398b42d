"""The native engines as pytest parameters."""

from importlib.util import find_spec

import pytest

needs_openvino = pytest.mark.skipif(not find_spec("openvino"), reason="OpenVINO has no wheel here")
NATIVE_ENGINES = ["onnxruntime", pytest.param("openvino", marks=needs_openvino)]
