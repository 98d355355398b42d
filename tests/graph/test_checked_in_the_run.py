"""What raises when sizes are known also raises when only the run knows them, on any engine."""

import numpy as np
import onnxruntime
import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument

import tensorwright as tw


@pytest.fixture(params=["auto", "onnxruntime", "plain"])
def run(request):
    """Gives an output's value, or raises `RunError`, here or on plain ONNX Runtime."""

    def run(y, **feeds):
        model = tw.Model.from_outputs({"y": y})
        inputs = model.signature.inputs
        arrays = {name: np.asarray(x, inputs[name].dtype.numpy) for name, x in feeds.items()}
        if request.param != "plain":
            return tw.Session(model, request.param).run(arrays)["y"].numpy()
        try:
            return onnxruntime.InferenceSession(model.to_bytes()).run(None, arrays)[0]
        except (Fail, InvalidArgument) as error:
            raise tw.RunError(str(error)) from None

    return run


@pytest.mark.parametrize("use", [tw.shape, lambda x: tw.shape(x * 2)[0] + 1, tw.sum, lambda x: x])
def test_a_hinted_size_is_checked(run, use):
    x = tw.placeholder(tw.Float32, [None], "x")
    positive = x[x > 0]
    positive.set_shape([2])
    run(use(positive), x=[3, -3, 3])
    with pytest.raises(tw.RunError, match="set_shape"):
        run(use(positive), x=[3, 3, 3, 3])


def test_a_hinted_name_and_a_hinted_rank_are_checked(run):
    x = tw.placeholder(tw.Int64, ["n"], "x")
    kept = x[x > 0] > 1
    kept.set_shape(["n"])
    assert run(kept, x=[1, 2]).tolist() == [False, True]
    with pytest.raises(tw.RunError, match="set_shape"):
        run(kept, x=[1, -2])
    doubled = tw.placeholder(tw.Float32, None, "x") * 2
    doubled.set_shape([None, 1])
    assert run(doubled, x=[[1], [2]]).tolist() == [[2], [4]]
    with pytest.raises(tw.RunError, match="set_shape"):
        run(doubled, x=[1])


def test_a_hint_on_a_loops_state_is_checked(run):
    def grown(state):
        longer = tw.concat([state, state])
        state.set_shape([1])
        return longer

    x = tw.placeholder(tw.Float32, [None], "x")
    y = tw.while_loop(lambda state: tw.sum(state) < 2, grown, x)
    assert run(y, x=[1]).tolist() == [1, 1]
    with pytest.raises(tw.RunError, match="set_shape"):
        run(y, x=[0.5])


@pytest.mark.parametrize("dtype", [tw.Int64, tw.UInt8, tw.Float32, tw.Float16])
@pytest.mark.parametrize("extreme", [tw.max, tw.min])
def test_nothing_has_no_extreme(run, extreme, dtype):
    x = tw.placeholder(dtype, ["n", "m"], "x")
    assert run(extreme(x[x > 100]), x=[[1, 102]]).item() == 102
    assert run(extreme(x, axis=1), x=np.zeros((0, 2))).shape == (0,)
    for y, value in [(extreme(x[x > 100]), [[1, 2]]), (extreme(x, axis=1), np.zeros((2, 0)))]:
        with pytest.raises(tw.RunError, match=r"empty.axis"):
            run(y, x=value)


@pytest.mark.parametrize("pool", [tw.nn.max_pool, tw.nn.average_pool])
def test_a_window_must_fit(run, pool):
    y = pool(tw.placeholder(tw.Float32, [1, 1, "t"], "x"), 4, stride=3)
    assert run(y, x=np.ones((1, 1, 4))).tolist() == [[[1]]]
    with pytest.raises(tw.RunError):
        run(y, x=np.ones((1, 1, 3)))


@pytest.mark.parametrize("dtype", [tw.Float32, tw.Float64])
def test_a_small_probability_keeps_its_digits(run, dtype):
    x, values = tw.placeholder(dtype, ["n"], "x"), np.array([-80.0, -20, -16, -12, 0, 20])
    found = run(tw.nn.sigmoid(x), x=values)
    np.testing.assert_allclose(found, 1 / (1 + np.exp(-values)), rtol=1e-6)
