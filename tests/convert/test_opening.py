"""`weights`, `with_weights`, `extract`, and calling a model with other weights."""

import json
import subprocess
import sys

import numpy as np
import onnx
import pytest

import tensorwright as tw
from tests.support.importing import TINY, feeds_for
from tests.support.models import parse, run, with_weights

W = np.random.default_rng(0).standard_normal((20, 20), np.float32)
X = np.random.default_rng(1).standard_normal((3, 20), np.float32)
TEXT = """(float[n,20] x) => (float[n,20] y) {
    product = MatMul(x, w) shifted = Add(product, bias) y = Relu(shifted) }"""


def layer(w=W):
    return tw.load(with_weights(parse(TEXT), w=w, bias=np.ones(20, "f4")))


def test_weights_are_a_read_only_mapping():
    weights = layer().weights
    assert list(weights) == ["w", "bias"]
    assert weights["w"] == tw.tensor(W)
    assert not weights["w"].numpy().flags.writeable
    assert weights.get("b") is None
    with pytest.raises(tw.InputError, match="Did you mean 'bias'"):
        weights["bais"]


def test_with_weights_copies_the_values_and_leaves_the_original():
    model, new = layer(), W * 2
    changed = model.with_weights({"w": new})
    new[:] = 0
    for form, w in ((model, W), (changed, W * 2), (tw.load(changed.to_bytes()), W * 2)):
        np.testing.assert_allclose(run(form, {"x": X})["y"], (X @ w + 1).clip(0), atol=1e-5)


@pytest.mark.parametrize(
    ("weights", "error"),
    [
        ({"w": W[1:]}, tw.ShapeError),
        ({"w": W.astype("f8")}, tw.DTypeError),
        ({"W": W}, tw.InputError),
    ],
)
def test_a_weight_keeps_its_type_and_shape(weights, error):
    x = tw.placeholder(tw.Float32, ["n", 20], "x")
    with pytest.raises(error, match="'w'"):
        layer().with_weights(weights)
    with pytest.raises(error, match=r"'w'|weight w:"):
        layer()({"x": x}, weights={name: tw.constant(value) for name, value in weights.items()})


def test_a_call_takes_outputs_for_weights():
    model, x = layer(), tw.placeholder(tw.Float32, ["n", 20], "x")
    gain = tw.placeholder(tw.Float32, [], "gain")
    y = model({"x": x}, weights={"w": gain * model.weights["w"]})["y"]
    got = run(tw.Model.from_outputs({"y": y}), {"x": X, "gain": 3.0})["y"]
    np.testing.assert_allclose(got, (X @ W * 3 + 1).clip(0), atol=1e-4)


def test_extract_keeps_only_what_lies_between():
    head, tail = layer().extract(["product"]), layer().extract(["y"], inputs=["product"])
    assert repr(head) == "<Model (x: float32[n, 20]) -> (product: float32[n, 20])>"
    assert (list(head.weights), list(tail.weights)) == (["w"], ["bias"])
    onnx.checker.check_model(tail.to_bytes(), full_check=True)
    np.testing.assert_allclose(run(tail, run(head, {"x": X}))["y"], (X @ W + 1).clip(0), atol=1e-5)
    with pytest.raises(tw.InputError, match="Did you mean 'shifted'"):
        layer().extract(["shiftd"])


def test_inspect_lists_values_that_extract_takes():
    path = TINY / "bert.onnx"
    command = [sys.executable, "-m", "tensorwright", "inspect", path, "--values", "--json"]
    values = json.loads(subprocess.check_output(command))["values"]
    softmax = next(value for value in values if value["op"] == "Softmax")
    assert softmax["shape"] == ["batch_size", 2, "sequence_length", "sequence_length"]
    part, feeds = tw.load(path).extract([softmax["name"]]), feeds_for(path)
    np.testing.assert_allclose(run(part, feeds)[softmax["name"]].sum(-1), 1, 1e-5)


def test_equal_weights_of_two_models_are_saved_once():
    x = tw.placeholder(tw.Float32, ["n", 20], "x")
    y = x
    for model in (layer(), layer(W.copy()), layer(-W)):
        y = model((y,))["y"]
    saved = tw.load(tw.Model.from_outputs({"y": y}).to_bytes())
    assert [w.shape.dims for w in saved.weights.values()].count((20, 20)) == 2
    wanted = X
    for w in (W, W, -W):
        wanted = (wanted @ w + 1).clip(0)
    np.testing.assert_allclose(run(saved, {"x": X})["y"], wanted, atol=1e-3)


def test_data_files_hold_no_descriptors(tmp_path):
    names = [f"w{n}" for n in range(300)]
    model = parse(f"(float[300] x) => (float[300] y) {{ y = Sum(x, {', '.join(names)}) }}")
    with_weights(model, **dict.fromkeys(names, np.ones(300, "f4")))
    path = tmp_path / "model.onnx"
    onnx.save(model, path, save_as_external_data=True, all_tensors_to_one_file=False)
    script = f"""
import resource, tensorwright as tw
resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
print(tw.Session({str(path)!r}).run({{"x": [0.0] * 300}})["y"].numpy().max())"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "300.0\n"
