"""Files whose weights are integers already, and tables that are held narrow."""

import logging

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import tensorwright as tw
from tensorwright._compiler.binary import Binary
from tensorwright._compiler.graph.nodes import Attention
from tensorwright._compiler.kernels.convolution import ConvolutionKernel
from tensorwright._compiler.kernels.dense import DenseKernel
from tensorwright._compiler.kernels.formats import choose_format
from tensorwright._compiler.llvm import jit
from tests.compiler.support import PROCESSORS, RUNNABLE, arrays, compiled, network_of
from tests.support.importing import assert_close, interpreted, on_bare_onnxruntime

INT4, UINT4 = (helper.tensor_dtype_to_np_dtype(x) for x in (onnx.TensorProto.INT4, 21))
MICROSOFT = {"domain": "com.microsoft"}
OTHERS = [pytest.param(name, marks=pytest.mark.slow) for name in RUNNABLE]
each_processor = pytest.mark.parametrize("processor", [None, *OTHERS])


def model_of(nodes, feeds, stored, result=np.float32):
    """Each input's first two axes are open."""

    def declared(name, dtype, shape):
        kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        return helper.make_tensor_value_info(name, kind, shape)

    inputs = [declared(n, x.dtype, ["n", "t", *x.shape[2:]][: x.ndim]) for n, x in feeds.items()]
    weights = [numpy_helper.from_array(np.asarray(x), name) for name, x in stored.items()]
    graph = helper.make_graph(nodes, "g", inputs, [declared("y", result, None)], weights)
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def node(operator, inputs, outputs="y", **attributes):
    names = ["" if name == "-" else name for name in inputs.split()]
    return helper.make_node(operator, names, outputs.split(), **attributes)


def integers(random, dtype, *shape, extreme=False):
    low, high = {INT4: (-8, 7), UINT4: (0, 15)}.get(np.dtype(dtype)) or (
        np.iinfo(dtype).min,
        np.iinfo(dtype).max,
    )
    values = random.choice([low, high], shape) if extreme else random.integers(low, high + 1, shape)
    return values.astype(dtype)


def assert_narrow(model, count, precision="float32", *, most):
    """All the constants that the kernels read take at most so many bytes for each weight."""
    host = jit.host()
    binary = Binary(network_of(model, precision), host, lambda x: choose_format(precision, host, x))
    held = {
        x.array.ctypes.data: x.array.nbytes
        for k in binary.kernels
        for x in k.buffers
        if x.array is not None
    }
    assert any(isinstance(kernel, DenseKernel | ConvolutionKernel) for kernel in binary.kernels)
    assert sum(held.values()) / count < most


@each_processor
@pytest.mark.parametrize(
    ("tokens", "weights", "zeros", "largest"),
    [("u1", "i1", (), 127), ("i1", "u1", (70,), 255), ("u1", "i1", (70,), 64)],
)
def test_products_of_bytes_are_exact_at_the_extremes(processor, tokens, weights, zeros, largest):
    random = np.random.default_rng(0)
    x = integers(random, tokens, 2, 7, 1027, extreme=True)
    w = integers(random, weights, 1027, 70, extreme=True)
    x[0, 0], w[:, 0], w[:, 1] = x.max(), w.max(), w.min()
    w = w.clip(-64, 64) if largest == 64 else w
    stored = {"w": w, "a": x.dtype.type(3), "b": integers(random, weights, *zeros)}
    model = model_of([node("MatMulInteger", "x w a b")], {"x": x}, stored, np.int32)
    expected = (x.astype(int) - 3) @ (w.astype(int) - stored["b"])
    np.testing.assert_array_equal(compiled(model, processor)({"x": x})["y"], expected)


