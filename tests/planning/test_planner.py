"""Which engine gets which nodes."""

import logging

import ml_dtypes
import numpy as np
import pytest
from onnx import helper

import tensorwright as tw
from tensorwright._engines.protocol import Settings
from tensorwright._model.prepared import PreparedModel
from tensorwright._planning.compiling import compile_program
from tests.support.conformance import openvino_first
from tests.support.engines import NATIVE_ENGINES, needs_openvino
from tests.support.models import parse

# Only the reference engine computes an integer power exactly.
ODD_THEN_HEAVY = """(int64[n, 2] x, int64[n, 2] e) => (float[n, 2] y, int64[n, 2] p)
    <float[2, 2] w = {1, 2, 3, 4}> {
        [turn] t = Transpose(w)
        [odd] p = Pow(x, e)
        [cast] f = Cast<to = 1>(p)
        [heavy] m = MatMul(f, t)
        [last] y = Relu(m)
    }"""


def layout(session):
    return [(part.engine, *part.nodes) for part in session.backend]


def engines(session):
    return [part.engine for part in session.backend]


def test_an_ordinary_model_is_one_part_with_no_wrapper():
    model = tw.load(parse("(float[n] x) => (float[n] y) { y = Neg(x) }"))
    program = compile_program(PreparedModel(model), "auto", Settings())
    assert [part.engine for part in program.parts] == ["onnxruntime"]
    assert program.run.__self__.native is program.parts[0].native


def test_an_odd_op_leaves_the_heavy_part_and_its_weights_native(caplog):
    with caplog.at_level(logging.WARNING, "tensorwright"):
        session = tw.Session(parse(ODD_THEN_HEAVY))
    assert layout(session) == [
        ("reference", "odd"),
        ("onnxruntime", "turn", "cast", "heavy", "last"),
    ]
    assert "slow reference engine runs 'Pow'" in caplog.text
    assert "onnxruntime cannot take Pow node 'odd': it computes integer" in session.explain()
    results = session.run({"x": [[3, 2]], "e": [[2, 1]]})
    assert results["y"].tolist() == [[13, 35]]
    assert session.run(([[3, 2]], [[39, 1]]), outputs=["p"])["p"].tolist() == [[3**39, 2]]


@needs_openvino
def test_an_odd_op_leaves_the_heavy_part_on_the_first_engine():
    session = openvino_first(parse(ODD_THEN_HEAVY))
    assert engines(session) == ["reference", "openvino"]
    assert session.run({"x": [[3, 2]], "e": [[2, 1]]})["y"].tolist() == [[13, 35]]


def test_odd_ops_on_parallel_branches_share_a_part():
    session = tw.Session(
        parse("""(int64[n] x) => (int64[n] y) {
            a = Neg(x)  b = Pow(a, x)  c = Abs(b)
            d = Add(x, x)  e = Add(d, x)  f = Pow(x, e)  y = Add(c, f) }""")
    )
    assert engines(session) == ["onnxruntime", "reference", "onnxruntime"]
    assert session.run(([2, 3],))["y"].tolist() == [4 + 64, 27 + 3**9]


@needs_openvino
def test_light_nodes_follow_their_neighbours_to_save_parts():
    model = parse("""(float[n] x, float[1, 1] w) => (float[1, 1] y) <int64[1] one = {1}> {
        a, i = TopK(x, one)  b = Neg(a)  c, j = TopK(b, one)
        d = Unsqueeze(c, one)  y = MatMul(d, w) }""")
    session = openvino_first(model)
    assert engines(session) == ["onnxruntime", "openvino"]
    assert session.run(([1.0, 2.0], [[5.0]]))["y"].tolist() == [[-10]]


def test_only_the_parts_that_an_output_needs_are_run():
    session = tw.Session(
        parse("""(int64[n] x, int64[n] e) => (int64[n] p, int64[n] q) {
            p = Pow(x, e)  q = Div(p, e) }""")
    )
    assert session.run(([2], [0]), outputs=["p"])["p"].tolist() == [1]
    with pytest.raises(tw.RunError, match="zero"):
        session.run(([2], [0]))


def test_parts_pass_on_inputs_defaults_constants_and_sequences():
    session = tw.Session(
        parse("""(int64[2] x, int64[2] e = {2, 2}) => (int64[2] x, int64[1] k, int64[2] y)
            <int64[1] k = {7}, int64 zero = {0}> {
                s = SequenceConstruct(x, e)  first = SequenceAt(s, zero)
                p = Pow(first, e)  t = SequenceInsert(s, p, zero)  y = SequenceAt(t, zero) }""")
    )
    x = np.array([3, 4])
    results = session.run({"x": x})
    assert len(session.backend) == 3
    assert [value.tolist() for value in results.values()] == [[3, 4], [7], [9, 16]]
    assert not np.shares_memory(results["x"].numpy(), x)
    assert session.run({"x": x, "e": [1, 3]})["y"].tolist() == [3, 64]


