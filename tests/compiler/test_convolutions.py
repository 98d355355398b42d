"""Convolutions and pools in machine code, against the interpreter in float64."""

from collections import Counter
from functools import partial

import numpy as np
import pytest

import tensorwright as tw
from tensorwright._compiler.binary import Binary
from tensorwright._compiler.kernels.formats import choose_format
from tensorwright._runtime.batching.batcher import Batcher
from tests.compiler.convnets import BLOCKS, Net, random_network
from tests.compiler.support import PROCESSORS, RUNNABLE, assert_right, compiled, network_of
from tests.support.importing import assert_close, interpreted
from tests.support.models import run

TOLERANCES = {"float32": 1e-5, "int16": 2e-3, "int8": 5e-2}


def steps_of(model, precision="float32"):
    processor = PROCESSORS["avx512-vnni"]
    binary = Binary(network_of(model), processor, partial(choose_format, precision, processor))
    return binary.kernels


def kinds_of(model):
    return Counter(type(kernel).__name__.removesuffix("Kernel") for kernel in steps_of(model))


@pytest.mark.parametrize(
    "seed",
    [*range(5, 12), *(pytest.param(n, marks=pytest.mark.slow) for n in range(100, 139))],
)
def test_random_networks(seed):
    model, calls = random_network(seed)
    on_compiler = compiled(model, RUNNABLE[seed % len(RUNNABLE)] if seed >= 100 else None)
    for feeds in calls:
        assert_right(on_compiler, model, feeds)


def every_method():
    """A stem, Winograd's method with odd sizes, a pool, a strided, a depthwise and a wide layer."""
    net = Net(0, 3, ["height", "width"])
    x = net.op("Relu", net.conv("x", 67, 5, strides=[2, 2]))
    x = net.op("Relu", net.op("Add", x, net.conv(x, 67, 3)))
    x = net.op("MaxPool", x, kernel_shape=[3, 3], pads=[1] * 4)
    x = net.conv(net.conv(x, 40, 3, strides=[2, 1]), 40, 3, group=40)
    return net, net.model(net.conv(net.conv(x, 130), 50, 2))


@pytest.mark.slow
@pytest.mark.parametrize("precision", TOLERANCES)
@pytest.mark.parametrize("processor", RUNNABLE)
def test_a_picture_is_right_and_has_the_same_bits_in_any_batch(processor, precision):
    net, model = every_method()
    on_compiler, feeds = compiled(model, processor, precision), net.feeds(5, 21, 38)
    assert_right(on_compiler, model, feeds, TOLERANCES[precision])
    assert_right(on_compiler, model, net.feeds(1, 1, 2), TOLERANCES[precision])
    [together] = on_compiler(feeds).values()
    for picture, wanted in zip(feeds["x"], together, strict=True):
        for threads in (1, 2, 7):
            [alone] = on_compiler({"x": picture[None]}, threads).values()
            np.testing.assert_array_equal(alone[0], wanted)


