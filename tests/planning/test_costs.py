"""Which element-wise regions "auto" compiles, seen through the public API."""

import numpy as np
import pytest

import tensorwright as tw
from tensorwright import Complex64, Float32, Int32, Int64, Output, UInt8, UInt64
from tensorwright._compiler.llvm import elf, jit
from tensorwright._engines.fused.regions import RegionExecutable
from tests.compiler.convnets import Net
from tests.support import hub
from tests.support.fused import assert_same
from tests.support.models import parse
from tests.support.resnet import resnet

LARGE = 1 << 20
MEAN = np.float32([0.485, 0.456, 0.406])
random = np.random.default_rng(0)


@pytest.fixture
def loops(monkeypatch):
    """The calls of compiled regions so far."""
    ran, run = [], RegionExecutable.run
    monkeypatch.setattr(
        RegionExecutable, "run", lambda self, *rest: ran.append(self) or run(self, *rest)
    )
    return ran


def floats(*shape):
    return random.standard_normal(shape, np.float32)


def only(results):
    (tensor,) = results.values()
    return tensor.numpy()


def fused_operators(session, model):
    operators = {node.name: node.op_type for node in model._ir.graph}
    parts = [part for part in session.backend if part.engine == "fused"]
    return [sorted(operators[name] for name in part.nodes) for part in parts]


def chain(x: Output[Float32], y: Output[Float32]) -> Output[Float32]:
    b = x * 0.5 + y
    return tw.sqrt(abs(b * b - x)) * y + 0.5


def numpy_chain(x, y):
    b = x * 0.5 + y
    return np.sqrt(abs(b * b - x)) * y + 0.5


def normalise(images: Output[UInt8]) -> Output[Float32]:
    return tw.permute_dims((images.cast(Float32) / 255 - MEAN) / 0.25, (0, 3, 1, 2))


def bucket(keys: Output[UInt64]) -> Output[UInt64]:
    h = (keys ^ (keys >> 30)) * 0xBF58476D1CE4E5B9
    return (h ^ (h >> 31)) % 1_000_003


