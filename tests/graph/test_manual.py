"""The pages that list things list what exists."""

import inspect
import re
from pathlib import Path

import numpy as np
import pytest

import tensorwright as tw
from tests.support.engines import needs_openvino
from tests.support.models import DIGITS

DOCS = Path(__file__).parents[2] / "docs"
MEMBERS = {"Output[T]": 65, "NonQuantizedDataType": 20, "Uint64Tensor": 8, "ONNXNGraphHandlers": 5}


@pytest.mark.parametrize(
    "original", [*list(MEMBERS)[:3], pytest.param("ONNXNGraphHandlers", marks=needs_openvino)]
)
def test_every_scala_member_has_a_counterpart(original):
    section = (DOCS / "scala.md").read_text().split(f"## `{original}`")[1].split("\n## ")[0]
    rows = [line.split(" | ") for line in section.splitlines() if line.startswith("| ")][1:]
    assert len({row[0] for row in rows}) == MEMBERS[original]
    x, y = (tw.placeholder(tw.Int32, [2, 2]) for _ in range(2))
    names = {"tw": tw, "x": x, "y": y, "a": x.to_float32(), "p": x > 0, "q": y > 0, "T": tw.Float32}
    names |= {"t": tw.tensor([1], tw.UInt64), "onnx_bytes": DIGITS.read_bytes()}
    with tw.Session(DIGITS) as session:
        names |= {"session": session, "pixels": np.zeros((1, 64), np.float32)}
        for row in rows:
            counterparts = re.findall(r"`([^`]+)`", row[1])
            assert counterparts, row
            for expression in counterparts:
                eval(expression, names)


def test_an_output_matches_as_its_op_and_index():
    x = tw.placeholder(tw.Int8)
    match x:
        case tw.Output(op, index):
            assert (op, index) == (x.op, 0)


def test_every_function_on_outputs_is_listed():
    listed = set(re.findall(r"`(?:tw\.)?([\w.]+)`", (DOCS / "functions.md").read_text()))
    for module in (tw, tw.linalg, tw.nn, tw.image, tw.onnx):
        for name in module.__all__:
            member = getattr(module, name)
            if inspect.isfunction(member) and "._ops." in member.__module__:
                assert f"{module.__name__}.{name}".removeprefix("tensorwright.") in listed
                assert member.__doc__