@pytest.mark.parametrize("precision", TOLERANCES)
@pytest.mark.parametrize("stride", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_a_nan_or_an_infinity_reaches_only_the_windows_that_hold_it(stride, precision):
    net = Net(1, 64 * stride, [30, 30])
    model = net.model(net.conv("x", 70, 3, strides=[stride] * 2))
    assert ("Winograd" in kinds_of(model)) == (stride == 1)
    feeds = net.feeds(2)
    for at, value in enumerate([np.nan, np.inf, -np.inf] * 2):
        feeds["x"][0, at * 11, at * 5, 29 - at * 4] = value
    [got], [wanted] = (
        compiled(model, None, precision)(feeds).values(),
        interpreted(model, feeds).values(),
    )
    is_finite = np.isfinite(wanted)
    np.testing.assert_array_equal(np.isfinite(got), is_finite)
    assert_close({"y": got[is_finite]}, {"y": wanted[is_finite]}, TOLERANCES[precision])
    if precision == "float32":
        np.testing.assert_array_equal(got[~is_finite], wanted[~is_finite])


@pytest.mark.slow
@pytest.mark.parametrize("scale", [1e-12, 3e37])
def test_winograds_method_is_right_at_any_magnitude(scale):
    net = Net(2, 256, [16, 16])
    model = net.model(net.conv("x", 64, 3, bias=False))
    feeds = {"x": np.abs(net.feeds(1)["x"]) * np.float32(scale)}
    assert "Winograd" in kinds_of(model)
    for precision in ("float32", "int16"):
        assert_right(compiled(model, None, precision), model, feeds, TOLERANCES[precision])


@pytest.mark.parametrize("precision", TOLERANCES)
def test_the_pixel_that_stands_for_padding_is_as_long_as_any(precision):
    net = Net(7, 512, [24, 24])
    for kernel in steps_of(net.model(net.conv(net.conv("x", 512, 3), 512, 2)), precision):
        if hasattr(kernel, "padding"):
            pixel = kernel.pixels.dim(-1) * kernel.pixels.buffer.dtype.itemsize
            assert kernel.padding.buffer.array.nbytes >= pixel


def test_a_pool_keeps_nan_and_ignores_its_padding():
    net = Net(3, 5, [6, 9])
    x = net.conv("x", 5, group=5)
    model = net.model(
        *(net.op(kind, x, kernel_shape=[3, 2], pads=[1] * 4) for kind in ("MaxPool", "AveragePool"))
    )
    feeds = net.feeds(2)
    feeds["x"][0, :, 2, 3], feeds["x"][1, :, :3] = np.nan, -np.inf
    got = compiled(model)(feeds)
    for name, wanted in interpreted(model, feeds).items():
        np.testing.assert_allclose(got[name], wanted, atol=1e-6)


def test_a_network_takes_one_step_for_each_layer_and_one_at_each_edge():
    net = Net(4, 3, ["height", "width"])
    scaled = net.op("Div", net.op("Sub", "x", net.normal(3, 1, 1)), net.normal(3, 1, 1, mean=4))
    x = net.op("Relu", net.batch_norm(net.conv(scaled, 64, 3, bias=False)))
    y = net.op("Relu", net.op("Add", net.batch_norm(net.conv(x, 64, 3)), x))
    model = net.model(net.conv(net.join(x, y), 8))
    # The input's step is in three parts, two of which are the padding of its lines.
    assert kinds_of(model) == {"Lines": 3, "Convolution": 2, "Winograd": 1, "Transposing": 1}
    computed = [
        getattr(x, "function", 0) for k in steps_of(model)[3:] for x in k.expression.computed
    ]
    assert [name for name in computed if name] == ["Relu", "Add", "Relu"]
    assert_right(compiled(model), model, net.feeds(2, 9, 11))


@pytest.mark.parametrize("seed", range(12))
def test_transposed_convolutions_agree_with_onnx_runtime(seed):
    """The interpreter shares their rule with the compiler, so it is no witness to that."""
    net = Net(seed, 4, [5, 3][: 1 + seed % 2])
    model, feeds = net.model(BLOCKS[6](net, "x")), net.feeds(2)
    assert_close(interpreted(model, feeds), run(model, feeds, "onnxruntime"))


@pytest.mark.parametrize("processor", RUNNABLE)
def test_a_change_of_layout_keeps_every_element(processor):
    net = Net(8, 19, ["height", "width"])
    model = net.model(net.op("Transpose", "x", perm=[0, 2, 3, 1]))
    assert kinds_of(model) == {"Transposing": 1}
    on_compiler = compiled(model, processor)
    for sizes in ((1, 1), (3, 5), (16, 16), (23, 31)):
        assert_right(on_compiler, model, net.feeds(2, *sizes), 0)


def test_map_gives_each_stream_a_picture_of_its_own(monkeypatch):
    """A picture's work is not its pixels times the widest layer, which would fill a window."""
    net = Net(9, 3, ["height", "width"])
    pooled = net.op("Flatten", net.op("GlobalAveragePool", net.conv("x", 4, 3)))
    model = net.model(net.op("MatMul", pooled, net.normal(4, 2048)))
    windows, start = [], Batcher.start
    monkeypatch.setattr(Batcher, "start", lambda *x: windows.append(x[1]) or start(*x))
    with tw.Session(model) as session:
        list(session.map({"x": x} for x in net.feeds(4, 224, 224)["x"]))
    assert sum(len(block["x"]) for block in windows[0]) == 4


def test_a_residual_around_a_layer_norm_keeps_its_channels_last():
    net = Net(10, 3, [8, 8])
    x = net.op("Transpose", net.conv("x", 32, 3), perm=[0, 2, 3, 1])
    x = net.op("LayerNormalization", x, net.normal(32), net.normal(32))
    x = net.op("Transpose", x, perm=[0, 3, 1, 2])
    branch = net.op("MatMul", net.op("Transpose", x, perm=[0, 2, 3, 1]), net.normal(32, 32))
    x = net.op("Add", x, net.op("Transpose", branch, perm=[0, 3, 1, 2]))
    model = net.model(net.op("GlobalAveragePool", net.conv(x, 16, 2)))
    assert "Transposing" not in kinds_of(model)
    assert_right(compiled(model), model, net.feeds(2))


def test_gates_with_one_shift_for_all_channels():
    net = Net(11, 40, [1, 1])
    shifted = (net.op("Add", net.conv("x", 40, bias=False), net.normal()) for _ in range(2))
    model = net.model(net.op("Mul", *shifted))
    assert set(kinds_of(model)) <= {"Dense", "Lines"}
    assert_right(compiled(model), model, net.feeds(3))


@pytest.mark.parametrize("later", [None, "Add", "Transpose"])
def test_a_residual_is_overwritten_only_by_its_last_reader(later):
    net = Net(12, 16, [9, 9])
    x = net.op("Tanh", net.conv("x", 16))
    y = net.op("Add", x, net.conv(net.conv(x, 16), 16, 3))
    z = net.conv(net.op("Add", y, net.conv(y, 16, 2, pads=[0, 0, 1, 1])), 16)
    if later:
        turned = net.op("Transpose", x, perm=[0, 1, 3, 2]) if later == "Transpose" else x
        z = net.op("Add", z, turned)
    model = net.model(z)
    in_place = [
        step
        for step in steps_of(model)
        if step.target.buffer in [x.buffer for x in step.expression.loads.values()]
    ]
    assert len(in_place) == (later != "Transpose")
    assert_right(compiled(model), model, net.feeds(2))


def test_explain_counts_convolutions_and_their_precision():
    net = Net(13, 32, [4, 4])
    model = net.model(net.op("MaxPool", net.conv("x", 32), kernel_shape=[2, 2]))
    with tw.Session(model, "fused", precision="int8") as session:
        assert "convolution x1, pool x1" in session.explain()
        assert " in 1 convolution" in session.explain()


@pytest.mark.parametrize(
    ("inputs", "outputs", "window", "used"),
    [(64, 32, 2, "int16"), (128, 256, 1, "int16"), (128, 64, 1, "int8"), (128, 256, 2, "int8")],
)
def test_int8_is_kept_to_the_layers_that_bear_it(inputs, outputs, window, used):
    net = Net(14, inputs, [4, 4])
    model = net.model(net.conv("x", outputs, window))
    assert [x.plan.form.precision for x in steps_of(model, "int8") if hasattr(x, "plan")] == [used]
    assert_right(compiled(model, None, "int8"), model, net.feeds(1), TOLERANCES[used])


def test_long_windows_and_half_precision():
    net = Net(5, 1, ["samples"])
    x = net.conv(net.conv("x", 32, 400, strides=[160]), 32, 65, group=32)
    model = net.model(net.conv(x, 32, 128, group=2))
    assert_right(compiled(model), model, net.feeds(2, 3000))
    net = Net(6, 8, [7, 7])
    weights = net.constant(net.random.normal(0, 0.1, (8, 8, 3, 3)).astype(np.float16))
    half = net.op("Conv", net.op("Cast", "x", to=10), weights)
    model = net.model(net.op("Cast", net.op("MaxPool", half, kernel_shape=[2, 2]), to=1))
    assert_right(compiled(model), model, net.feeds(2), 2e-3)
