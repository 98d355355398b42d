"""Compiled arithmetic as a whole: shapes, refusals, memory, threads and other processors."""

import ctypes
import mmap
import multiprocessing
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tensorwright as tw
from tensorwright._base.forks import cached_property
from tensorwright._compiler import launching
from tensorwright._compiler.binary import Binary
from tensorwright._compiler.llvm import jit
from tensorwright._compiler.llvm.processor import Processor
from tests.compiler.support import network_of
from tests.support.fused import FLOATS, Sketch, assert_same, awkward, results_of, steps
from tests.support.models import parse

CHAIN = "(float[n] x, float[n] y) => (float[n] z) { a = Mul(x, y) z = Add(a, x) }"
LARGE = 1 << 20


def session(graph, opset=21, threads=2):
    return tw.Session(parse(graph, opset), engine="fused", threads=threads)


def run(graph, opset=21, **feeds):
    with session(graph, opset) as fused:
        return next(iter(fused.run(feeds).values())).numpy()


def ones(*shape):
    return np.ones(shape, np.float32)


def test_new_sizes_compile_nothing():
    graph = """(uint8[n, h, w, 3] x) => (float[n, 3, h, w] y) <float[3] mean = {1, 2, 3}> {
        a = Cast<to = 1>(x)  b = Sub(a, mean)  y = Transpose<perm = [0, 3, 1, 2]>(b) }"""
    random = np.random.default_rng(0)
    with session(graph) as fused:
        compiled = jit.compilation.cache_info().misses
        for _ in range(100):
            x = random.integers(0, 256, (*random.integers([1, 3, 3], [6, 50, 50]), 3), np.uint8)
            expected = (x - np.float32([1, 2, 3])).transpose(0, 3, 1, 2)
            assert_same(fused.run({"x": x})["y"].numpy(), expected)
        assert jit.compilation.cache_info().misses == compiled


def test_shapes_may_be_computed_from_shapes_and_from_values():
    graph = """(float[a, b] x, int64[1] parts) => (float[c, d] y) <int64[1] two = {2}> {
        size = Shape<start = 1>(x)  half = Div(size, two)  width = Mul(half, parts)
        rest = Constant<value_ints = [-1]>()  shape = Concat<axis = 0>(rest, width)
        negated = Neg(x)  y = Reshape(negated, shape) }"""
    x = np.arange(48, dtype=np.float32).reshape(6, 8)
    with session(graph) as fused:
        for parts in (1, 3, 1):
            result = fused.run({"x": x, "parts": [parts]})["y"].numpy()
            assert_same(result, -x.reshape(-1, 4 * parts))


def test_an_input_with_a_default_can_be_left_out_or_overridden():
    graph = "(float[n] x, float k = {2}) => (float[n] y) { y = Mul(x, k) }"
    assert run(graph, x=ones(1)).tolist() == [2]
    assert run(graph, x=ones(1), k=np.float32(3)).tolist() == [3]


@pytest.mark.parametrize(
    ("node", "parameter", "message"),
    [
        ("Add(x, z)", [0], "Add node .*4 and 5 do not broadcast"),
        ("Concat<axis = 0>(x, z)", [0], "axis 1 must be equal"),
        ("Reshape(x, p)", [5, -1], "elements do not make the sizes"),
        ("Reshape(x, p)", [-4, -6], "one -1 at most"),
        ("Expand(x, p)", [3, 6], "do not broadcast"),
        ("Expand(x, p)", [-1, 6], "0 or more"),
        ("Expand(x, p)", [2**40, 2**40, 4, 6], "too large"),
        ("Expand(x, p)", [2**50, 4, 6], "no memory"),
        ("Squeeze(x, p)", [0], "got 1 and 4"),
        ("Unsqueeze(x, p)", [7], "no axis 7 in rank 3"),
        ("Unsqueeze(x, p)", list(range(70)), "only a run knows its axes"),
        ("Unsqueeze(x, p)", [0] * 70_000, "only a run knows its axes"),
        ("ReduceSum(x, p)", [1, -1], "one axis twice"),
        ("Slice(x, p, p, p, p)", [0], "step cannot be 0"),
        ("Split(x, p)", [9], "must make up the axis"),
        ("Gather(x, far)", [0], "out of range"),
    ],
)
def test_shapes_that_do_not_fit_raise_before_native_code_runs(node, parameter, message):
    graph = f"""(float[a, b] x, float[c, d] z, int64[k] p) => (float[] y)
        <int64 far = {{1000000000}}> {{ y = {node} }}"""
    with pytest.raises(tw.RunError, match=message):
        run(graph, x=ones(4, 6), z=ones(5, 7), p=parameter)


