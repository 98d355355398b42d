"""Our own exports import back to the primitives that they came from."""

import numpy as np
import pytest

import tensorwright as tw
from tensorwright._graph.interpreter import interpret
from tensorwright._graph.op import needed_ops
from tests.support.importing import interpreted

FUNCTIONS = {
    "argmax": lambda x: tw.argmax(x, axis=1),
    "max": lambda x: tw.max(x, axis=-1),
    "max_pool": lambda x: tw.nn.max_pool(x, 2),
    "sort": tw.sort,
    "floor_divide": lambda x: x // 0.3,
    "atan2": lambda x: tw.atan2(x, x * x),
    "expm1": tw.expm1,
    "where": lambda x: tw.where(x > 0, x, -x),
    "reverse": lambda x: x[:, 1::-1, None],
    "shift": lambda x: x.cast(tw.Int32) >> 1,
    "cumulative_sum": lambda x: tw.cumulative_sum(x, axis=2),
}


def primitives(outputs):
    ops = needed_ops(outputs, lambda x: x._spec.value is not None)
    return [op.type for op in ops if op.type not in ("Placeholder", "Constant")]


@pytest.mark.parametrize("name", FUNCTIONS)
def test_the_primitives_come_back(name):
    x = tw.placeholder(tw.Float32, ["n", 3, 6], "x")
    y = FUNCTIONS[name](x)
    saved = tw.Model.from_outputs({"y": y}).to_bytes()
    assert primitives([tw.load(saved)._analysis.imported.outputs["y"]]) == primitives([y])
    value = np.random.default_rng(0).standard_normal((2, 3, 6), np.float32) * 4
    np.testing.assert_array_equal(
        interpreted(saved, {"x": value})["y"], *interpret([y], {x: value})
    )


def test_a_mark_on_edited_nodes_is_ignored():
    import onnx

    x = tw.placeholder(tw.Float32, ["n", 3], "x")
    proto = onnx.load_from_string(tw.Model.from_outputs({"y": tw.argmax(x, axis=1)}).to_bytes())
    for node in proto.graph.node:
        node.op_type = node.op_type.replace("ArgMax", "ArgMin")
    assert interpreted(proto, {"x": np.float32([[2, 1, 3]])})["y"].tolist() == [1]
