import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tensorwright as tw
from tests.support.oracle import Plain, assert_same, check

DATA = np.arange(3 * 4 * 5).reshape(3, 4, 5)
bounds = st.none() | st.integers(-7, 7) | st.sampled_from([2**31 - 1, 2**63 - 1, -(2**70)])
items = st.one_of(
    st.builds(slice, bounds, bounds, st.sampled_from([None, 1, 2, -1, -3])),
    st.integers(-3, 2),
    st.sampled_from([None, ..., [0, -1], [[2], [1]], np.array([1], np.uint8), []]),
    st.sampled_from([DATA[:, 0, 0] > 0, DATA[0, :, 0] > 5, DATA[0] % 3 == 0, DATA[0, 0] > 9]),
)


@settings(max_examples=200)
@given(
    st.lists(items, max_size=4).map(tuple),
    st.sampled_from([DATA.shape, ("a", "b", None)]),
    st.booleans(),
)
def test_any_key_means_what_it_does_in_numpy(key, shape, fed):
    """With `fed`, integers, arrays and bounds are known only at run time."""
    x, feeds = tw.placeholder(tw.Int64, shape), [DATA]

    def operand(item):
        if isinstance(item, slice):
            fits = all(abs(bound or 0) < 2**63 for bound in (item.start, item.stop))
            return slice(operand(item.start), operand(item.stop), item.step) if fits else item
        if not fed or item is None or item is ... or not np.size(item):
            return item
        feeds.append(np.asarray(item))
        return tw.placeholder(tw.dtype(feeds[-1].dtype), feeds[-1].shape)

    try:
        expected = DATA[key]
    except IndexError:
        with pytest.raises((tw.ShapeError, tw.InputError)):
            tw.constant(DATA)[key]
        return
    y = x[tuple(map(operand, key))]
    inputs = {
        f"x{at}": x
        for at, x in enumerate(op.outputs[0] for op in y.graph.ops if op.type == "Placeholder")
    }
    assert_same(Plain(tw.Model._exported(inputs, {"y": y}, None, None))(*feeds)[0], expected)
    assert tw.Shape(d if isinstance(d, int) else None for d in y.shape).is_compatible_with(
        expected.shape
    )
    assert_same(tw.evaluate(tw.constant(DATA)[key]).numpy(), expected)


@pytest.mark.parametrize("step", [1, -1, 2, -2])
def test_every_short_slice_of_every_short_axis(step):
    ends = [None, *range(-4, 5)]
    slices = [slice(*pair, step) for pair in itertools.product(ends, ends)]
    check(lambda x: [x[s] for s in slices], lambda x: [x[s] for s in slices], (tw.Int32, ["n"]))


@pytest.mark.parametrize(
    "key",
    [
        (..., None),
        (0, ..., -1),
        (None, 1, None, ..., slice(1, None), None, 2),
        (slice(None, None, -1), 1),
    ],
)
def test_basic_indexing_needs_no_rank(key):
    x = tw.placeholder(tw.Int64)
    assert x[key].rank is None
    assert_same(tw.evaluate(x[key], {x: DATA}).numpy(), DATA[key])


@pytest.mark.parametrize("stop", [2**31 - 1, 2**63 - 1, -(2**63)])
def test_a_far_bound_that_arrives_at_run_time(stop):
    x, bound = tw.placeholder(tw.Int64, ["n"]), tw.placeholder(tw.Int64, [])
    results = Plain(tw.Model.from_outputs({"a": x[:bound:-1], "b": x[bound:]}))([1, 2], stop)
    assert [result.tolist() for result in results] == [[1, 2][:stop:-1], [1, 2][stop:]]


def test_names_survive():
    x = tw.placeholder(tw.Float32, ["batch", "tokens", 8])
    ids = tw.placeholder(tw.Int32, ["k"])
    assert x[:, ::-1, 2:6].shape == ("batch", "tokens", 4)
    assert x[:, ids, None].shape == ("batch", "k", 1, 8)
    assert x[ids, :, 0].shape == ("k", "tokens")
    assert x[:, 1:].shape == ("batch", None, 8)
    assert x.slice(0, slice(None), -1).shape == ("tokens",)


@pytest.mark.parametrize(
    ("key", "error"),
    [
        (3, tw.InputError),
        ([0, -4], tw.InputError),
        (1.5, tw.DTypeError),
        ("a", tw.DTypeError),
        (True, tw.ShapeError),
        ((0, 0, 0), tw.ShapeError),
        ((..., ...), tw.ShapeError),
        (slice(None, None, 0), tw.InputError),
        (slice(0.5), tw.DTypeError),
        ([True, False], tw.ShapeError),
    ],
)
def test_a_bad_key_is_refused_when_built(key, error):
    with pytest.raises(error):
        tw.placeholder(tw.Float32, [3, "n"])[key]


def test_a_bad_index_stops_the_run():
    x = tw.placeholder(tw.Float32, ["n"])
    for dtype, index in [(tw.Int64, [2]), (tw.UInt64, [2**64 - 1]), (tw.Boolean, [True])]:
        key = tw.placeholder(dtype, ["k"])
        with pytest.raises(tw.RunError):
            tw.evaluate(x[key], {x: [1, 2], key: index})


def test_only_an_axis_of_known_size_iterates():
    height, width = tw.shape(tw.placeholder(tw.UInt8, ["h", 7]))
    assert (height.shape, tw.evaluate(width).item()) == ((), 7)
    with pytest.raises(tw.ShapeError, match="known size"):
        list(tw.placeholder(tw.UInt8, ["h"]))
