"""Tracing, evaluating and saving."""

from __future__ import annotations

import functools
import os
import pickle
import subprocess
import sys
from typing import NamedTuple

import numpy as np
import onnx
import pytest

import tensorwright as tw
from tensorwright import Float32, Int64, Output
from tests.support.hub import MINILM, download
from tests.support.oracle import Plain, assert_same


def op_types(model):
    return [node.op_type for node in onnx.load_from_string(model.to_bytes()).graph.node]


def scale(x: Output[Float32], factor: float = 2) -> Output[Float32]:
    return x * factor


@pytest.mark.slow
def test_the_embedding_example():
    encoder = tw.load(download(MINILM))

    def embed(ids: Output[Int64], mask: Output[Int64]) -> dict[str, Output[Float32]]:
        tokens = encoder(
            {"input_ids": ids, "attention_mask": mask, "token_type_ids": tw.zeros_like(ids)}
        )
        hidden = tokens["last_hidden_state"].expect(Float32)
        weight = mask.cast(Float32)[..., None]
        mean = tw.sum(hidden * weight, axis=1) / tw.sum(weight, axis=1)
        return {"embedding": mean / tw.linalg.vector_norm(mean, axis=-1, keepdims=True)}

    model = tw.trace(embed, shapes={"ids": ("batch", "tokens"), "mask": ("batch", "tokens")})
    assert model.signature.outputs["embedding"].shape == ("batch", 384)
    ids, mask = np.array([[101, 7592, 102, 0]]), np.array([[1, 1, 1, 0]])
    with tw.Session(encoder) as session:
        mean = session.run((ids, mask, ids * 0))["last_hidden_state"].numpy()[:, :3].mean(1)
    with tw.Session(model) as session:
        ours = session.task({"ids": ids, "mask": mask}).run()["embedding"].numpy()
    for result in (ours, Plain(model)(ids, mask)[0]):
        np.testing.assert_allclose(result, mean / np.linalg.norm(mean), atol=1e-6)


def test_outputs_are_named_by_what_is_returned():
    from tensorwright import Int8 as Local

    class Both(NamedTuple):
        low: Output[Local]
        high: Output[Local]

    for pack, names in [
        (lambda a, b: a, ["output"]),
        (lambda a, b: {"b": b, "a": a}, ["b", "a"]),
        (Both, ["low", "high"]),
        (lambda a, b: (a, b), ["output_0", "output_1"]),
    ]:

        def extremes(x: Output[Local], /, *, unused: tw.Output[tw.String], pack=pack) -> Both:
            return pack(tw.min(x), tw.max(x))

        signature = tw.trace(extremes).signature
        assert (list(signature.inputs), list(signature.outputs)) == (["x", "unused"], names)


def test_any_callable_can_be_traced():
    class Layer:
        def __call__(self, x: Output[Float32]):
            return x * 3

    for fn in (
        Layer(),
        Layer().__call__,
        functools.partial(scale, factor=3),
        functools.cache(Layer().__call__),
    ):
        model = tw.trace(fn, {"x": [1]}, {"x": "in:0", "output": "Multiply:0"})
        assert repr(model) == "<Model (in:0: float32[1]) -> (Multiply:0: float32[1])>"
        assert Plain(model)([2])[0] == 6


def test_inputs_constants_and_repeats_may_be_outputs():
    def passing(x: Output[Float32], z: Output[tw.Complex64]):
        y = -x
        return {"x": x, "z": z, "copy": x, "a": y, "b": y, "c": tw.constant("text")}

    results = Plain(tw.trace(passing, {"x": [], "z": []}))(1, 2j)
    assert [result.item() for result in results] == [1, 2j, 1, -1, -1, "text"]


