import numpy as np
import pytest

import tensorwright as tw
from tests.support.models import parse
from tests.support.oracle import ELEMENTS, Plain, cases, check


@pytest.mark.parametrize(("name", "dtype"), cases({"control": (ELEMENTS,)}))
def test_every_type_passes_through_branches_and_loops(name, dtype):
    def ours(flag, x):
        chosen = tw.cond(flag, lambda: (x, x), lambda: (x[1:], tw.flip(x)))
        grown = tw.while_loop(lambda y: tw.shape(y)[0] < 7, lambda y: tw.concat([y, x]), x)
        return [*chosen, grown]

    def reference(flag, x):
        return [*((x, x) if flag else (x[1:], x[::-1])), np.tile(x, -(-7 // len(x)))]

    check(ours, reference, (tw.Boolean, []), (dtype, ["n"]), least=1)


def test_bodies_nest_capture_and_call_models():
    halve = tw.load(parse("(int64 x) => (int64 y) <int64 two = {2}> { y = Div(x, two) }", 9))
    start, factor = tw.placeholder(tw.Int64, [], "start"), tw.placeholder(tw.Int64, [], "factor")

    def step(state):
        n = state["n"]
        following = tw.cond(n % 2 == 0, lambda: halve((n,))["y"], lambda: factor * n + 1)
        return {"steps": state["steps"] + 1, "n": following}

    final = tw.while_loop(lambda state: state["n"] > 1, step, {"n": start, "steps": tw.constant(0)})
    collatz = Plain(tw.Model.from_outputs({"steps": final["steps"]}))
    assert [collatz(n, 3)[0] for n in (27, 1)] == [111, 0]


def test_only_the_chosen_branch_runs():
    x = tw.placeholder(tw.Int32, [])
    safe = Plain(
        tw.Model.from_outputs({"y": tw.cond(x == 0, lambda: tw.ones_like(x), lambda: 12 // x)})
    )
    assert [safe(n)[0] for n in (0, 5)] == [1, 2]


def test_shapes_say_only_what_always_holds():
    x, flag = tw.placeholder(tw.Float32, ["n", 2]), tw.placeholder(tw.Boolean, [])
    assert tw.cond(flag, lambda: x, lambda: x[1:]).shape == (None, 2)
    assert tw.cond(flag, lambda: x, lambda: x[0]).rank is None
    # The second size changes only once the first has.
    state = tw.while_loop(lambda s: flag, lambda s: (s[0][1:], s[0], s[2]), (x, x, x))
    assert [y.shape for y in state] == [(None, 2), (None, 2), ("n", 2)]


@pytest.mark.parametrize(
    ("build", "error"),
    [
        (lambda x, p: tw.cond(x, lambda: x, lambda: x), tw.DTypeError),
        (lambda x, p: tw.cond(x > 0, lambda: x, lambda: x), tw.ShapeError),
        (lambda x, p: tw.cond(p, lambda: x, x.to_int8), tw.DTypeError),
        (lambda x, p: tw.cond(p, lambda: (x, x), lambda: (x,)), tw.DTypeError),
        (lambda x, p: tw.cond(p, lambda: 1, lambda: 2), tw.DTypeError),
        (lambda x, p: tw.cond(p, lambda: x, lambda: tw.placeholder(tw.Float32)), tw.InputError),
        (lambda x, p: tw.while_loop(lambda y: p, lambda y: y[None], x), tw.ShapeError),
        (lambda x, p: tw.while_loop(lambda y: p, lambda y: y > 0, x), tw.DTypeError),
    ],
)
def test_mistakes_are_refused(build, error):
    with pytest.raises(error):
        build(tw.placeholder(tw.Float32, ["n"]), tw.placeholder(tw.Boolean, []))


def test_a_value_cannot_escape_its_branch():
    x, escaped = tw.placeholder(tw.Float32, []), []
    tw.cond(x > 0, lambda: escaped.append(-x) or x, lambda: x)
    with pytest.raises(tw.ClosedError, match="Return it"):
        escaped[0] + 1
