"""What `gradients` takes and refuses, and gradients through called models."""

import numpy as np
import onnx
import onnxruntime
import pytest

import tensorwright as tw
from tensorwright import Float32, Output
from tensorwright._model.examples import example_inputs
from tests.support.models import parse
from tests.support.serving import ROOT

SOFTSIGN = """
(float[n, 3] x, float[m, 3] shift) => (float[n, 3] y) <float[3] w = {1, 2, 3}> {
    scaled = Mul(x, w)
    moved = Add(scaled, shift)
    y = Softsign(moved)
}"""


def test_an_unconnected_x_has_zeros():
    x, other = tw.placeholder(Float32, ["n"]), tw.placeholder(Float32, [2, None])
    [found] = tw.gradients(tw.exp(x), [other])
    assert tw.evaluate(found, {other: np.ones((2, 1), "f4")}).tolist() == [[0], [0]]


def test_an_inner_value_and_what_it_comes_from():
    x = tw.constant([3.0])
    inner = x * x
    assert [g.item() for g in tw.evaluate(tw.gradients(inner * x, [x, inner]))] == [27, 3]


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda x: x.to_int32().to_float32(), "Cast.*int32"),
        (lambda x: tw.abs(x.to_complex64()), "Abs.*complex64"),
        (lambda x: tw.while_loop(lambda v: v[0] < 9, lambda v: v * 2, x), "WhileLoop"),
        (lambda x: tw.onnx.op("Det", x[:, None] * x)[0], "Det.*no import rule"),
        (lambda x: x.bitcast(tw.Int32).bitcast(Float32), "Bitcast"),
        (lambda x: tw.argmax(x), "ArgMax.*int64"),
    ],
)
def test_what_has_no_gradient_is_named_with_its_line(function, words):
    x = tw.placeholder(Float32, [2])
    with pytest.raises(tw.Error, match=f"(?s){words}") as caught:
        tw.gradients(function(x), x)
    assert f"test_gradients.py:{function.__code__.co_firstlineno}: " in str(caught.value)


def test_stop_gradient_gets_past_what_has_none_and_survives_saving():
    def rounded(x: Output[Float32]) -> Output[Float32]:
        return x * tw.stop_gradient(x.to_int32().to_float32() + x)

    model = tw.load(tw.trace(rounded, shapes={"x": [1]}).to_bytes())
    x = tw.constant([2.5])
    assert tw.evaluate(tw.gradients(model((x,))["output"], x)).tolist() == [4.5]


@pytest.mark.parametrize("rows", [1, 4])
@pytest.mark.parametrize("dims", [(None, None), ("n", "m")])
def test_a_loaded_model_its_weights_and_second_derivatives(rows, dims):
    x, shift = (tw.placeholder(Float32, [dim, 3]) for dim in dims)
    w = tw.placeholder(Float32, [3])
    moved = x * w + shift
    rng, results = np.random.default_rng(0), []
    shapes = {x: (4, 3), shift: (rows, 3), w: (3,)}
    feeds = {key: rng.normal(size=shape).astype("f4") for key, shape in shapes.items()}
    for y in (
        tw.load(parse(SOFTSIGN))((x, shift), weights={"w": w})["y"],
        moved / (1 + abs(moved)),
    ):
        first = tw.gradients(y, [x, shift, w])
        results.append(tw.evaluate([*first, *tw.gradients(first[0], [x, shift, w])], feeds))
    for found, expected in zip(*results, strict=True):
        np.testing.assert_allclose(found.numpy(), expected.numpy(), atol=1e-5)


def test_a_gradient_saves_as_plain_onnx_that_runs_the_model_once():
    def saliency(x: Output[Float32]) -> dict[str, Output[Float32]]:
        y = tw.load(parse(SOFTSIGN))((x, x))["y"].expect(Float32)
        return {"y": y, "gradient": tw.gradients(y, x)}

    saved = tw.trace(saliency, shapes={"x": ["n", 3]}).to_bytes()
    onnx.checker.check_model(saved, full_check=True)
    assert [node.op_type for node in onnx.load_from_string(saved).graph.node].count("Softsign") == 1
    [found] = onnxruntime.InferenceSession(saved).run(["gradient"], {"x": np.zeros((1, 3), "f4")})
    assert found.tolist() == [[2, 3, 4]]


def test_a_branch_inside_a_loaded_model():
    model = parse("""
(float[n] x, bool c) => (float[n] y) {
    e = Exp(x)
    y = If(c) <then_branch = t () => (float[n] a) { s = Sin(e)  a = Mul(s, x) },
               else_branch = f () => (float[n] b) { b = Neg(x) }>
}""")
    x, test = tw.placeholder(Float32, [None]), tw.placeholder(tw.Boolean, [])
    gradient = tw.gradients(tw.load(model)((x, test))["y"], x)
    found = [tw.evaluate(gradient, {x: [0.0], test: given}).item() for given in (True, False)]
    assert found == pytest.approx([np.sin(1), -1])


@pytest.mark.parametrize(
    "path",
    [
        pytest.param(path, marks=() if path.stem in ("bert", "resnet") else pytest.mark.slow)
        for path in sorted((ROOT / "tests/fixtures/exports").glob("*.onnx"))
    ],
    ids=lambda path: path.stem,
)
def test_the_weights_of_a_real_export(path):
    model, rng = tw.load(path), np.random.default_rng(0)
    values = {
        n: w.numpy() for n, w in model.weights.items() if w.dtype is Float32 and len(w.shape) > 1
    }
    weights = {name: tw.placeholder(Float32, value.shape) for name, value in values.items()}
    data = example_inputs(model)
    if "input_ids" in data:  # The embedding of padding is zero, where normalising has a pole.
        data["input_ids"] = np.asarray(data["input_ids"]) + 4
    inputs = {
        n: tw.placeholder(f.dtype, f.shape) for n, f in model.signature.inputs.items() if n in data
    }
    y = next(y for y in model(inputs, weights=weights).values() if y.dtype is Float32)
    loss, feeds = tw.sum(tw.sin(y)), {inputs[name]: data[name] for name in inputs}

    def at(outputs, steps):
        return tw.evaluate(
            outputs, feeds | {weights[n]: values[n] + steps.get(n, 0) for n in values}
        )

    found = dict(zip(values, at(tw.gradients(loss, [*weights.values()]), {}), strict=True))
    size = np.sqrt(sum(np.square(g.numpy()).sum() for g in found.values()))
    steps = {
        n: g.numpy() * (rng.uniform(0, 2e-3, g.numpy().shape) / size).astype("f4")
        for n, g in found.items()
    }
    change = at(loss, steps).item() - at(loss, {name: -step for name, step in steps.items()}).item()
    assert change / 2 == pytest.approx(
        sum((found[n].numpy() * steps[n]).sum() for n in steps), 0.05
    )


@pytest.mark.parametrize("label", [-1, 3])
def test_cross_entropy_is_stable_and_checks_its_labels(label):
    logits, labels = tw.constant([[1e4, 0, -np.inf]]), tw.placeholder(tw.Int32, [1])
    loss = tw.nn.cross_entropy(logits, labels)
    found = tw.evaluate([loss, tw.gradients(loss, logits)], {labels: [1]})
    assert [x.tolist() for x in found] == [[1e4], [[1, -1, 0]]]
    with pytest.raises(tw.RunError, match="a label must be from 0"):
        tw.evaluate(loss, {labels: [label]})