def test_types_that_onnx_lacks_survive_saving():
    def carry(
        z: Output[tw.Complex128], q: Output[tw.QInt8], r: Output[tw.Resource], v: Output[tw.Variant]
    ):
        return {"conj": tw.conj(z), "top": tw.max(q), "same": r, "list": v}

    inner = tw.load(tw.trace(carry, {"z": ["n"], "q": [2]}).to_bytes())

    def outer(
        z: Output[tw.Complex128], q: Output[tw.QInt8], r: Output[tw.Resource], v: Output[tw.Variant]
    ):
        return inner((z, q, r, v))

    handle = object()
    inputs = ([1 + 2j], [3, 4], handle, [np.ones(1, "f")])
    with tw.Session(pickle.loads(pickle.dumps(tw.trace(outer, {"z": ["n"], "q": [2]})))) as session:
        results = session.run(inputs)
    assert results == tw.evaluate(carry, inputs)
    assert [results[name].item() for name in ("conj", "top", "same")] == [1 - 2j, 4, handle]
    assert results["top"].dtype is tw.QInt8


def unannotated(x):
    return x


def unresolved(x: Output[Missing]):  # noqa: F821
    return x


def of_a_family(x: Output[tw.dtypes.IntOrUInt]):
    return x


def returning_a_number(x: Output[Float32]):
    return 1.0


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"fn": unannotated}, tw.DTypeError, "annotation"),
        ({"fn": unresolved}, tw.DTypeError, "Missing"),
        ({"fn": of_a_family}, tw.DTypeError, "one data type"),
        ({"fn": returning_a_number}, tw.DTypeError, r"tw\.constant"),
        (
            {"fn": functools.partial(scale, factor=tw.placeholder(Float32, [], "k"))},
            tw.InputError,
            "'k'",
        ),
        ({"fn": lambda **inputs: inputs, "shapes": {"x": [1]}}, tw.InputError, "tw.placeholder"),
        ({"shapes": {"xs": [1]}}, tw.InputError, "'xs'"),
        ({"names": {"output": "x"}}, tw.InputError, "both an input and an output"),
        ({"opset": 11}, tw.InputError, "from 18"),
        ({"metadata": {"version": 1}}, tw.DTypeError, "strings"),
    ],
)
def test_what_cannot_be_traced_says_why(arguments, error, message):
    with pytest.raises(error, match=message):
        tw.trace(**{"fn": scale, **arguments})


def test_common_float32_graphs_are_lean():
    weights = np.ones((3, 3), np.float32)

    def layer(x: Output[Float32]):
        hidden = tw.nn.relu((x - 0.5) / 2 @ weights + [1, 2, 3])
        pooled = tw.mean(tw.clip(tw.nn.gelu(hidden), 0, 6), axis=1)
        return tw.nn.softmax(tw.reshape(pooled / tw.linalg.vector_norm(pooled), [-1])[1:])

    assert op_types(tw.trace(layer, {"x": ["n", 4, 3]})) == [
        "Sub", "Div", "MatMul", "Add", "Relu", "Gelu", "Clip", "ReduceMean",
        "ReduceL2", "Div", "Reshape", "Slice", "Softmax",
    ]  # fmt: skip


