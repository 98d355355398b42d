"""A sample of ONNX's node cases, for every one that the compiler takes."""

import numpy as np
import pytest

import tensorwright as tw
from tensorwright._compiler.geometry import Unfit
from tensorwright._compiler.graph.nodes import Unsupported
from tensorwright._compiler.graph.translation import Translation
from tensorwright._model.prepared import PreparedModel
from tensorwright._planning.assumptions import imported
from tests.compiler.support import compiled
from tests.importing.test_node_cases import variant
from tests.support.conformance import WRONG, cases, compare


def outcome(case, open_sizes):
    if (found := variant(case, open_sizes=open_sizes)) is None:
        return "refused"
    model, feeds, expected = found
    try:
        if Translation(imported(PreparedModel(model))).refusals:
            return "refused"
        results = compiled(model)(feeds).values()
    except (tw.ModelError, Unsupported, Unfit):
        return "refused"
    for got, wanted in zip(results, expected, strict=True):
        wanted = np.asarray(wanted)
        if (found := compare(got, wanted, max(case.rtol, 1e-4), 1e-5)).verdict == WRONG:
            return found.detail
    return "right"


@pytest.mark.slow
@pytest.mark.parametrize("open_sizes", [False, True])
def test_node_cases_are_right_or_refused(open_sizes):
    sample = list(cases().items())[open_sizes::4]
    outcomes = {name: outcome(case, open_sizes) for name, case in sample}
    assert {k: v for k, v in outcomes.items() if v not in ("right", "refused")} == {}
    assert list(outcomes.values()).count("right") > 150


@pytest.mark.parametrize("axis", [0, 1, 2])
@pytest.mark.parametrize("name", ["argmax", "argmin"])
def test_the_first_extreme_or_nan_is_found(name, axis):
    data = np.random.default_rng(0).integers(-2, 3, (5, 19, 3)).astype("f4")
    data[1, 7:9, 1], data[2] = np.nan, -np.inf
    x = tw.placeholder(tw.Float32, ["n", "m", 3], "x")
    found = compiled(tw.Model.from_outputs({"y": getattr(tw, name)(x, axis=axis)}))({"x": data})
    np.testing.assert_array_equal(found["y"], getattr(np, name)(data, axis))
