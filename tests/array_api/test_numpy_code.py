"""NumPy code gives NumPy's values and types, traced or eager, or is refused with the fix."""

import gc
import pickle
import weakref
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import tensorwright as tw
import tensorwright.array_api as xp
from tensorwright import Float32, Int64, Output
from tensorwright.array_api._dispatch import IMPLEMENTATIONS

LINES = Path(__file__).with_name("idioms.txt").read_text().splitlines()[2:]
W = np.arange(8.0).reshape(4, 2) - 3


def data(rows):
    rng = np.random.default_rng(rows)
    x, y = rng.normal(size=(2, rows, 4)).astype("f4")
    x[1:2, 2] = np.nan
    x[6:7, :2] = np.inf, -np.inf
    return {"x": x, "y": y, "i": rng.integers(0, 5, rows), "t": rng.integers(1e9, 2e9, rows)}


def result_of(line, arrays, namespace):
    *statements, last = line.split(";")
    names = {"np": np, "xp": namespace, "W": W, **arrays}
    with np.errstate(all="ignore"):
        exec("\n".join(statements), names)
        return eval(last, names)


def traced(line):
    def function(x: Output[Float32], y: Output[Float32], i: Output[Int64], t: Output[Int64]):
        arrays = dict(zip("xyit", map(xp.asarray, (x, y, i, t)), strict=True))
        return xp.asarray(result_of(line, arrays, xp))

    return tw.trace(function, shapes={"x": ["n", 4], "y": ["n", 4], "i": ["n"], "t": ["n"]})


def assert_same(found, expected):
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    if expected.dtype.kind == "c":  # Which part is infinite and which NaN depends on the algorithm.
        found, expected = (np.where(np.isfinite(z), z, np.nan) for z in (found, expected))
    if expected.dtype.kind in "fc":
        np.testing.assert_allclose(found, expected, rtol=2e-5, atol=2e-6)
    else:
        np.testing.assert_array_equal(found, expected)


def check(line, row_counts):
    plain = onnxruntime.InferenceSession(traced(line).to_bytes())
    for rows in row_counts:
        expected = np.asarray(result_of(line, data(rows), np))
        [found] = plain.run(None, data(rows))
        assert_same(
            found.view(expected.dtype)[..., 0] if np.iscomplexobj(expected) else found, expected
        )
    eager = result_of(line, {name: xp.asarray(value) for name, value in data(rows).items()}, xp)
    assert_same(np.asarray(eager), expected)


@pytest.mark.parametrize("line", LINES)
def test_an_idiom(line):
    check(line, (5, 8))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    "line",
    [
        "np.median(i)",
        "np.nanmedian(x,axis=0)",
        "np.max(y,axis=0,initial=0)",
        "np.maximum.accumulate(y)",
        "np.array_split(y,3)[0]",
    ],
)
def test_one_row_and_none(line):
    check(line, (1, 0))


def test_a_series_is_a_constant_on_either_side():
    series = pytest.importorskip("pandas").Series([1.0, 2.0])
    x = xp.asarray(tw.placeholder(Float32, [2], "x"))
    assert tw.evaluate(series * x - series, {"x": [3, 4]}).tolist() == [2, 6]


UFUNCS = [f for f in IMPLEMENTATIONS if isinstance(f, np.ufunc) and f.nout == 1 and not f.signature]