@pytest.mark.parametrize("seed", range(6))
def test_a_large_strided_feed_is_read_where_it_lies(seed, monkeypatch):
    random, sketch = np.random.default_rng(seed), Sketch()
    x = sketch.feed(random.integers(0, 99, (70, 90, 6)).astype(np.int16))
    outputs = [
        sketch.op("Mul", [x, x], x.array * x.array),
        sketch.op("ReduceMax", [x, sketch.constant([1])], x.array.max(1, keepdims=True)),
    ]
    with sketch.session(outputs) as fused:
        monkeypatch.setattr(np, "ascontiguousarray", None)
        results = results_of(fused, {x.value.name: awkward(random, x.array)}, outputs)
    for known, result in zip(outputs, results, strict=True):
        assert_same(result, known.array)


@pytest.mark.parametrize(
    "function",
    [
        lambda xp, x: xp.permute_dims(x / 255 - np.float32([1, 2, 3]), (0, 2, 1)),
        lambda xp, x: xp.stack([x[..., 2] + 1, x[..., 0] * x[..., 1]], axis=-1) * 2,
        lambda xp, x: x[..., ::-1] - xp.max(x, axis=-1, keepdims=True),
        lambda xp, x: x[..., [2, 0, 1]] * np.float32([1, 2, 3]),
    ],
)
@pytest.mark.usefixtures("every_processor")
def test_work_on_a_short_last_axis_is_one_loop(function):
    y = function(tw, tw.placeholder(tw.Float32, ["n", "m", 3], "x"))
    with tw.Session(tw.Model.from_outputs({"y": y}), "fused") as fused:
        for length in (1, 16, 37, 5000):
            x = np.random.default_rng(0).integers(1, 99, (2, length, 3)).astype(np.float32)
            np.testing.assert_array_equal(fused.run({"x": x})["y"], function(np, x))
        assert steps(fused) == [1]


@pytest.mark.skipif(os.name != "posix", reason="it needs mprotect")
@pytest.mark.usefixtures("every_processor")
@pytest.mark.parametrize("dtype", ["uint8", "float32"])
@pytest.mark.parametrize("step", [1, 2, 3, 4, 5])
def test_no_byte_beyond_a_feed_is_read(dtype, step, monkeypatch):
    monkeypatch.setattr(launching, "_MOST_STRIDED_ELEMENTS_COPIED", 0)
    page = mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, 3 * page), dtype)
    for forbidden in (0, 2 * page):
        assert not ctypes.CDLL(None).mprotect(
            ctypes.c_void_p(memory.ctypes.data + forbidden), page, 0
        )
    allowed = memory.reshape(3, -1)[1]
    allowed[:] = np.arange(allowed.size) % 251
    sketch = Sketch()
    x = sketch.feed(allowed)
    outputs = [sketch.op("Add", [x, x], allowed)]
    with sketch.session(outputs) as fused:
        for count in (1, 15, 64, 67, 128):
            span = (count - 1) * step + 1
            for array in (allowed[:span:step], allowed[-span::step]):
                assert_same(*results_of(fused, {x.value.name: array}, outputs), array + array)


@pytest.mark.parametrize(
    ("graph", "reason"),
    [
        ("(float[n] x) => (string[n] y) { [odd] y = Cast<to = 8>(x) }", "to string"),
        ("(float[n] x) => (float[n] y) { [odd] y = Add(x, x, x) }", "standard"),
        ("(float[n] x) => (float[m] y) { [odd] y = Concat(x, x) }", "standard"),
        ("(float[n] x) => (float[m] y) { [odd] y = Reshape(x, x) }", "not known"),
        ('(float[n] x) => (float[n, 1] y) { [odd] y = Flatten<axis = "last">(x) }', "not valid"),
    ],
)
def test_by_name_it_refuses_what_it_cannot_fuse(graph, reason):
    with pytest.raises(tw.ModelError, match=f"'odd'.*{reason}"):
        session(graph)


