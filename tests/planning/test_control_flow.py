"""Rules, repairs and guards reach inside branches and loops."""

import numpy as np
import pytest

import tensorwright as tw
from tests.support.engines import needs_openvino
from tests.support.models import parse

LOOP = """(int64 n, int64[1] base, float[1, 1] w) => (float[1, 1] y, int64[?, 1] powers) {
    y, powers = Loop(n, , w) <body = body (int64 i, bool go, float[1, 1] x)
        => (bool again, float[1, 1] next, int64[1] p) {
            again = Identity(go)  [odd] p = Pow(base, i)  [heavy] next = MatMul(x, w) }> }"""
BRANCH = """(bool c, int64[n] a, int64[n] b) => (int64[n] y) {
    y = If(c) <then_branch = t () => (int64[n] q) { q = Div(a, b) },
               else_branch = e () => (int64[n] s) { s = Add(a, b) }> }"""


def test_an_odd_op_in_a_loop_leaves_the_heavy_one_native():
    session = tw.Session(parse(LOOP))
    where = {node: part.engine for part in session.backend for node in part.nodes}
    assert (where["odd"], where["heavy"]) == ("reference", "onnxruntime")
    assert "it holds Pow node 'odd'" in session.explain()
    results = session.run((40, [3], [[2.0]]))
    assert results["y"].item() == 2.0**41
    assert results["powers"].tolist() == [[3**i] for i in range(40)]
    assert session.run((0, [3], [[2.0]]))["powers"].numpy().shape == (0, 1)


def test_a_loop_that_python_drives_stops_at_its_timeout():
    with pytest.raises(tw.TimeoutError):
        tw.Session(parse(LOOP)).run((2**40, [1], [[1.0]]), timeout=0.05)


def test_a_scan_keeps_its_axes_and_directions():
    model = parse("""(int64[2] start, int64[2, 3] x) => (int64[2] last, int64[2, 3] all) {
        last, all = Scan(start, x) <num_scan_inputs = 1, scan_input_axes = [1],
            scan_input_directions = [1], scan_output_axes = [-1], scan_output_directions = [1],
            body = body (int64[2] s, int64[2] e) => (int64[2] t, int64[2] u) {
                t = Pow(s, e)  u = Identity(t) }> }""")
    results = tw.Session(model).run(([2, 3], [[1, 2, 3], [3, 13, 1]]))
    assert results["all"].tolist() == [[64, 64, 8], [3**39, 3**13, 3]]


def test_a_branch_is_repaired_in_place():
    session = tw.Session(parse(BRANCH), "onnxruntime")
    lowest = np.iinfo(np.int64).min
    assert len(session.backend) == 1
    assert session.run((True, [lowest, 7], [-1, -1]))["y"].tolist() == [lowest, -7]


@needs_openvino
def test_a_branch_on_openvino_has_its_own_guards():
    session = tw.Session(parse(BRANCH), "openvino")
    assert {part.engine for part in session.backend} == {"openvino"}
    assert session.run((False, [7], [0]))["y"].tolist() == [7]
    with pytest.raises(tw.RunError, match="by zero"):
        session.run((True, [7], [0]))


def test_a_function_with_a_body_is_planned_as_its_loop():
    model = parse("""(seq(int64[1]) s) => (seq(int64[1]) t) {
        t = SequenceMap(s) <body = body (int64[1] x) => (int64[1] y) { y = Pow(x, x) }> }""")
    results = tw.Session(model).run(([[15], [2]],))["t"].item()
    assert [array.tolist() for array in results] == [[15**15], [4]]