def test_constant_divisors_and_shifts_need_no_guards():
    x = tw.placeholder(tw.UInt64, ["n"])
    assert op_types(tw.Model.from_outputs({"y": (x >> 33) // 7 % 5})) == ["BitShift", "Div", "Mod"]


def test_constants_fold_and_dead_code_goes():
    def wasteful(x: Output[Float32]):
        tw.exp(x)
        return x * tw.sqrt(tw.sum(tw.arange(4.0)) + tw.shape(x)[1].to_float32())

    model = tw.trace(wasteful, {"x": ["n", 3]})
    assert op_types(model) == ["Mul"]
    assert Plain(model)([[1, 2, 3]])[0].tolist() == [[3, 6, 9]]


def test_folding_never_inflates_the_file():
    model = tw.Model.from_outputs({"y": tw.zeros([10**5, 10**5]) + tw.arange(10.0**5)})
    assert len(model.to_bytes()) < 1000


def test_the_opset_is_21_unless_more_is_needed_or_asked():
    x = tw.placeholder(Float32, ["n"])

    def opset(y, **options):
        model = tw.Model.from_outputs({"y": y}, **options)
        Plain(model)
        return onnx.load_from_string(model.to_bytes()).opset_import[0].version

    assert [
        opset(-x),
        opset(x.bitcast(tw.Int32)),
        opset(-x, opset=18),
        opset(tw.max(x), opset=28),
    ] == [21, 26, 18, 28]
    for y in (x.bitcast(tw.Int32), tw.nn.gelu(x)):
        with pytest.raises(tw.ModelError, match="pset"):
            opset(y, opset=18)


SAVE = """
import sys, tensorwright as tw
x = tw.placeholder(tw.String, ["n"], "x")
inner = tw.Model.from_outputs({"y": tw.lookup(x, ["a", "b"])}, metadata={"b": "1", "a": "2"})
y = tw.cond(tw.any(x == "a"), lambda: inner((x,))["y"], lambda: tw.arange(300) + tw.shape(x))
sys.stdout.buffer.write(tw.Model.from_outputs({"z": y.to_complex64(), "s": tw.sort(y)}).to_bytes())
"""


@pytest.mark.slow
def test_saving_gives_the_same_bytes_in_any_process():
    runs = [
        subprocess.check_output(
            [sys.executable, "-c", "\n" * seed + SAVE],
            env={**os.environ, "PYTHONHASHSEED": str(seed)},
        )
        for seed in (1, 2)
    ]
    assert runs[0] == runs[1] != b""


def test_saving_is_atomic_and_holds_no_source(tmp_path, monkeypatch):
    path, model = tmp_path / "model.onnx", tw.trace(scale, {"x": [1]})
    model.save(path)
    assert path.read_bytes() == model.to_bytes() == tw.trace(scale, {"x": [1]}).to_bytes()
    assert b"test_tracing" not in path.read_bytes()

    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(tw.ModelError, match="No space"):
        tw.trace(scale, {"x": [2]}).save(path)
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], model.to_bytes())


def test_a_long_chain_meets_no_recursion_limit():
    y = tw.placeholder(Int64, [])
    for _ in range(sys.getrecursionlimit() * 3):
        y = y + 1
    assert len(op_types(tw.Model.from_outputs({"y": y}))) == sys.getrecursionlimit() * 3


def test_evaluate_keeps_the_structure_and_feeds_any_output():
    x = tw.placeholder(Int64, [], "x")
    middle = x + 1
    results = tw.evaluate({"a": (x, middle), "b": [middle * 2, tw.constant(7)]}, {"x": 1})
    assert results == {"a": (tw.tensor(1), tw.tensor(2)), "b": [tw.tensor(4), tw.tensor(7)]}
    assert tw.evaluate(middle * 2, {middle: 10}).item() == 20
    with pytest.raises(tw.InputError, match="No value was fed for 'x'"):
        tw.evaluate(middle, {"y": 1})
    one = tw.constant(1)
    with pytest.raises(tw.InputError, match="cannot be fed"):
        tw.evaluate(one + 1, {one: 5})


def test_evaluating_a_function_lets_any_step_be_looked_at():
    seen, doubler = [], tw.trace(scale, {"x": ["n"]})

    def steps(x: Output[Float32]):
        doubled = doubler((x,))["output"].expect(Float32)
        seen.extend(tw.evaluate([x + 1, doubled]))
        return tw.sum(doubled)

    assert_same(tw.evaluate(steps, {"x": [1, 2]}).numpy(), np.array(6, "f"))
    assert [step.tolist() for step in seen] == [[2, 3], [2, 4]]
    assert tw.evaluate(lambda a, b: a + b, (np.int8([127]), np.int8([1]))).tolist() == [-128]


def test_a_notebook_shows_the_signature_as_text():
    html = tw.trace(scale, {"x": ["<b>", 2]}, {"x": "<script>"})._repr_html_()
    assert html.count("<tr>") == 3
    assert all(text in html for text in ("&lt;script&gt;", "[&lt;b&gt;, 2]", "float32", "output"))