@pytest.mark.slow
def test_very_long_and_very_wide_graphs_are_cut_into_several_loops():
    sketch = Sketch()
    chain = stencil = x = sketch.feed(np.arange(100))
    for _ in range(400):
        chain = sketch.op("Add", [chain, x], chain.array + x.array)
    first, second, last, end = (sketch.constant([n]) for n in (0, 1, -1, 1000))
    for _ in range(30):
        left = sketch.op("Slice", [stencil, first, last], stencil.array[:-1])
        right = sketch.op("Slice", [stencil, second, end], stencil.array[1:])
        stencil = sketch.op("Add", [left, right], left.array + right.array)
    wide = sketch.op("Concat", [x] * 40, np.tile(x.array, 40), axis=0)
    grown = doubled = sketch.feed(np.arange(2))
    for _ in range(30):
        grown = sketch.op("Concat", [grown, x], np.append(grown.array, x.array), axis=0)
    for _ in range(12):
        doubled = sketch.op("Concat", [doubled] * 2, np.tile(doubled.array, 2), axis=0)
    sketch.check([chain, stencil, wide, grown, doubled])


def test_results_never_change_and_their_memory_is_reused_once_they_are_dropped():
    with session(CHAIN) as fused:

        def call(value):
            return fused.run({"x": ones(LARGE) * value, "y": ones(LARGE)})["z"]

        kept = [call(1).numpy()[5:], memoryview(call(2).numpy()), np.from_dlpack(call(3))]
        addresses = [call(value).numpy().ctypes.data for value in range(10, 20)]
    assert max(addresses) - min(addresses) < 4096
    assert [set(np.unique(view)) for view in kept] == [{2}, {4}, {6}]


def test_a_result_that_is_only_a_view_of_a_feed_is_a_copy():
    x = ones(4)
    y = run("(float[n] x) => (float[n] y) { y = Identity(x) }", x=x)
    assert not np.shares_memory(x, y)


def test_threads_that_share_a_session_get_their_own_results():
    with session(CHAIN) as fused, ThreadPoolExecutor(4) as callers:

        def call(value):
            size = LARGE + value % 3
            z = fused.run({"x": ones(size) * value, "y": ones(size)})["z"].numpy()
            return z.size == size and (z == 2 * value).all()

        assert all(callers.map(call, range(60)))


def test_large_work_is_shared_and_the_helpers_end_with_the_session():
    before = set(threading.enumerate())
    with session(CHAIN) as fused:
        fused.run({"x": ones(100), "y": ones(100)})
        assert set(threading.enumerate()) <= before
        fused.run({"x": ones(4 * LARGE), "y": ones(4 * LARGE)})
        (helper,) = set(threading.enumerate()) - before
    helper.join(30)
    assert not helper.is_alive()


def test_a_timeout_stops_a_loop_that_would_run_for_hours():
    x, y = (tw.placeholder(tw.Float32, [name], name) for name in "xy")
    model = tw.Model.from_outputs({"total": tw.sum(x[:, None] * y, axis=1)})
    with tw.Session(model, "fused", threads=2) as fused:
        with pytest.raises(tw.TimeoutError):
            fused.run({"x": ones(1 << 22), "y": ones(1 << 22)}, timeout=0.1)
        assert fused.run({"x": ones(9), "y": ones(9)})["total"].numpy().tolist() == [9] * 9


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork here")
def test_a_child_can_compute_a_property_that_its_parent_was_computing():
    entered, forked = threading.Event(), threading.Event()

    class Holder:
        @cached_property
        def value(self):
            if not entered.is_set():
                entered.set()
                forked.wait()
            return 1

    threading.Thread(target=lambda: Holder().value).start()
    entered.wait()
    child = multiprocessing.get_context("fork").Process(target=lambda: Holder().value, daemon=True)
    child.start()
    forked.set()
    child.join(30)
    assert child.exitcode == 0