def signed(x: Output[Int32], y: Output[Int32]) -> Output[Int32]:
    return tw.where(x < y, x // y, x % y) >> (y & 7)


def magnitude(a: Output[Complex64], b: Output[Complex64]) -> Output[Float32]:
    return abs(a * b)


def product(a: Output[Complex64], b: Output[Complex64]) -> Output[Complex64]:
    return a * b + a


def run_large(function, *arrays):
    names = function.__code__.co_varnames[: len(arrays)]
    dims = ("n", "height", "width", 3)[: arrays[0].ndim]
    with tw.Session(tw.trace(function, shapes=dict.fromkeys(names, dims))) as session:
        return only(session.run(arrays))


def test_each_typical_job_is_one_exact_loop(loops):
    x, y = floats(LARGE), floats(LARGE)
    assert_same(run_large(chain, x, y), numpy_chain(x, y))
    images = random.integers(0, 256, (3, 301, 299, 3), np.uint8)
    expected = ((images.astype(np.float32) / 255 - MEAN) / 0.25).transpose(0, 3, 1, 2)
    assert_same(run_large(normalise, images), expected)
    keys = random.integers(0, 1 << 64, LARGE, np.uint64)
    assert_same(run_large(bucket, keys), bucket(keys))
    x, y = x.view(np.int32), y.view(np.int32) % 99 * 2 - 99
    assert_same(run_large(signed, x, y), np.where(x < y, x // y, x % y) >> (y & 7))
    assert len(loops) == 4


@pytest.mark.parametrize("function", [magnitude, product])
def test_complex_arithmetic_is_one_loop_within_four_ulp(function, loops):
    a, b = (floats(2 * LARGE).view(np.complex64) for _ in range(2))
    exact = function(a.astype(complex), b.astype(complex))
    scale = np.maximum(abs(a * b), abs(a) * (function is product))
    assert (abs(run_large(function, a, b) - exact) <= 4 * np.spacing(scale)).all()
    assert len(loops) == 1


def test_a_magnitude_neither_overflows_nor_loses_nan_and_subnormals():
    a = np.complex64([3e37 + 4e37j, 3e-44 + 4e-44j, complex(np.nan, 1), 0]).repeat(LARGE // 4)
    np.testing.assert_allclose(run_large(magnitude, a, np.ones_like(a)), abs(a), 1e-6, 2e-45)


def test_small_calls_run_no_loop_and_compile_none(loops):
    with tw.Session(tw.trace(chain, shapes={"x": ("n",), "y": ("n",)})) as session:
        for size, expected_loops in [(5, 0), (LARGE, 1), (1000, 1)]:
            x, y = floats(size), floats(size)
            assert_same(only(session.run((x, y))), numpy_chain(x, y))
            assert len(loops) == len(session.backend) - 1 == expected_loops
        explanation = session.explain()
    assert "Large calls take another plan" in explanation
    assert "runs on fused, 8 nodes" in explanation


@pytest.mark.parametrize(("size", "engines"), [(1000, ["onnxruntime"]), (LARGE, ["fused"])])
def test_with_fixed_shapes_there_is_one_plan(size, engines):
    with tw.Session(tw.trace(chain, shapes={"x": (size,), "y": (size,)})) as session:
        assert [part.engine for part in session.backend] == engines


@pytest.mark.parametrize(
    "body",
    [
        "y = Add(x, x)",
        "y = Softmax(x)",
        "t = Transpose(x)  y = Neg(t)",
        "a = MatMul(x, x)  b = Add(a, k)  c = Mul(b, k)  y = Relu(c)",
        "a = MatMul(x, x)  b = Neg(a)  c = Abs(b)  d = Sqrt(c)  y = MatMul(d, x)",
    ],
)
def test_what_a_native_engine_does_as_well_is_left_to_it(body):
    graph = f"(float[n, n] x) => (float[n, n] y) <float k = {{2}}> {{ {body} }}"
    with tw.Session(parse(graph)) as session:
        assert [part.engine for part in session.backend] == ["onnxruntime"]


def test_regions_on_both_sides_of_another_operator_stay_apart(loops):
    def around(x: Output[Float32]) -> dict[str, Output[Float32]]:
        before = abs(x * x - 1)
        return {"before": before, "after": (tw.sort(before * 0) + before) * x - x}

    x = floats(LARGE)
    with tw.Session(tw.trace(around, shapes={"x": (LARGE,)})) as session:
        assert [part.engine for part in session.backend] == ["fused", "onnxruntime", "fused"]
        assert_same(session.run((x,))["after"].numpy(), abs(x * x - 1) * x - x)
        assert_same(only(session.run((x,), outputs=["before"])), abs(x * x - 1))
    assert len(loops) == 3


def test_division_by_zero_in_a_loop_quotes_the_source_line():
    with pytest.raises(tw.RunError, match=r"(?s)division by zero.*x // y"):
        run_large(signed, np.ones(LARGE, np.int32), np.arange(LARGE, dtype=np.int32))


@pytest.mark.parametrize(
    ("inputs", "engines"), [(1 << 16, ["onnxruntime"]), (1 << 19, ["fused", "onnxruntime"])]
)
def test_beside_large_weights_there_is_one_plan_for_calls_of_any_size(inputs, engines):
    weights = np.ones((2, inputs, (1 << 22) // inputs), np.float32)  # A stack, which is left.

    def project(x: Output[Float32]) -> Output[Float32]:
        return tw.sqrt(abs(x - 13) / 3) @ weights

    with tw.Session(tw.trace(project, shapes={"x": ("batch", inputs)})) as session:
        for batch in (1, 8):
            y = only(session.run((np.ones((batch, inputs), np.float32),)))
            np.testing.assert_allclose(y, 2 * inputs, 1e-6)
        assert [part.engine for part in session.backend] == engines


def test_small_inputs_that_broadcast_to_a_large_tensor_are_compiled(loops):
    def distances(x: Output[Float32], y: Output[Float32]) -> Output[Float32]:
        gaps = x[:, None] - y
        return tw.sqrt(tw.sum(gaps * gaps, axis=-1))

    x, y = floats(1000, 3), floats(900, 3)
    with tw.Session(tw.trace(distances, shapes={"x": ("n", 3), "y": ("m", 3)})) as session:
        found = only(session.run((x, y)))
    np.testing.assert_allclose(found, np.linalg.norm(x[:, None] - y, axis=-1), 1e-6)
    assert len(loops) == 1


def test_inputs_of_unknown_rank_are_compiled_for_the_ranks_that_come(loops):
    with tw.Session(tw.trace(chain)) as session:
        for shapes in [(LARGE,), (LARGE,)], [(1024, 1024), (1024, 1)], [(9, LARGE // 4), ()]:
            x, y = (floats(*shape) for shape in shapes)
            assert_same(only(session.run((x, np.float32(y)))), numpy_chain(x, np.float32(y)))
    assert len(loops) == 3


@pytest.mark.parametrize("size", ["n", LARGE])
def test_where_code_cannot_be_compiled_auto_goes_without(size, monkeypatch, caplog, loops):
    def forbid():
        raise OSError("cannot allocate executable memory")

    monkeypatch.setattr("llvmlite.binding.check_jit_execution", forbid)
    monkeypatch.setattr(elf, "_make_executable", lambda start, size: False)
    jit.host.cache_clear()
    model, x = tw.trace(chain, shapes={"x": (size,), "y": (size,)}), floats(LARGE)
    with tw.Session(model) as session:
        assert_same(only(session.run((x, x))), numpy_chain(x, x))
    assert not loops
    assert "executable memory" in caplog.text
    with pytest.raises(tw.ModelError, match="executable memory"):
        tw.Session(model, "fused")


@pytest.mark.parametrize(("width", "engine"), [(16, "onnxruntime"), (64, "fused")])
def test_convolutions_are_compiled_unless_they_are_few_and_narrow(width, engine):
    net = Net(0, width, [8, 8])
    with tw.Session(net.model(net.conv("x", width, 3))) as session:
        assert [part.engine for part in session.backend] == [engine]


def test_only_the_arithmetic_in_front_of_a_native_network_is_compiled(loops):
    network = tw.load(resnet((1, 1), width=8, size=32))

    def classify(images: Output[UInt8]) -> Output[Float32]:
        return network((normalise(images),))["logits"].expect(Float32)

    model = tw.trace(classify, shapes={"images": ("batch", 32, 32, 3)})
    images = random.integers(0, 256, (100, 32, 32, 3), np.uint8)
    with tw.Session(model) as session, tw.Session(model, "onnxruntime") as plain:
        np.testing.assert_allclose(only(session.run((images,))), only(plain.run((images,))), 1e-5)
        assert fused_operators(session, model) == [["Cast", "Div", "Div", "Sub", "Transpose"]]
    assert len(loops) == 1


@pytest.mark.slow
def test_a_quantised_network_is_compiled_whole_with_its_pooling():
    encoder = tw.load(hub.download(hub.MINILM_QUANTIZED))

    def embed(ids: Output[Int64], mask: Output[Int64]) -> Output[Float32]:
        feeds = {"input_ids": ids, "attention_mask": mask, "token_type_ids": tw.zeros_like(ids)}
        hidden = encoder(feeds)["last_hidden_state"].expect(Float32)
        weight = mask.cast(Float32)[..., None]
        mean = tw.sum(hidden * weight, axis=1) / tw.sum(weight, axis=1)
        return mean / tw.linalg.vector_norm(mean, axis=-1, keepdims=True)

    model = tw.trace(embed, shapes=dict.fromkeys(["ids", "mask"], ("batch", "tokens")))
    feeds = (random.integers(1000, 9000, (16, 99)), np.tril(np.ones((16, 99), np.int64), 20))
    with tw.Session(model) as session, tw.Session(model, "onnxruntime") as plain:
        assert [part.engine for part in session.backend] == ["fused"]
        # Each layer rounds its input to a byte, so a last bit can move a value by a whole step.
        # ONNX Runtime with and without its optimisers gives cosines as low as 0.993.
        assert (only(session.run(feeds)) * only(plain.run(feeds))).sum(axis=-1).min() > 0.98


@pytest.mark.slow
def test_a_piper_voice_is_compiled_around_its_noise():
    path, request = hub.download(hub.PIPER), hub.piper_request(12)
    with tw.Session(path) as session, tw.Session(path, "onnxruntime") as plain:
        np.testing.assert_allclose(only(session.run(request)), only(plain.run(request)), atol=1e-4)
        assert {part.engine for part in session.backend} == {"fused", "onnxruntime"}
