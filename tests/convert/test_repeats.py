"""Repeated layers are imported once, and the graph is the one that the rules would have built."""

import numpy as np
import pytest

import tensorwright as tw
from tensorwright._convert.importing import import_model, importer
from tests.support.importing import TINY, interpreted
from tests.support.models import parse


def described(graph):
    def spec(x):
        dtype, dims, *arrays, _, _ = x._spec
        return dtype, dims, [None if a is None else repr(a.tolist()) for a in arrays]

    ops = [
        (op.name, node.name, [x.name for x in op.inputs], [*map(spec, op.outputs)])
        for op, node in graph.nodes.items()
    ]
    return ops, {name: x.name for name, x in graph.values.items()}, graph.solver.requirements


@pytest.mark.parametrize("name", ["bert", "llama", "resnet", "t5-merged"])
def test_copies_are_what_the_rules_build(monkeypatch, name):
    model = tw.load(TINY / f"{name}.onnx")._ir
    copied = described(import_model(model))
    monkeypatch.setattr(importer, "outline", lambda *arguments: None)
    assert copied == described(import_model(model))


def test_more_layers_run_no_more_rules(monkeypatch):
    def rules_run(layers):
        body = " ".join(
            f"""s{n} = Shape(x{n})  t{n} = Softmax<axis = 0>(x{n})  r{n} = Reshape(t{n}, s{n})
            c{n} = Constant<value = float {{2}}>()  x{n + 1} = Mul(r{n}, c{n})"""
            for n in range(layers)
        )
        model = tw.load(parse(f"(float[n, 4] x0) => (float[n, 4] x{layers}) {{ {body} }}"))
        calls.clear()
        import_model(model._ir)
        return len(calls)

    calls, apply_rule = [], importer._Importer._apply_rule
    monkeypatch.setattr(
        importer._Importer, "_apply_rule", lambda *x: calls.append(None) or apply_rule(*x)
    )
    assert rules_run(30) == rules_run(3)


def test_nodes_that_differ_a_little_are_not_taken_for_repeats():
    model = parse("""(float[2, 2] x, float[2, 2] y) => (float[8, 2, 2] z) {
        zero = Constant<value_float = 0.0>()  minus = Constant<value_float = -0.0>()
        a = Div(x, zero)  b = Div(x, minus)  c = Sub(x, x)  d = Sub(x, y)
        e = Softmax<axis = 0>(x)  f = Softmax<axis = 1>(x)
        one = Constant<value = int64 {1}>()  none = Constant<value = int64 {0}>()
        g = CumSum(x, one)  h = CumSum(x, none)
        flat = Concat<axis = 0>(a, b, c, d, e, f, g, h)
        shape = Constant<value_ints = [8, 2, 2]>()  z = Reshape(flat, shape) }""")
    x, y = np.float32([[1, 2], [3, 5]]), np.ones((2, 2), np.float32)
    softmaxes = (np.exp(x) / np.exp(x).sum(axis, keepdims=True) for axis in (0, 1))
    expected = [x * np.inf, x * -np.inf, x - x, x - y, *softmaxes, x.cumsum(1), x.cumsum(0)]
    np.testing.assert_allclose(interpreted(model, {"x": x, "y": y})["z"], expected, rtol=1e-6)
