"""Libraries that take any namespace of the Array API standard. Run by .ci/interop/arrays.sh."""

import numpy as np
import pytest
from einops import array_api as einops
from scipy import special, stats

import tensorwright as tw
import tensorwright.array_api as xp


@pytest.mark.parametrize(
    "function",
    [
        lambda x: special.softmax(x, axis=1),
        lambda x: special.logsumexp(x, axis=1),
        special.logsumexp,
        stats.zscore,
        lambda x: einops.rearrange(x, "(n k) (a b) -> (n a) k b", a=2, k=2),
        lambda x: einops.reduce(x, "n (a b) -> n a", "mean", a=2),
        lambda x: einops.repeat(x, "n a -> (n 2) a 3"),
        lambda x: einops.pack([x, x[:, 0]], "n *")[0],
    ],
)
def test_a_function_traces_with_an_open_row_count(function):
    x = tw.placeholder(tw.Float32, ["n", 4], "x")
    with tw.Session(tw.Model.from_outputs({"y": function(xp.asarray(x))})) as session:
        for rows in (2, 6):
            data = np.random.default_rng(0).normal(size=(rows, 4)).astype("f4")
            found = session.run({"x": data})["y"].numpy()
            np.testing.assert_allclose(found, function(data), atol=1e-5, strict=True)


@pytest.mark.parametrize("function", [special.expit, lambda x: stats.zscore(x, ddof=1)])
def test_where_scipy_demands_a_value(function):
    with pytest.raises(tw.DTypeError, match="no value until its model runs"):
        function(xp.asarray(tw.placeholder(tw.Float32, ["n", 4])))