@pytest.mark.parametrize("ufunc", UFUNCS, ids=lambda ufunc: ufunc.__name__)
def test_a_ufunc_promotes_as_numpy_does(ufunc):
    arrays = [
        np.array([1, 2]).astype(dtype) for dtype in ["?", "i1", "u1", "i8", "u8", "f2", "f4", "f8"]
    ]
    others = [[x] for x in (*arrays, True, 3, 2.5, np.float64(2))] if ufunc.nin == 2 else [[]]
    for first, rest in ((first, rest) for first in arrays for rest in others):
        try:
            with np.errstate(all="ignore"):
                expected = ufunc(first, *rest)
        except TypeError:
            with pytest.raises(TypeError):
                ufunc(xp.asarray(first), *rest)
            continue
        found = np.asarray(ufunc(xp.asarray(first), *rest))
        assert found.dtype == expected.dtype
        np.testing.assert_allclose(found.astype(float), expected.astype(float), rtol=2e-3)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("1 if x.sum()>0 else 2", "np.where.*tw.cond"),
        ("x.shape[0] or 1", "no value until"),
        ("len(x)", r"x.shape\[0\]"),
        ("list(x)", r"x.shape\[0\]"),
        ("float(x[0,0])", "astype"),
        ("range(x.shape[0])", "<open size n> has no value.*xp.zeros"),
        ('np.take(np.arange(5,dtype="f4"),i)', r"xp.asarray\(table\)"),
        ("np.asarray(x)", "xp.asarray"),
        ("W[i]", r"xp.asarray\(table\)"),
        ("z=np.zeros(4);z+=x[0];z", "A NumPy array cannot take"),
        ("np.linalg.inv(x)", "numpy.linalg.inv has no form"),
        ("np.gcd(i,i)", "gcd has no form"),
        ("np.multiply.at(x,i,1)", "multiply.at has no form"),
        ("np.unique(x,axis=0)", "numpy.unique cannot be called so.*axis"),
        ("np.c_[x,i]", "column_stack"),
        ("np.mean([x,y],axis=0)", "np.stack"),
        ("np.max(x,where=x>0)", "needs initial"),
        ("np.cov(x)", "rowvar=False"),
        ("np.histogram(i,'auto')", "a number or the edges"),
        ("np.linspace(y.min(0),y.max(0),4)", "between two numbers"),
        ("np.insert(i,[0,1],7)", "one position"),
        ("np.putmask(np.zeros(4),x[0]>0,1)", "xp.asarray"),
        ("x.astype(str)", "spell float32"),
        ("i.astype(object)", "no object"),
        ("t.astype('U4')", "any length"),
        ("i=='1'", "mix int64 with strings"),
        ("np.isin(i,['1'])", "mix int64 with strings"),
        ("t.astype('datetime64[s]')", "datetime64"),
        ("-(x>0)", "`~` operator"),
        ("z=np.einsum('ij->ji',x);z+=1;x", "view made by einsum"),
        ("np.quantile(x,.5,method='hazen')", "method is one of"),
        ("np.quantile(x,2)", "from 0 to 1"),
        ("x.squeeze()", "may be 1"),
        ("i+=.5;i", "in place"),
        ("z=x.reshape(-1);z[0]=1;x", r"copy\(\)"),
        ("z=x.ravel();x+=1;z", r"copy\(\)"),
        ("z=np.broadcast_to(x,(2,*x.shape));z[0]=1;x", "a broadcast"),
        ("x+np.ma.masked_invalid([np.nan])", "mask"),
        ("np.sum(x.output)", "array_api.asarray"),
        ("x.output+i.output", "array_api.asarray"),
        ("i.output/2", "array_api.asarray"),
        ("x.output[0]=1;x", "array_api.asarray"),
    ],
)
def test_what_is_refused(line, words):
    with pytest.raises(tw.Error, match=words):
        traced(line)


def test_an_outputs_missing_method_points_here():
    with pytest.raises(AttributeError, match=r"array_api\.asarray"):
        tw.constant([1]).sum()


def test_an_eager_array_keeps_no_graph_alive_and_exports_small():
    with tw.Graph() as graph:
        array = xp.asarray(tw.arange(5000) * 2) + xp.ones((300, 1), dtype=xp.int64)
    watched = weakref.ref(graph)
    del graph
    gc.collect()
    assert watched() is None
    assert pickle.loads(pickle.dumps(array))[2, 3].item() == 7
    assert len(traced("x[0,0]+xp.ones((500,500))").to_bytes()) < 2000


def test_arrays_go_wherever_results_do():
    w = tw.Variable([1.0, 2.0])
    total = (xp.asarray(w) ** 2).sum()
    assert tw.evaluate({"y": total, "g": tw.gradients(total.output, w)})["g"].tolist() == [2, 4]
    assert tw.evaluate(tw.cond((total > 0).output, lambda: total, lambda: -total)).item() == 5
    assert w.name in tw.Model.from_outputs({"y": total}).weights
    words = xp.asarray(tw.placeholder(tw.String, ["n"], "words"))
    is_known = np.where(words == "b", 2, np.isin(words, ["a", "c"]))
    assert tw.evaluate(is_known, {"words": ["a", "b", "z"]}).tolist() == [1, 2, 0]


def test_the_graph_is_that_of_the_strict_ops():
    def strict(x: Output[Float32], y: Output[Float32], i: Output[Int64], t: Output[Int64]):
        z = (x - tw.mean(x, axis=0)) / tw.std(x, axis=0)
        return tw.concat([tw.where(z > 0, z, 0), tw.log1p(y).mT.mT], axis=1)[:, 1:]

    line = "z=(x-x.mean(0))/x.std(0);np.hstack([np.where(z>0,z,0),np.log1p(y).T.T])[:,1:]"
    models = (
        traced(line),
        tw.trace(strict, shapes={"x": ["n", 4], "y": ["n", 4], "i": ["n"], "t": ["n"]}),
    )
    ours, theirs = ([node.op_type for node in model._ir.graph] for model in models)
    assert ours == theirs
