"""Convolutions whose filters are integers already, and what stands around them."""

import logging
from functools import partial
from types import SimpleNamespace

import numpy as np
import onnx
import onnx.reference
import onnx_ir as ir
import pytest

import tensorwright as tw
from tensorwright._compiler.binary import Binary
from tensorwright._compiler.graph.nodes import Concat, Convolution, Pool
from tensorwright._compiler.graph.traversal import ordered
from tensorwright._compiler.kernels.formats import choose_format
from tensorwright._compiler.llvm import jit
from tensorwright._planning.decomposition import decomposed
from tests.compiler.support import RUNNABLE, compiled, functions_in, network_of
from tests.compiler.test_quantized import MICROSOFT, assert_narrow, integers, node
from tests.compiler.test_quantized import model_of as open_model_of
from tests.support.importing import assert_close, interpreted, on_bare_onnxruntime
from tests.support.models import loaded

# The input's shape, the filters' shape, and the attributes.
LAYERS = {
    "direct": ((2, 67, 5, 6), (72, 67, 3, 3), {"pads": [1, 2, 0, 1], "dilations": [1, 2]}),
    "stem": ((1, 3, 9, 11), (20, 3, 5, 3), {"pads": [2, 1, 2, 1], "strides": [2, 2]}),
    "depthwise": ((2, 21, 6, 9), (21, 1, 3, 3), {"pads": [1] * 4, "group": 21}),
    "small groups": ((1, 24, 4, 9), (24, 2, 3, 3), {"pads": [1] * 4, "group": 12}),
    "groups": ((1, 54, 4, 3), (210, 18, 3, 1), {"pads": [1, 0, 1, 0], "group": 3}),
    "sound": ((2, 16, 30), (8, 16, 4), {"pads": [3, 0], "strides": [3]}),
    "one pixel": ((3, 1100, 1, 1), (70, 1100, 1, 1), {}),
}
QUICK = ("direct", "stem", "depthwise")


def each_layer(*others):
    """The first few layers on this processor, and in the slow tests all of them on any."""
    slow = [(x, None) for x in LAYERS if x not in QUICK]
    slow += [(x, processor) for processor in RUNNABLE if processor in others for x in LAYERS]
    cases = [(x, None) for x in QUICK] + [pytest.param(*x, marks=pytest.mark.slow) for x in slow]
    return pytest.mark.parametrize(("layer", "processor"), cases)


def model_of(nodes, feeds, stored, result=np.float32):
    """Only the number of rows is open."""
    model = open_model_of(nodes, feeds, stored, result)
    for declared, x in zip(model.graph.input, feeds.values(), strict=True):
        declared.type.tensor_type.shape.dim[1].dim_value = x.shape[1]
    return model


def exact(x, w, **attributes):
    """In float64, which holds these sums, by ONNX's own evaluator."""
    model = model_of([node("Conv", "x w", **attributes)], {"x": x}, {"w": w}, np.float64)
    return onnx.reference.ReferenceEvaluator(model).run(None, {"x": x})[0]


def by_filter(values, w):
    return values.astype(float).reshape(-1, *[1] * (w.ndim - 1))


@each_layer("avx2", "neon")
def test_sums_are_exact_at_the_extremes(layer, processor):
    random, (shape, filters, attributes) = np.random.default_rng(0), LAYERS[layer]
    pixels, weights = ("u1", "i1") if len(layer) % 2 else ("i1", "u1")
    x = integers(random, pixels, *shape, extreme=True)
    w = integers(random, weights, *filters, extreme=True)
    x[0, :, :2], w[0], w[1] = x.max(), w.max(), w.min()
    stored = {"w": w, "a": x.dtype.type(101), "b": integers(random, weights, len(w))}
    model = model_of([node("ConvInteger", "x w a b", **attributes)], {"x": x}, stored, np.int32)
    expected = exact(x - 101.0, w - by_filter(stored["b"], w), **attributes)
    np.testing.assert_array_equal(compiled(model, processor)({"x": x})["y"], expected)
    if processor is None:
        np.testing.assert_array_equal(interpreted(model, {"x": x})["y"], expected)


