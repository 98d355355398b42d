"""What ONNX Runtime can do on this machine, found by running a tiny model."""

from functools import cache
from typing import Any

import numpy as np
import onnx.parser
import onnx_ir as ir

from tensorwright._base.extras import import_engine
from tensorwright._engines.onnxruntime.session import CPU
from tensorwright._onnx.nodes import attribute

_UNICODE_LOCALES = ("C.UTF-8", "en_US.UTF-8", "en-US")
_OWN_CASE_RULES = ("tr", "az")
"""The languages in which I does not lower to i."""


def probe_model(graph: str) -> bytes:
    """A model, from a graph in ONNX's text form."""
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 13]> probe {graph}')
    serialized: bytes = model.SerializeToString()
    return serialized


def _run(graph: str, **feeds: Any) -> Any:
    ort = import_engine("onnxruntime")
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return ort.InferenceSession(probe_model(graph), options, [CPU]).run(None, feeds)[0]


@cache
def saturates_int8() -> bool:
    """Whether products with int8 weights clip their sums, as they do on x86 without VNNI."""
    graph = "(uint8[4,64] a, int8[64,4] b) => (int32[4,4] y) { y = MatMulInteger(a, b) }"
    sums = _run(graph, a=np.full((4, 64), 255, np.uint8), b=np.full((64, 4), 127, np.int8))
    return bool((sums != 64 * 255 * 127).any())


def locale_for(node: ir.Node) -> str | None:
    """A locale of this machine's that changes case as the StringNormalizer's own does."""
    asked = attribute(node, "locale", "")
    return next(
        filter(_has_locale, [asked] if asked[:2] in _OWN_CASE_RULES else _UNICODE_LOCALES), None
    )


@cache
def _has_locale(name: str) -> bool:
    graph = f"""(string[1] x) => (string[1] y) {{
        y = StringNormalizer<case_change_action="LOWER", locale="{name}">(x) }}"""
    try:
        return bool(_run(graph, x=np.array(["É"], object))[0] == "é")
    except Exception:  # ONNX Runtime's errors have no common base.
        return False
