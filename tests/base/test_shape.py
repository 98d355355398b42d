import pickle

import numpy as np
import pytest

from tensorwright import Shape, ShapeError


@pytest.mark.parametrize(
    ("dims", "rank", "size", "text"),
    [
        ((), 0, 1, "[]"),
        ((2**40, 3), 2, 3 * 2**40, f"[{2**40}, 3]"),
        (("batch", None, 3), 3, None, "[batch, ?, 3]"),
        (None, None, None, "<unknown>"),
    ],
)
def test_a_shape_describes_itself(dims, rank, size, text):
    shape = Shape(dims)
    assert (shape.rank, shape.size, str(shape)) == (rank, size, text)
    assert {shape: 1}[pickle.loads(pickle.dumps(shape))] == 1


@pytest.mark.parametrize(
    ("left", "right", "merged"),
    [
        ([None, 3], [2, None], (2, 3)),
        (["n", "m"], [None, 4], ("n", 4)),
        (None, ["n"], ("n",)),
    ],
)
def test_merging_keeps_what_either_knows(left, right, merged):
    assert Shape(left).merge(right) == merged == Shape(right).merge(left)
    assert Shape(left).is_compatible_with(right)


@pytest.mark.parametrize(("left", "right"), [([2], [3]), ([2], [2, 1]), (["n", "n"], [2, 3])])
def test_conflicts_are_refused(left, right):
    assert not Shape(left).is_compatible_with(right)
    with pytest.raises(ShapeError, match=r"Shapes \["):
        Shape(left).merge(right)


def test_a_shape_is_a_sequence():
    shape = Shape([2, 3, 4])
    assert (shape[-1], shape[1:], np.zeros(shape).shape) == (4, (3, 4), (2, 3, 4))
    assert (shape + Shape(["n"])) == (2, 3, 4, "n")
    assert (shape + Shape(None)).rank is None
    with pytest.raises(ShapeError, match="rank is unknown"):
        list(Shape(None))


@pytest.mark.parametrize("dims", [[-1], [1.5], [True], [""], "batch", 3])
def test_bad_dimensions_are_refused(dims):
    with pytest.raises(ShapeError):
        Shape(dims)