FORKING = f"""
import os, sys, threading
import numpy as np
import tensorwright as tw
from tests.support.models import parse

session = tw.Session(parse({CHAIN!r}), engine="fused", threads=2)
x = np.ones(1 << 22, np.float32)
stop = threading.Event()

def check(session, step):
    assert (session.run({{"x": x[::step], "y": x[::step]}})["z"].numpy() == 2).all()

def keep_compiling_and_running():
    for constant in range(10**6):
        graph = "(int32[n] x) => (int32[n] y) <int32 k = {{%d}}> {{ y = Add(x, k) }}" % constant
        tw.Session(parse(graph), engine="fused").close()
        check(session, 1)
        if stop.is_set():
            return

check(session, 1)
busy = threading.Thread(target=keep_compiling_and_running)
busy.start()
for _ in range(5):
    if (child := os.fork()) == 0:
        check(session, 1)
        check(session, 3)  # A layout that the parent never compiled.
        session.close()
        sys.exit(0)
    assert os.waitpid(child, 0)[1] == 0
stop.set()
"""


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork here")
def test_a_forked_child_runs_compiles_and_exits(pytestconfig):
    command = [sys.executable, "-W", "ignore", "-c", FORKING]
    done = subprocess.run(command, cwd=pytestconfig.rootpath, capture_output=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, b"")


@pytest.mark.parametrize("triple", ["aarch64-unknown-linux-gnu", "arm64-apple-darwin"])
def test_kernels_for_arm_are_vectorised_and_call_no_library(triple):
    from llvmlite import binding

    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    arm = Processor(triple, "generic", "")
    for dtype in FLOATS:
        y = tw.placeholder(tw.tensor(np.ones(1, dtype)).dtype, ["n", "m"], "x")
        for function in (tw.exp, tw.log, tw.tanh, tw.nn.sigmoid, tw.sqrt, tw.round, tw.floor):
            y = function(y)
        network = network_of(tw.Model.from_outputs({"y": tw.nn.softmax(y, axis=-1)}))
        module = binding.parse_assembly(*Binary(network, arm, None).modules())
        module.triple = triple
        text = jit.target_machine(arm).emit_assembly(module)
        assert ".4s" in text or ".2d" in text
        assert not {"bl", "blr"} & set(text.split())


@pytest.mark.usefixtures("every_processor")
@pytest.mark.parametrize(
    ("function", "count"),
    [
        (lambda xp, x: [x / (z := xp.sqrt(x * x + 1)), z > 9, z * 2], 1),
        (lambda xp, x: [z := x + 1, z * x], 1),
        (lambda xp, x: [z := x + 1, z * z[::-1]], 2),
        (lambda xp, x: [z := x + 1, z * 2, xp.sum(z, axis=0)], 2),
        (lambda xp, x: [xp.concat([x[:, at : at + 1] * at for at in range(40)], axis=1)], 3),
        (lambda xp, x: [xp.concat([x[:, at : at + 2] + x[:, :2] for at in (9, 5, 7)], axis=1)], 1),
    ],
)
def test_results_of_one_shape_share_a_pass(function, count):
    results = function(tw, tw.placeholder(tw.Float32, ["n", 40], "x"))
    model = tw.Model.from_outputs({f"y{at}": y for at, y in enumerate(results)})
    with tw.Session(model, "fused") as fused:
        for length in (1, 37, 5000):
            x = np.random.default_rng(0).integers(1, 99, (length, 40)).astype(np.float32)
            for name, wanted in zip(model.signature.outputs, function(np, x), strict=True):
                np.testing.assert_array_equal(fused.run({"x": x})[name], wanted)
                np.testing.assert_array_equal(fused.run({"x": x}, outputs=[name])[name], wanted)
        assert steps(fused) == [count]


def test_the_parts_of_a_wide_concat_share_their_code():
    parts = [tw.placeholder(tw.Float32, ["n", 1], f"x{at}") for at in range(96)]
    model = tw.Model.from_outputs({"y": tw.concat(parts, axis=1)})
    assert "".join(Binary(network_of(model), jit.host(), None).modules()).count("define ") <= 2


def test_a_result_is_spared_the_failure_of_one_that_shares_its_pass():
    graph = "(int64[n] x, int64[n] y) => (int64[n] a, int64[n] b) { a = Neg(x) b = Div(x, y) }"
    feeds = {"x": np.arange(50), "y": np.zeros(50, np.int64)}
    with session(graph) as fused:
        np.testing.assert_array_equal(fused.run(feeds, outputs=["a"])["a"], -feeds["x"])
        with pytest.raises(tw.RunError, match="division by zero"):
            fused.run(feeds)
