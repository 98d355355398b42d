"""A row's answer never depends on how rows were grouped: a model that mixes them is refused."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import tensorwright as tw
from tensorwright._runtime.batching import find_row_axis
from tensorwright._runtime.session import core_of
from tests.array_api.test_numpy_code import LINES, data, result_of, traced
from tests.support import hub
from tests.support.models import parse

EXPORTS = Path(__file__).parents[1] / "fixtures" / "exports"
MIXING = {
    "y/y.max(axis=0)": "Max",
    "y-y.mean(axis=0)": "Mean|Sum",
    "y-np.median(y,axis=0)": "ArgSort",
    "y.sum()": "Sum",
    "np.cumsum(y,axis=0)": "CumulativeSum",
    "np.maximum.accumulate(y)": "Index",
    "np.argsort(y,axis=0)": "ArgSort",
    "np.exp(y)/np.exp(y).sum(0)": "Sum",
    "y-y[0]": "Index",
    "y[::-1]": "Index",
    "y[i]": "Index",
    "np.roll(y,1,axis=0)": "Index",
    "np.roll(y,1)": "Index",
    "np.diff(y,axis=0,prepend=0)": "Index",
    "np.convolve(y[:,0],[1,2,1],'same')": "Index",
    "z=y.copy();z[1:]=y[:-1];z": r"\w+",
    "y@y.T": "MatMul",
    "(y[:,None]-y[None]).sum(-1)": "Subtract",
    "y/y.shape[0]": r"\w+",
    "y[:,0]+xp.arange(y.shape[0])": "Range",
}
INDEPENDENT = [
    "y/y.max(axis=1,keepdims=True)",
    "np.sort(y.T,axis=0).T",
    "np.cumsum(y.reshape(-1,2),axis=1).reshape(-1,4)",
    "y[xp.arange(y.shape[0]),i%4]",
    "y.ravel()[xp.arange(y.shape[0])*4+np.argmax(y,1)]",
    "np.pad(y,((2,1),(0,0)))[2:y.shape[0]+2]",
    "np.digitize(y,np.linspace(-2,2,100))",
    "np.isin(i,np.arange(0,200,2))",
    "z=y.copy();z[:,1]=i;z",
    "xp.ones(y.shape)*2",
]


def rows_of(arrays):
    return [dict(zip(arrays, row, strict=True)) for row in zip(*arrays.values(), strict=True)]


def alone(line, row):
    return np.asarray(result_of(line, {name: np.array([x]) for name, x in row.items()}, np))


def axis_of(model):
    return find_row_axis(model._analysis.without_false_outputs(), None, model._analysis)


@pytest.mark.parametrize(("line", "operation"), MIXING.items())
def test_mixing_is_refused_by_name(line, operation):
    with pytest.raises(tw.ModelError, match=f"since ({operation}) .*Session.run.*batchable=False"):
        axis_of(traced(line)).refuse_mixing(["output"])


@pytest.mark.parametrize("line", INDEPENDENT)
def test_independent_rows_share_batches_with_no_spot_check(line):
    rows = rows_of(data(6))
    with tw.Session(traced(line)) as session:
        for row, result in zip(rows, session.map(rows), strict=True):
            np.testing.assert_allclose(result["output"], alone(line, row)[0], rtol=1e-5)
        assert "Rows share batches" in session.explain()
        assert core_of(session).batcher().axis.is_proved


def test_both_ways_on_give_their_answers():
    x = tw.placeholder(tw.Float32, ["n", 1], "x")
    model = tw.Model.from_outputs({"scaled": x / tw.max(x, axis=0), "twice": x * 2})
    rows, frame = [([1],), ([2],), ([4],)], pd.DataFrame({"x": [1.0, 2.0, 4.0]})
    with tw.Session(model) as session:
        for batchable in (None, True):
            with pytest.raises(tw.ModelError, match="'scaled'"):
                session.map(rows, batchable=batchable)
        assert session.run({"x": [[1], [2], [4]]})["scaled"].tolist() == [[0.25], [0.5], [1]]
        assert [out["scaled"].item() for out in session.map(rows, batchable=False)] == [1, 1, 1]
        assert [out["twice"].item() for out in session.map(rows, outputs=["twice"])] == [2, 4, 8]
    with pytest.raises(tw.ModelError, match="Max"), tw.batch.Predictor(model) as predictor:
        predictor.predict(frame)


@pytest.mark.parametrize("rows", ["n", "4"])
def test_a_file_that_mixes_rows_is_refused(rows):
    graph = f"(float[{rows}, 2] x) => (float[{rows}, 2] y) {{ y = Softmax<axis = 0>(x) }}"
    with pytest.raises(tw.ModelError, match="Softmax"):
        tw.Session(parse(graph)).map([])


def test_rows_that_only_set_a_size_run_singly():
    count = tw.placeholder(tw.Int64, ["n"], "count")
    mask = tw.arange(tw.max(count))[None] < count[:, None]
    session = tw.Session(tw.Model.from_outputs({"mask": mask}))
    assert [out["mask"].tolist() for out in session.map([(1,), (2,)])] == [[True], [True, True]]
    assert "decides a size" in session.explain()


def test_a_piper_voice_is_not_refused():
    axis = axis_of(tw.load(hub.download(hub.PIPER)))
    assert axis.obstacle and not axis.mixed


def test_rows_that_are_quantised_together_each_get_their_own_scale():
    graph = """(float[n, 3] x) => (float[n, 3] y)
        { q, scale, zero = DynamicQuantizeLinear(x) y = DequantizeLinear(q, scale, zero) }"""
    x = np.array([[0.1, 0.2, 0.3], [100, 200, 300], [0.1, 0.2, 0.3]], np.float32)
    with tw.Session(parse(graph)) as session:
        singly = np.concatenate([session.run({"x": row[None]})["y"].numpy() for row in x])
        assert not np.allclose(session.run({"x": x})["y"], singly)
        for batchable in (None, True):
            mapped = [out["y"].numpy() for out in session.map(zip(x), batchable=batchable)]
            np.testing.assert_array_equal(mapped, singly)
        [[served]] = core_of(session).batcher().run_requests([{"x": x}], ["y"])
        np.testing.assert_array_equal(served, singly)


@pytest.mark.slow
def test_a_quantised_embedding_ignores_the_texts_beside_it():
    hub.download(hub.MINILM_QUANTIZED)
    address, file = "hf://Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"
    texts = ["A quiet film.", "The town has 3,500 people."]
    with tw.Session(tw.pretrained(address, file=file, pooling="mean")) as session:
        first, both = (session.run({"text": texts[:n]})["embedding"].numpy() for n in (1, 2))
    np.testing.assert_allclose(first[0], both[0], atol=1e-6)


@pytest.mark.parametrize("path", sorted(EXPORTS.glob("*.onnx")), ids=lambda path: path.stem)
def test_no_export_is_refused(path):
    axis = axis_of(tw.load(path))
    assert not axis.mixed
    assert axis.obstacle is None or "merged" in path.stem


@pytest.mark.slow
def test_what_is_proved_of_numpys_idioms_holds_in_numpy():
    arrays = data(9)
    axes = {line: axis_of(traced(line)) for line in LINES}
    proved = [line for line, axis in axes.items() if axis.is_proved and not axis.obstacle]
    assert len(proved) > 190
    for line in (line for line in proved if "gradient" not in line):  # NumPy's needs two rows.
        whole = np.asarray(result_of(line, {name: x.copy() for name, x in arrays.items()}, np))
        singly = np.concatenate([alone(line, row) for row in rows_of(arrays)])
        np.testing.assert_allclose(singly, whole, rtol=1e-4, atol=1e-5, err_msg=line)