@pytest.mark.parametrize(
    ("graph", "opset", "note"),
    [
        ("{ a = Sin(x)  r = RandomUniformLike<high = 0.0>(a)  y = Add(x, r) }", 22, "converted"),
        ("{ a = CastLike(x, x)  y = Identity(a) }", 29, "expanded"),
        ("{ a = Neg(x)  y = Neg(a) }", 6, "converted"),
        ("{ a = Neg(x)  y = Neg(a) }", 29, "2 nodes: Neg x2"),
    ],
)
def test_a_model_is_rewritten_to_stay_one_native_part(graph, opset, note):
    session = tw.Session(parse(f"(float[n] x) => (float[n] y) {graph}", opset))
    assert engines(session) == ["onnxruntime"]
    assert note in session.explain()
    np.testing.assert_allclose(session.run(([0.5, 2.0],))["y"].numpy(), [0.5, 2], rtol=1e-6)


def test_a_type_with_no_kernel_is_computed_in_a_wider_one():
    session = tw.Session(parse("(bfloat16[n] x) => (bfloat16[n] y) { y = Mul(x, x) }"))
    x = np.array([1.5, 257, np.inf], ml_dtypes.bfloat16)
    assert engines(session) == ["onnxruntime"]
    assert session.run((x,))["y"] == tw.tensor(x * x)


def test_a_models_own_functions_are_planned_inside():
    model = parse(
        """(int64[n] x) => (int64[n] y) { y = local.Tower(x) }
        <domain: "local", opset_import: ["": 21]> Tower (a) => (c) { b = Pow(a, a)  c = Neg(b) }""",
        imports=', "local": 1',
    )
    assert tw.Session(model).run(([15],))["y"].tolist() == [-(15**15)]


def test_onnxruntimes_own_operators_go_to_it_and_types_carry_through():
    model = parse(
        """(float[n] x) => (int64[n] y) {
            g = com.microsoft.Gelu(x)  h = Neg(g)  i = Cast<to = 7>(h)
            a = Abs(i)  y = Pow(a, a) }""",
        imports=', "com.microsoft": 1',
    )
    session = tw.Session(model)
    assert engines(session) == ["onnxruntime", "reference"]
    assert session.run(([15.5],))["y"].tolist() == [15**15]


def test_a_node_that_fails_to_compile_moves_alone():
    model = parse("""(string[2] x, float[2, 2] w) => (bool[2] y, float[2, 2] z) {
        [heavy] z = MatMul(w, w)
        [odd] y = RegexFullMatch<pattern = "(?=a)a+">(x) }""")
    session = tw.Session(model)
    assert sorted(layout(session)) == [("onnxruntime", "heavy"), ("reference", "odd")]
    assert "compiling it failed" in session.explain()


@pytest.mark.parametrize("engine", NATIVE_ENGINES)
def test_a_named_engine_refuses_by_node_and_exact_false_overrides(engine):
    model = parse("(int64[n] x) => (int64[n] y) { [tower] y = Pow(x, x) }")
    with pytest.raises(tw.ModelError, match=r"(?s)Pow node 'tower': .*exact=False"):
        tw.Session(model, engine)
    session = tw.Session(model, engine, exact=False)
    assert session.run(([3],))["y"].tolist() == [27]
    assert "as it is" in session.explain()


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (
            parse("(float[n] x) => (float[n] y) { [n] y = a.B(x) }", imports=', "a": 1'),
            "a.B node 'n'",
        ),
        (parse("(bool[n] x) => (bool[n] y) { y = Add(x, x) }"), "does not define it on bool"),
        (parse("(float[2, 3] x) => (float[2, 3] y) { y = MatMul(x, x) }"), "cannot compile"),
    ],
)
def test_an_invalid_model_is_an_error_and_not_the_reference_engines(model, message):
    with pytest.raises(tw.ModelError, match=message):
        tw.Session(model)


def test_an_opset_from_the_future_is_refused():
    model = parse("(float[n] x) => (float[n] y) { y = Neg(x) }")
    model.opset_import[0].version = 99
    with pytest.raises(tw.ModelError, match="opset 99"):
        tw.Session(model)


def placed(scope):
    model = parse("(float[n] x) => (float[n] y) { a = Abs(x)  [there] y = Neg(a) }")
    helper.set_metadata_props(model.graph.node[1], {"tensorwright.device": scope})
    return model


@pytest.mark.parametrize("scope", ["/device:CPU:0", "/device:CPU", "/job:localhost/device:CPU:0"])
def test_a_scope_on_the_cpu_changes_nothing(scope):
    assert engines(tw.Session(placed(scope))) == ["onnxruntime"]


@pytest.mark.parametrize("options", [{}, {"engine": "onnxruntime", "exact": False}])
@pytest.mark.parametrize("scope", ["/device:GPU:97", "/device:CPU:1", "/job:worker/device:CPU:0"])
def test_a_scope_on_a_missing_device_is_an_error(scope, options):
    with pytest.raises(tw.ModelError, match="Neg node 'there'"):
        tw.Session(placed(scope), **options)


def test_planning_leaves_the_model_unchanged():
    stored = 'k = Constant<value = int64[1] {2}>()  s = Constant<value = string[1] {"3"}>()'
    nodes = "n = Cast<to = 7>(s)  p = Pow(x, n)  q = Pow(p, x)  y = Div(q, k)"
    model = tw.load(parse(f"(int64[1] x) => (int64[1] y) {{ {stored}  {nodes} }}"))
    before = model.to_bytes()
    assert tw.Session(model).run(([2],))["y"].item() == 32
    assert model.to_bytes() == before
