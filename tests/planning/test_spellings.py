"""Models that are old or unusually written mean the same on every engine, and when called."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx.numpy_helper import from_array

import tensorwright as tw
from tests.support.engines import NATIVE_ENGINES, needs_openvino
from tests.support.models import NEGATE, parse

WAYS = pytest.mark.parametrize("way", [*NATIVE_ENGINES, "reference", "called"])
X = np.float32([-1, 2])


def run(proto, way, **inputs):
    model = tw.load(proto)
    if way == "called":
        fields = model.signature.inputs.values()
        model = tw.Model.from_outputs(
            model(tuple(tw.placeholder(f.dtype, f.shape, f.name) for f in fields))
        )
    with tw.Session(model, "auto" if way == "called" else way) as session:
        return session.run(inputs)["y"].numpy()


def unoptimised(proto, **inputs):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(proto.SerializeToString(), options).run(None, inputs)[0]


@WAYS
def test_a_size_of_minus_one_is_unknown(way):
    proto = parse(
        "(float[n] x) => (int64[1] y) <int64[2] p = {1, 1}> { a = Pad(x, p) y = Shape(a) }"
    )
    proto.graph.input[0].type.tensor_type.shape.dim[0].dim_value = -1
    assert run(proto, way, x=X) == [4]


@WAYS
@pytest.mark.parametrize("size", ["n", "?"])
def test_shapes_left_from_a_fixed_input_are_not_believed(way, size):
    proto = parse(f"(float[{size}] x) => (int64[1] y) <float[1] a> {{ a = Neg(x) y = Shape(a) }}")
    assert run(proto, way, x=X) == [2]


@WAYS
@pytest.mark.parametrize("opset", [18, 21])
def test_a_function_has_its_default_attributes(way, opset):
    graph = f"""(float[2] x) => (float[2] y) {{ y = local.Leak(x) }}
        <domain: "local", opset_import: ["": {opset}]>
        Leak <slope: float = 0.5> (x) => (y) {{ y = LeakyRelu<alpha: float = @slope>(x) }}"""
    assert run(parse(graph, imports=', "local": 1'), way, x=X).tolist() == [-0.5, 2]


@WAYS
@pytest.mark.parametrize("domain", ["", "ai.onnx"])
def test_the_highest_import_of_a_domain_holds(way, domain):
    proto = parse(
        "(float[1, 2, 2] x) => (float[1, 2, 2] y) { y = Softmax(x) }", 13, f', "{domain}": 11'
    )
    assert (run(proto, way, x=np.zeros((1, 2, 2), np.float32)) == 0.5).all()


@WAYS
@pytest.mark.parametrize("ir_version", [3, 10])
def test_a_branchs_own_constant_hides_an_outer_one(way, ir_version):
    listed = "float w" if ir_version == 3 else ""
    graph = f"""(float[2] x, bool c) => (float[2] y) <float w = {{10}}> {{
        t = Add(x, w)
        y = If(c) <then_branch = a ({listed}) => (float[2] o) <float w = {{1}}> {{ o = Add(t, w) }},
                   else_branch = b () => (float[2] o) {{ o = Add(t, w) }}>
    }}"""
    proto = parse(graph, 8)
    proto.ir_version = ir_version
    assert [run(proto, way, x=X, c=c)[0] for c in (True, False)] == [10, 19]


@pytest.mark.parametrize("way", ["auto", "reference", "called"])
@pytest.mark.parametrize(
    ("opset", "constants", "node"),
    [
        (11, "", "Softmax(x)"),
        (11, "", "LogSoftmax<axis = 2>(x)"),
        (11, "", "Hardmax(x)"),
        (9, "float[4] s = {1, 2, 3, 4}", "BatchNormalization<momentum = 0.9>(x, s, s, s, s)"),
        (10, "float[4] s = {1, 1, 0.6, 1.5}", "Resize(x, s)"),
        (10, "float[1, 4] r = {0, 0, 3, 3}, int64[1] i = {0}", "RoiAlign(x, r, i)"),
    ],
)
def test_an_old_operator_keeps_its_meaning(way, opset, constants, node):
    graph = f"(float[1, 4, 4, 4] x) => (float[a, b, c, d] y) <{constants}> {{ y = {node} }}"
    proto, x = parse(graph, opset), np.random.default_rng(0).random((1, 4, 4, 4), np.float32)
    np.testing.assert_allclose(run(proto, way, x=x), unoptimised(proto, x=x), atol=1e-5)


@pytest.mark.parametrize(
    "middle",
    [
        "m = Gemm(d, w) r = QuantizeLinear(m, fine, zero)",
        "r = QuantizeLinear(d, fine, zero)",
    ],
)
def test_nothing_is_quantised_but_what_the_model_says(middle):
    proto = parse(f"""(float[1, 2] x) => (float[1, 2] y)
        <float one = {{1}}, float fine = {{0.01}}, uint8 zero = {{0}},
         float[2, 2] w = {{100, 0.003, 0.003, 0.3}}> {{
        a = Abs(x) q = QuantizeLinear(a, one, zero) d = DequantizeLinear(q, one, zero)
        {middle}
        s = DequantizeLinear(r, fine, zero) y = Neg(s)
    }}""")
    x = np.float32([[0.4, 1.4]])
    np.testing.assert_allclose(run(proto, "auto", x=x), unoptimised(proto, x=x), atol=1e-6)


@pytest.mark.parametrize("engine", NATIVE_ENGINES)
def test_any_byte_but_zero_is_true(engine):
    mask = np.uint8([[0, 255]]).view(bool)  # As Pillow gives a one-bit image.
    graph = "(bool[n, 2] x) => (int32[n, 2] y) { y = Cast<to = 6>(x) }"
    with tw.Session(parse(graph), engine) as session:
        results = [session.run({"x": x})["y"] for x in (mask, mask, tw.tensor(mask))]
        results += (result["y"] for result in session.map([{"x": mask[0]}] * 3))
    assert [result.numpy().ravel().tolist() for result in results] == [[0, 1]] * 6


@needs_openvino
def test_openvino_is_not_given_a_subnormal_constant():
    proto = parse("(float[2] x) => (float[2] y) { y = Mul(x, w) }")
    proto.graph.initializer.append(from_array(np.float32(1e-39), "w"))
    with pytest.raises(tw.ModelError, match="subnormal"):
        tw.Session(proto, "openvino")


@needs_openvino
def test_openvino_reads_a_model_with_two_imports_and_no_producer():
    assert run(parse(NEGATE, imports=', "ai.onnx.ml": 3'), "openvino", x=X).tolist() == [1, -2]


def test_a_sparse_initializer_may_be_in_a_data_file(tmp_path):
    values = from_array(np.float32([5]), "w")
    (tmp_path / "w.bin").write_bytes(values.raw_data)
    onnx.external_data_helper.set_external_data(values, "w.bin")
    values.ClearField("raw_data")
    proto = parse("(float[2] x) => (float[2] y) { y = Add(x, w) }")
    proto.graph.sparse_initializer.add(values=values, indices=from_array(np.int64([1])), dims=[2])
    (tmp_path / "m.onnx").write_bytes(proto.SerializeToString())
    assert run(tmp_path / "m.onnx", "auto", x=X).tolist() == [-1, 7]
