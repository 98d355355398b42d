"""Uses ONNX Runtime's wheel for GPUs where CUDA's and TensorRT's libraries may be missing.

Usage: `gpu_wheel.py DIGITS_MODEL`
"""

import contextlib
import io
import sys

import numpy as np
import onnxruntime

import tensorwright as tw

assert "CUDAExecutionProvider" in onnxruntime.get_available_providers(), "an extra undid the wheel"
model, pixels = tw.load(sys.argv[1]), np.ones((2, 64), np.float32)
with tw.Session(model) as session:
    expected = session.run((pixels,))["probabilities"].numpy()
np.testing.assert_allclose(expected.sum(axis=1), 1, rtol=1e-5)

with contextlib.redirect_stdout(io.StringIO()) as printed:
    try:
        session = tw.Session(model, "onnxruntime", device="gpu")
    except tw.ModelError as error:
        assert "could not start CUDAExecutionProvider" in str(error), error
    else:
        assert session.backend[0].native.get_providers()[0] == "CUDAExecutionProvider"
        actual = session.run((pixels,))["probabilities"].numpy()
        np.testing.assert_allclose(actual, expected, atol=1e-5)
assert not printed.getvalue(), "standard output belongs to the user's program"