def block_model(bits=4, block=32, zeros=None, inputs=96, outputs=70, dtype="f4", **attributes):
    random, count = np.random.default_rng(0), -(-inputs // block)
    x = random.standard_normal((2, 7, inputs)).astype(dtype)
    stored = {
        "w": integers(random, "u1", outputs, count, block * bits // 8),
        "s": random.normal(size=(outputs, count)).astype(dtype) / 64,
        "b": random.normal(size=outputs).astype(dtype),
    }
    if zeros == "packed":
        stored["z"] = integers(random, "u1", outputs, -(-count * bits // 8))
    elif zeros:
        stored["z"] = random.uniform(0, 2**bits, (outputs, count)).astype(dtype)
    sizes = {"K": inputs, "N": outputs, "bits": bits, "block_size": block}
    operands = f"x w s {'z' if zeros else '-'} - b"
    product = node("MatMulNBits", operands, **MICROSOFT, **sizes, **attributes)
    return model_of([product], {"x": x}, stored, dtype), {"x": x}


BLOCKS = [
    {},
    {"zeros": "packed", "inputs": 100},
    {"zeros": "floats", "block": 16},
    {"bits": 8, "block": 256, "zeros": "packed", "inputs": 512},
]


each_layout = pytest.mark.parametrize(
    ("processor", "form"),
    [
        *((None, form) for form in BLOCKS),
        *(pytest.param(name, BLOCKS[1], marks=pytest.mark.slow) for name in RUNNABLE),
    ],
)


@each_layout
def test_blocks_give_the_files_floats_with_the_same_bits_alone(processor, form):
    model, feeds = block_model(**form)
    run = compiled(model, processor)
    found = run(feeds)
    assert_close(found, interpreted(model, feeds, float64=True))
    np.testing.assert_array_equal(run({"x": feeds["x"][1:, 6:]})["y"], found["y"][1:, 6:])


@each_layout
def test_a_file_may_allow_int8_tokens(processor, form):
    model, feeds = block_model(**form, accuracy_level=4)
    x = feeds["x"]
    x[0, 0], x[0, 1], x[0, 2, :8], x[0, 3] = 0, -1, 1e4, x[0, 3] * 1e-20
    expected, run = interpreted(model, feeds, float64=True)["y"], compiled(model, processor)
    found = run(feeds)["y"]
    assert (abs(found - expected).max(axis=-1) <= 2e-2 * abs(expected).max(axis=-1)).all()
    np.testing.assert_allclose(found[0, :2], expected[0, :2], rtol=1e-4, atol=1e-4)
    np.testing.assert_array_equal(run({"x": x[1:, 6:]})["y"], found[1:, 6:])
    x[1, 0, 5] = np.nan
    assert np.isnan(run(feeds)["y"]).all(axis=-1).sum() == 1


def test_a_file_of_16_bit_floats_keeps_its_blocks():
    model, feeds = block_model(dtype="f2", inputs=512, outputs=512)
    assert_close(compiled(model)(feeds), interpreted(model, feeds), 2e-3)
    assert_narrow(model, 512 * 512, most=0.7)


@pytest.mark.parametrize("is_turned", [False, True])
@pytest.mark.parametrize(
    ("dtype", "scales", "has_zeros"),
    [("i1", (), False), ("u1", (128,), True), (INT4, (20, 128), False), (UINT4, (20, 128), True)],
)
def test_dequantised_weights_stay_narrow(dtype, scales, has_zeros, is_turned):
    random, turn = np.random.default_rng(0), np.transpose if is_turned else np.asarray
    feeds = {"x": random.standard_normal((1, 3, 630), np.float32)}
    stored = {
        "q": turn(integers(random, dtype, 630, 128)),
        "s": turn(np.float32(random.random(scales))),
        **({"z": turn(integers(random, dtype, *scales))} if has_zeros else {}),
    }
    axis = {"axis": int(is_turned), "block_size": 32} if scales[1:] else {"axis": 1 - is_turned}
    nodes = [
        node("DequantizeLinear", " ".join(stored), "d", **axis),
        node("Transpose" if is_turned else "Identity", "d", "w"),
        node("MatMul", "x w"),
    ]
    model = model_of(nodes, feeds, stored)
    assert_close(compiled(model)(feeds), interpreted(model, feeds))
    assert_narrow(model, 630 * 128, most=(0.75 if scales[1:] else 1.15))


@pytest.mark.slow
def test_weights_that_cannot_stay_narrow_are_left_to_an_engine():
    model, feeds = block_model(bits=2, inputs=512, outputs=1024)
    with tw.Session(model) as session:
        assert [part.engine for part in session.backend] == ["onnxruntime"]
        assert_close(arrays(session.run(feeds)), interpreted(model, feeds))


@pytest.mark.parametrize("dtype", ["u1", INT4, UINT4])
@pytest.mark.parametrize("has_zeros", [False, True])
def test_a_table_of_blocks(dtype, has_zeros):
    random, share = np.random.default_rng(0), 2 if dtype == "u1" else 1
    stored = {"q": integers(random, dtype, 9, 64 // share), "s": random.random((9, 4), np.float32)}
    stored |= {"z": integers(random, dtype, 9, 4 // share)} if has_zeros else {}
    feeds = {"ids": np.array([[0, 8, -1]])}
    lookup = node("GatherBlockQuantized", "q ids s" + " z" * has_zeros, **MICROSOFT, block_size=16)
    model = model_of([lookup], feeds, stored)
    expected = on_bare_onnxruntime(model, feeds)
    assert_close(interpreted(model, feeds), expected)
    assert_close(compiled(model)(feeds), expected)


@pytest.mark.parametrize(
    ("dtype", "scales", "attributes"),
    [
        ("i1", (), {}),
        ("u1", (4000,), {"axis": 0}),
        ("i1", (63,), {"axis": 1}),
        (INT4, (4000, 2), {"axis": 1, "block_size": 32}),
        (UINT4, (125, 63), {"axis": 0, "block_size": 32}),
        (INT4, (4000, 1), None),
    ],
)
def test_a_table_of_integers_stays_narrow(dtype, scales, attributes):
    random, width = np.random.default_rng(0), 64 if attributes is None else 63
    stored = {
        "q": integers(random, dtype, 4000, width),
        "s": np.float32(random.random(scales)),
        "z": integers(random, dtype, *scales),
        "w": np.eye(width, 2, dtype=np.float32),
    }
    nodes = [node("GatherBlockQuantized", "q ids s z", **MICROSOFT, block_size=64)]
    if attributes is not None:
        nodes = [node("DequantizeLinear", "q s z", "e", **attributes), node("Gather", "e ids")]
    feeds = {"ids": np.array([[0, 33, 3999, -1, -3968]])}
    model = model_of([*nodes, node("MatMul", "y w", "p")], feeds, stored)
    model.graph.output.append(helper.make_tensor_value_info("p", 1, None))
    np.testing.assert_array_equal(compiled(model)(feeds)["y"], interpreted(model, feeds)["y"])
    assert_narrow(model, 4000 * width, most=0.75 if dtype in (INT4, UINT4) else 1.15)
    with pytest.raises(tw.Error, match="out of"):
        compiled(model)({"ids": np.array([[4000]])})


@pytest.mark.parametrize("operator", ["DynamicQuantizeMatMul", "QAttention"])
def test_onnxruntimes_fused_products(operator):
    random = np.random.default_rng(0)
    feeds = {"x": random.standard_normal((2, 5, 32), np.float32)}
    stored = {
        "w": integers(random, "u1", 32, 96),
        "s": random.random(96, np.float32) / 500,
        "z": integers(random, "u1", 96),
        "b": random.random(96, np.float32),
    }
    nodes = [node(operator, "x w s z b", **MICROSOFT)]
    if operator == "QAttention":
        attention = node(operator, "q w b xs s - xz z", **MICROSOFT, num_heads=2)
        nodes = [node("DynamicQuantizeLinear", "x", "q xs xz"), attention]
    model = model_of(nodes, feeds, stored)
    assert_close(compiled(model)(feeds), on_bare_onnxruntime(model, feeds))


@pytest.mark.parametrize(
    "values", [[1, 3], [-1, -3], [-0.0, 0], [-2, 5], [-1e-45, 1e38], [1, np.nan], [-np.nan, -1]]
)
def test_a_dynamic_range_includes_zero(values):
    feeds = {"x": np.float32([values])}
    model = model_of([node("DynamicQuantizeLinear", "x", "q y z")], feeds, {})
    np.testing.assert_array_equal(compiled(model)(feeds)["y"], interpreted(model, feeds)["y"])


@pytest.fixture(scope="module")
def quantized_files(tmp_path_factory):
    """One layer, as ONNX Runtime's tools write it. A second would round what the first rounded."""
    from onnxruntime import quantization as tools
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    folder, random = tmp_path_factory.mktemp("quantized"), np.random.default_rng(0)
    feeds = {
        "x": random.standard_normal((3, 5, 512), np.float32) * np.float32([[[1]], [[3]], [[9]]])
    }
    stored = {"w": random.standard_normal((512, 512), np.float32), "b": np.ones(512, np.float32)}
    model = model_of([node("MatMul", "x w", "p"), node("Add", "p b")], feeds, stored)
    onnx.save(model, source := folder / "float.onnx")

    class Calls:
        def __init__(self):
            self.get_next = lambda calls=iter([feeds]): next(calls, None)  # noqa: B008

    handlers = logging.root.handlers[:]
    tools.quantize_dynamic(source, folder / "dynamic.onnx", per_channel=True)
    tools.quantize_dynamic(source, folder / "unsigned.onnx", weight_type=tools.QuantType.QUInt8)
    for form in tools.QuantFormat:
        tools.quantize_static(source, folder / f"{form}.onnx", Calls(), form, ["MatMul"], True)
    (blocks := MatMulNBitsQuantizer(model, block_size=32)).process()
    onnx.save(blocks.model.model, folder / "blocks.onnx")
    logging.root.handlers[:] = handlers
    return folder, feeds


@pytest.mark.parametrize("name", ["dynamic", "unsigned", "QDQ", "QOperator", "blocks"])
def test_files_that_the_quantisers_wrote(quantized_files, name):
    folder, feeds = quantized_files
    path = folder / f"{name}.onnx"
    with tw.Session(path) as session:
        assert [part.engine for part in session.backend] == ["fused"]
        found = session.run(feeds)["y"].numpy()
        rows = [row["y"].numpy() for row in session.map({"x": x} for x in feeds["x"])]
        alone = [session.run({"x": x[None]})["y"].numpy()[0] for x in feeds["x"]]
    expected = interpreted(path, feeds)["y"]
    # A result that is quantised again may land on the next step.
    assert np.isclose(found, expected, 0, 1e-5 * abs(expected).max()).mean() > 0.999
    assert_close({"y": found}, {"y": expected}, 1e-2)
    np.testing.assert_array_equal(rows, alone)
    assert np.array_equal(found, alone) == (name not in ("dynamic", "unsigned"))
    assert_narrow(path, 512 * 512, most=(0.75 if name == "blocks" else 1.1))


@pytest.mark.parametrize(
    "form", ["Add", "Mul", "QLinearAdd", "QLinearMul", "Identity Add", "Transpose Transpose Mul"]
)
def test_an_empty_batch_does_not_reach_onnxruntimes_arithmetic_on_bytes(form):
    """Its kernel takes an operand of shape [0, 1] for a scalar, and the process dies."""
    feeds, (*between, operator) = {"x": np.float32([[2], [3]])}, form.split()
    nodes = [node("QuantizeLinear", "x s z", "a"), node("QuantizeLinear", "x t z", "b")]
    if operator.startswith("QLinear"):
        nodes.append(node(operator, "a s z b t z s z", **MICROSOFT))
    else:
        nodes += [node("DequantizeLinear", "a s z", "c0"), node("DequantizeLinear", "b t z", "d")]
        nodes += [node(name, f"c{at}", f"c{at + 1}") for at, name in enumerate(between)]
        nodes += [node(operator, f"c{len(between)} d", "e"), node("QuantizeLinear", "e s z")]
    stored = {"s": np.float32(1), "t": np.float32(0.5), "z": np.uint8(0)}
    with tw.Session(model_of(nodes, feeds, stored, np.uint8)) as session:
        assert session.run(feeds)["y"].numpy().tolist() == [[4], [6 if "Add" in operator else 9]]
        assert [part.engine for part in session.backend] == ["onnxruntime"]
        assert session.run({"x": feeds["x"][:0]})["y"].numpy().shape == (0, 1)


@pytest.mark.slow
def test_attention_whose_logits_pass_through_bytes():
    feeds = {"x": np.random.default_rng(0).integers(-2, 3, (2, 9, 16)).astype(np.float32)}
    nodes = [
        node("Transpose", "x", "k", perm=[0, 2, 1]),
        node("MatMul", "x k", "a"),
        node("Cast", "a", "b", to=onnx.TensorProto.INT8),
        node("Abs", "b", "c"),
        node("Cast", "c", "d", to=onnx.TensorProto.FLOAT),
        node("Softmax", "d", "e"),
        node("QuantizeLinear", "x s z", "q"),
        node("DequantizeLinear", "q s z", "v"),
        node("MatMul", "e v"),
    ]
    model = model_of(nodes, feeds, {"s": np.float32(0.3), "z": np.int8(5)})
    assert network_of(model).census[Attention] == 1
    assert_close(compiled(model)(feeds), interpreted(model, feeds))


def language_model(is_tied):
    random = np.random.default_rng(0)
    table = random.standard_normal((5500, 200), np.float32)
    with tw.Graph():
        ids, stored = tw.placeholder(tw.Int64, ["n", "t"], "ids"), tw.constant(table)
        x = tw.take(stored, ids, axis=0)
        model = tw.Model.from_outputs({"x": x, "y": x @ table[:64].T.copy()})
    if is_tied:
        nodes = [node("Gather", "e ids", "x"), node("Transpose", "e", "w"), node("MatMul", "x w")]
        model = model_of(nodes, {"ids": np.zeros((1, 1), int)}, {"e": table})
        model.graph.output.append(helper.make_tensor_value_info("x", 1, None))
    return model, table


@pytest.mark.parametrize("is_tied", [True, False])
@pytest.mark.parametrize(
    ("precision", "size", "error"), [("float32", 4, 0), ("int16", 2, 3e-4), ("int8", 1, 2e-2)]
)
@pytest.mark.slow
def test_a_table_is_held_once_and_as_narrow_as_asked(is_tied, precision, size, error):
    model, table = language_model(is_tied)
    ids = np.array([[0, 63, 64, 5499, -1, -5500]])
    with tw.Session(model, "fused", precision=precision) as session:
        assert_close({"x": session.run({"ids": ids})["x"].numpy()}, {"x": table[ids]}, error)
        with pytest.raises(tw.Error, match="out of"):
            session.run({"ids": [[5500]]})
    if not jit.host().is_arm:  # 200 inputs are padded to 256 for int8's rotation.
        assert_narrow(model, table.size, precision, most=size + 0.4)


@pytest.mark.skipif("avx2" not in RUNNABLE, reason="it needs AVX2")
@pytest.mark.slow
def test_int8_is_a_byte_a_weight_without_vnni():
    model, table = language_model(is_tied=True)
    [layer] = (x for x in network_of(model).roots.values() if x.dim(-1) == len(table))
    assert choose_format("int8", PROCESSORS["avx2"], layer).column_bytes == 256
    found = compiled(model, "avx2", "int8")({"ids": np.arange(7)[None]})
    assert_close(found, {"x": table[None, :7], "y": table[None, :7] @ table.T}, 2e-2)