@pytest.mark.parametrize("layer", ["direct", "groups", "sound"])
def test_an_engine_that_lacks_the_operator_gets_a_product(layer):
    random, (shape, filters, attributes) = np.random.default_rng(0), LAYERS[layer]
    x, w = integers(random, "i1", *shape), integers(random, "u1", *filters)
    model = model_of([node("ConvInteger", "x w", **attributes)], {"x": x}, {"w": w}, np.int32)
    [source] = loaded(model)._ir.graph
    source.version = 21
    parts = decomposed(source)
    feeds = {value.name: x if value.dtype.is_signed() else w for value in parts.graph.inputs}
    [found] = on_bare_onnxruntime(ir.to_proto(parts), feeds).values()
    np.testing.assert_array_equal(found, exact(x * 1.0, w * 1.0, **attributes))


@each_layer()
def test_padding_takes_a_zero_point_that_the_call_computes(layer, processor):
    random, (shape, filters, attributes) = np.random.default_rng(0), LAYERS[layer]
    feeds = {"x": random.standard_normal(shape, np.float32)}
    nodes = [
        node("DynamicQuantizeLinear", "x", "q s z"),
        node("ConvInteger", "q w z", **attributes),
    ]
    model = model_of(nodes, feeds, {"w": integers(random, "i1", *filters) // 2}, np.int32)
    found = compiled(model, processor)(feeds)["y"]
    np.testing.assert_array_equal(found, interpreted(model, feeds)["y"])


@each_layer()
def test_float_pixels_meet_filters_that_stay_bytes(layer, processor):
    random, (shape, filters, attributes) = np.random.default_rng(0), LAYERS[layer]
    x, w = random.standard_normal(shape, np.float32), integers(random, "u1", *filters)
    stored = {"q": w, "s": random.random(len(w), np.float32), "z": integers(random, "u1", len(w))}
    nodes = [node("DequantizeLinear", "q s z", "w", axis=0), node("Conv", "x w", **attributes)]
    model = model_of(nodes, {"x": x}, stored)
    floats = (w - by_filter(stored["z"], w)) * by_filter(stored["s"], w)
    expected = exact(x.astype(float), floats, **attributes).astype(np.float32)
    assert_close(compiled(model, processor)({"x": x}), {"y": expected})
    if layer == "direct":
        assert_narrow(model, w.size, most=1.6)


@pytest.mark.parametrize(("dtype", "zero"), [("u1", 3), ("i1", -128), ("i1", 126)])
@pytest.mark.parametrize("scale", [0.1, 3e-7, 2.0**-70])
def test_a_network_rounds_as_the_standard_does(dtype, zero, scale):
    """Every tie, its neighbours and the infinities, though no division is made."""
    ties = (np.arange(-300, 300) + 0.5).astype(np.float32) * np.float32(scale)
    far = [np.inf, -np.inf, 3e38, -3e38, 0, 1e-45, *(np.float32(scale) * 2.0 ** np.arange(20, 34))]
    values = [ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf), far]
    x = np.concatenate(values, dtype=np.float32).reshape(1, 2, -1)
    stored = {
        "s": np.float32(scale),
        "z": np.array(zero, dtype),
        "w": np.eye(2, dtype="i1")[..., None],
    }
    nodes = [node("QuantizeLinear", "x s z", "q"), node("ConvInteger", "q w")]
    with np.errstate(over="ignore"):
        expected = np.clip(
            np.rint(x / stored["s"]) + zero, np.iinfo(dtype).min, np.iinfo(dtype).max
        )
    found = compiled(model_of(nodes, {"x": x}, stored, np.int32))({"x": x})["y"]
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize(
    ("dtype", "processor"),
    [("i1", None), *(pytest.param("u1", x, marks=pytest.mark.slow) for x in RUNNABLE)],
)
def test_an_activation_between_bytes_is_a_table(dtype, processor):
    feeds = {"x": np.arange(256 * 3).astype(dtype).reshape(1, 3, 256)[..., :255]}
    stored = {"s": np.float32(0.03), "t": np.float32(1 / 255), "z": np.array(100, dtype)}
    stored |= {"w": np.eye(35, 3, dtype="i1")[..., None], "o": np.int8(0), "one": np.float32(1)}
    nodes = [
        node("QLinearConv", "x s z w one o s z", "a"),
        node("QLinearSigmoid", "a s z t z", "b", **MICROSOFT),
        node("QLinearMul", "a s z b t z s z", **MICROSOFT),
    ]
    model = model_of(nodes, feeds, stored, dtype)
    found = compiled(model, processor)(feeds)["y"]
    np.testing.assert_array_equal(found, interpreted(model, feeds)["y"])
    assert "Sigmoid" not in functions_in(model)


@pytest.mark.parametrize(
    ("operator", "axis", "attributes"),
    [
        ("Conv", 0, {"auto_pad": "SAME_UPPER"}),
        pytest.param("ConvTranspose", 1, {"pads": [1, 0, 0, 1]}, marks=pytest.mark.slow),
        pytest.param("ConvTranspose", 1, {"group": 2}, marks=pytest.mark.slow),
    ],
)
def test_convolutions_that_their_rules_rewrite_are_exact_too(operator, axis, attributes):
    random = np.random.default_rng(0)
    feeds = {"x": integers(random, "i1", 2, 18, 5, 6)}
    stored = {"s": np.float32(0.5), "z": np.int8(9), "q": integers(random, "u1", 18, 18, 3, 3)}
    stored |= {"t": np.float32(2.0 ** random.integers(-3, 3, 18)), "b": integers(random, "u1", 18)}
    nodes = [
        node("DequantizeLinear", "x s z", "d"),
        node("DequantizeLinear", "q t b", "w", axis=axis),
        node(operator, "d w", strides=[2, 2], **attributes),
    ]
    model = model_of(nodes, feeds, stored)
    for axis in (2, 3):
        model.graph.input[0].type.tensor_type.shape.dim[axis].dim_param = f"side{axis}"
    found = ordered(network_of(model).roots.values())
    assert {x.dtype.name for x in found if isinstance(x, Convolution)} == {"int32"}
    np.testing.assert_array_equal(compiled(model)(feeds)["y"], interpreted(model, feeds)["y"])


@pytest.mark.parametrize(("dtype", "shift"), [("u1", 255), ("u1", -5), ("i1", 128), ("u1", None)])
def test_pixels_may_be_shifted_by_more_than_a_byte_holds(dtype, shift):
    """Written out by hand, the shift looks like a zero point, but could not pad the bytes."""
    random = np.random.default_rng(0)
    feeds = {"x": integers(random, dtype, 1, 4, 3, 3)}
    stored = {"s": np.float32(0.5), "q": integers(random, "i1", 8, 4, 3, 3)}
    nodes = [
        node("Cast", "x", "a", to=onnx.TensorProto.INT32),
        node("ReduceSum", "a", "z", keepdims=0)
        if shift is None
        else node("Constant", "", "z", value=onnx.numpy_helper.from_array(np.int32(shift))),
        node("Sub", "a z", "b"),
        node("Cast", "b", "c", to=onnx.TensorProto.FLOAT),
        node("Mul", "c s", "d"),
        node("DequantizeLinear", "q s", "w"),
        node("Conv", "d w", pads=[1] * 4),
    ]
    model = model_of(nodes, feeds, stored)
    assert_close(compiled(model)(feeds), on_bare_onnxruntime(model, feeds))


@pytest.mark.parametrize(("operator", "shape"), [("Conv", (8, 8, 1, 1)), ("MatMul", (8, 8))])
def test_zero_points_for_each_input_are_not_taken_for_those_of_each_output(operator, shape):
    random = np.random.default_rng(0)
    feeds = {"x": random.standard_normal(shape, np.float32)}
    stored = {
        "q": integers(random, "i1", *shape),
        "s": np.float32(1),
        "z": np.arange(8, dtype="i1"),
    }
    axis = int(operator == "Conv")
    nodes = [node("DequantizeLinear", "q s z", "w", axis=axis), node(operator, "x w")]
    with pytest.raises(tw.ModelError, match="not stored in a form that is compiled"):
        tw.Session(model_of(nodes, feeds, stored), "fused")


@pytest.mark.parametrize("shape", [(1, 8), (8, 1)])
def test_a_matrix_of_scales_needs_a_block_size(shape):
    feeds = {"x": np.ones((2, 8), np.float32)}
    stored = {"q": np.ones((8, 8), "i1"), "s": np.ones(shape, np.float32)}
    nodes = [node("DequantizeLinear", "q s", "w"), node("MatMul", "x w")]
    with pytest.raises(tw.ModelError, match="neither a scalar nor a vector"):
        tw.Session(model_of(nodes, feeds, stored), "fused")


@pytest.mark.parametrize("scale", [0.07, pytest.param(-0.07, marks=pytest.mark.slow)])
def test_bytes_are_pooled_and_moved_before_they_become_floats(scale):
    random = np.random.default_rng(0)
    feeds = {"x": integers(random, "i1", 2, 5, 6, 7)}
    stored = {"s": np.float32(scale), "t": np.float32(0.05), "z": np.int8(-9), "o": np.int8(0)}
    stored |= {"w": integers(random, "i1", 20, 5, 1, 1), "u": np.float32(0.005)}
    stored |= {"one": [1], "end": [18], "twice": np.float32([1, 1, 2, 2])}
    nodes = [
        node("QLinearConv", "x t z w u o t z", "a"),
        node("DequantizeLinear", "a s z", "b"),
        node("MaxPool", "b", "c", kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4),
        node("Slice", "c one end one", "d"),
        node("Concat", "d c", "e", axis=1),
        node("QuantizeLinear", "e t z", "f"),
        node("DequantizeLinear", "f t z", "g"),
        node("Resize", "g - twice", "h"),
        node("QuantizeLinear", "h t z"),
    ]
    model = model_of(nodes, feeds, stored, np.int8)
    np.testing.assert_array_equal(compiled(model)(feeds)["y"], interpreted(model, feeds)["y"])
    moves = (x for x in ordered(network_of(model).roots.values()) if isinstance(x, Pool | Concat))
    assert all(x.dtype == np.uint8 for x in moves) == (scale > 0)


def float_network():
    """A stem, a pool, two blocks with residuals, a gate, a join and a classifier."""
    random, nodes, stored = np.random.default_rng(0), [], {}

    def convolution(x, y, *shape, **attributes):
        scale = np.float32(np.prod(shape[1:]) ** -0.5)
        stored[f"w{y}"] = random.standard_normal(shape, np.float32) * scale
        stored[f"b{y}"] = random.standard_normal(shape[0], np.float32) / 4
        nodes.append(node("Conv", f"{x} w{y} b{y}", y, pads=[shape[-1] // 2] * 4, **attributes))

    convolution("x", "a", 64, 3, 3, 3)
    pool = {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1] * 4}
    nodes += [node("Relu", "a", "b"), node("MaxPool", "b", "c", **pool)]
    convolution("c", "d", 64, 64, 3, 3)
    nodes.append(node("Add", "d c", "e"))
    convolution("e", "f", 64, 1, 3, 3, group=64)
    nodes += [node("HardSwish", "f", "g"), node("GlobalAveragePool", "g", "h")]
    convolution("h", "i", 64, 64, 1, 1)
    nodes += [
        node("Sigmoid", "i", "j"),
        node("Mul", "g j", "k"),
        node("Concat", "k e", "l", axis=1),
    ]
    convolution("l", "m", 128, 128, 3, 3)
    nodes += [node("GlobalAveragePool", "m", "n"), node("Flatten", "n", "o")]
    stored |= {"w": random.standard_normal((64, 128), np.float32), "bias": np.ones(64, np.float32)}
    nodes.append(node("Gemm", "o w bias", transB=1))
    feeds = {"x": random.standard_normal((3, 3, 12, 12), np.float32)}
    return model_of(nodes, feeds, stored), feeds, sum(x.size for x in stored.values())


@pytest.mark.parametrize(
    ("form", "kind"),
    [
        ("QDQ", "QInt8"),
        pytest.param("QOperator", "QUInt8", marks=pytest.mark.slow),
        pytest.param("QOperator", "QInt8", marks=pytest.mark.slow),
        pytest.param("dynamic", "QUInt8", marks=pytest.mark.slow),
    ],
)
def test_networks_that_the_quantisers_wrote(form, kind, tmp_path, monkeypatch):
    from onnxruntime import quantization as tools

    monkeypatch.setattr(logging.root, "handlers", logging.root.handlers[:])
    (model, feeds, weights), path = float_network(), tmp_path / "quantized.onnx"
    onnx.save(model, source := tmp_path / "float.onnx")
    if form == "dynamic":
        tools.quantize_dynamic(source, path, weight_type=tools.QuantType[kind])
    else:
        calls = SimpleNamespace(get_next=partial(next, iter([feeds]), None))
        options = {"per_channel": True, "activation_type": tools.QuantType[kind]}
        tools.quantize_static(source, path, calls, tools.QuantFormat[form], **options)
    with tw.Session(path) as session:
        assert [part.engine for part in session.backend] == ["fused"]
        assert "the file's int8 in 4 convolutions" in str(session.explain())
        found = {"y": session.run(feeds)["y"].numpy()}
        rows = [row["y"].numpy() for row in session.map({"x": x} for x in feeds["x"])]
        alone = [session.run({"x": x[None]})["y"].numpy()[0] for x in feeds["x"]]
    np.testing.assert_array_equal(rows, alone)
    assert np.array_equal(found["y"], alone) == (form != "dynamic")
    # A value that is quantised again may land on the next step.
    assert_close(found, interpreted(path, feeds), 1e-2)
    with tw.Session(path, "onnxruntime") as session:
        assert_close(found, {"y": session.run(feeds)["y"].numpy()}, 2e-2)
    assert_narrow(path, weights, most=1.15)


def test_layers_that_differ_only_in_their_scales_share_code():
    def kernels(layers):
        random, nodes, stored = np.random.default_rng(0), [], {}
        for at in range(layers + 1):
            stored |= {f"s{at}": np.float32(0.1 + at), f"z{at}": np.int8(at - 2)}
            stored[f"w{at}"] = integers(random, "i1", 32, 32)
            nodes += [
                node("QuantizeLinear", f"x{at} s{at} z{at}", f"q{at}"),
                node("DequantizeLinear", f"q{at} s{at} z{at}", f"d{at}"),
                node("DequantizeLinear", f"w{at} s0", f"v{at}"),
                node("MatMul", f"d{at} v{at}", f"x{at + 1}" if at < layers else "y"),
            ]
        model, host = model_of(nodes, {"x0": np.zeros((1, 32), "f")}, stored), jit.host()
        binary = Binary(network_of(model), host, partial(choose_format, "float32", host))
        return len({kernel.signature() for kernel in binary.kernels})

    assert kernels(5) == kernels(1)


@pytest.mark.slow
def test_filters_that_cannot_stay_narrow_are_left_to_an_engine():
    random = np.random.default_rng(0)
    feeds = {"x": random.standard_normal((1, 64, 5, 5), np.float32)}
    stored = {"q": integers(random, "i1", 64, 64, 3, 3), "s": random.random(64, np.float32)}
    nodes = [node("DequantizeLinear", "q s", "w", axis=1), node("Conv", "x w")]
    with tw.Session(model := model_of(nodes, feeds, stored)) as session:
        assert [part.engine for part in session.backend] == ["onnxruntime"]
        assert_close({"y": session.run(feeds)["y"].numpy()}, interpreted(model, feeds))
