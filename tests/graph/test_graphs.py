"""Graphs, ops, scopes, shapes and errors."""

import asyncio
import gc
import threading
import traceback
import weakref

import numpy as np
import pytest

import tensorwright as tw
from tensorwright import Float32, Int64


def vector(name=None, dtype=Float32, shape=("n",)):
    return tw.placeholder(dtype, shape, name)


def test_an_output_describes_itself():
    with tw.Graph() as graph:
        x = tw.placeholder(Float32, [2, 3], "x")
        y = tw.sum(x * x, axis=1)
    assert (y.name, y.index, y.dtype, y.shape, y.rank, y.size) == ("Sum:0", 0, Float32, (2,), 1, 2)
    assert (y.graph, y.device, y.op.type, y.op.attributes["axes"]) == (graph, "", "Sum", (1,))
    assert y.op.outputs[0] is y is y.to_output() is y.as_untyped() is y.expect(Float32)
    product = y.op.inputs[0].op
    assert x.consumers == (tw.Input(product, 0), tw.Input(product, 1))
    assert (x.consumers[1].name, x.consumers[1].dtype, x.consumers[1].graph) == (
        "Multiply:1",
        Float32,
        graph,
    )
    assert repr(product) == "<Op Multiply = Multiply(x:0, x:0)>"
    assert len({x, y, x}) == 2
    assert (tw.placeholder(Float32).rank, vector().size) == (None, None)


def test_lookup_by_name():
    with tw.Graph() as graph:
        x = vector("input:0")
        first, second = -x, -x
    assert [op.name for op in graph.ops] == ["input_0", "Negative", "Negative_1"]
    assert graph.op("Negative") is first.op
    assert graph.output("Negative_1:0") is second
    assert graph.find_op("Missing") is None
    for find, name in [
        (graph.op, "Negativ"),
        (graph.op, "Negative:0"),
        (graph.output, "Negative"),
        (graph.output, "Negative:1"),
    ]:
        with pytest.raises(tw.InputError):
            find(name)
    assert list(tw.Model.from_outputs({"y": first}).signature.inputs) == ["input:0"]


def test_freezing():
    x = vector()
    x.graph.freeze()
    for build in (lambda: -x, lambda: x + 1, lambda: vector() + x):
        with pytest.raises(tw.ClosedError, match="frozen"):
            build()
    assert (x.graph.is_frozen, len(x.graph.ops), x.consumers) == (True, 1, ())
    x.graph.unfreeze()
    assert (-x).graph is x.graph


def test_which_graph_an_op_joins():
    a, b, shared = vector("a"), vector("b"), tw.constant([1.0]) * 2
    assert (a + b).graph is a.graph is b.graph
    with tw.Graph() as outer:
        x = vector("x") + a
        with tw.Graph() as inner:
            assert (x * shared).graph is inner
    assert (x + shared).graph is (shared + x).graph is outer
    with tw.Graph(), pytest.raises(tw.InputError, match="another graph"):
        x + 1


def test_a_shared_constant_keeps_no_graph_alive():
    shared = tw.constant(2.0)
    graph = weakref.ref((vector() * shared).graph)
    gc.collect()
    assert graph() is None
    assert shared.consumers == ()


def test_name_scopes():
    x = vector()
    names = []
    for _ in range(2):
        with tw.name_scope("a"), tw.name_scope("b:c"):
            names += [(-x).op.name, (-x).op.name]
    with tw.name_scope("z"):
        for name in ("a/", ""):
            with tw.name_scope(name):
                names.append(abs(x).op.name)
    assert names == [
        "a/b_c/Negative",
        "a/b_c/Negative_1",
        "a_1/b_c/Negative",
        "a_1/b_c/Negative_1",
        "a/Abs",
        "Abs",
    ]
    with pytest.raises(tw.InputError), tw.name_scope("no spaces"):
        pass


def test_device_scopes_nest_part_by_part():
    x = vector()
    with tw.device("/job:w/device:GPU:1"), tw.device("cpu"):
        assert (-x).device == "/job:w/device:CPU:1"
        with tw.device(None):
            assert (-x).device == ""
    with pytest.raises(tw.InputError), tw.device("gpu:one"):
        pass


@pytest.mark.parametrize("operand", [vector, lambda: tw.constant([1.0])])
def test_a_device_scope_reaches_the_runtime(operand):
    x = operand()
    feeds = {x: [1]} if x.op.type == "Placeholder" else {}
    with tw.device("cpu:0"):
        here = -x
    with tw.device("gpu:7"):
        elsewhere = -x
    assert tw.evaluate(here, feeds).tolist() == [-1]
    with pytest.raises(tw.Error, match=r"(?i)gpu"):
        tw.evaluate(elsewhere, feeds)


def test_scopes_are_per_thread_and_per_task():
    found = {}

    def in_thread(name, barrier):
        with tw.Graph() as graph, tw.name_scope(name), tw.device(f"cpu:{name}"):
            barrier.wait()
            y = -vector()
            barrier.wait()
        found[name] = y.op.name, y.device, y.graph is graph

    async def in_task(name):
        with tw.Graph() as graph, tw.name_scope(name), tw.device(f"cpu:{name}"):
            await asyncio.sleep(0)
            y = -vector()
            await asyncio.sleep(0)
        found[name] = y.op.name, y.device, y.graph is graph

    async def tasks():
        await asyncio.gather(in_task("2"), in_task("3"))

    barrier = threading.Barrier(2)
    threads = [threading.Thread(target=in_thread, args=(name, barrier)) for name in "01"]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    asyncio.run(tasks())
    assert found == {name: (f"{name}/Negative", f"/device:CPU:{name}", True) for name in "0123"}


def test_set_shape_only_refines():
    x = vector(shape=[None, 3])
    before = -x
    x.set_shape([2, None])
    x.set_shape(None)
    assert (x.shape, (-x).shape, before.shape) == ((2, 3), (2, 3), (None, 3))
    with pytest.raises(tw.ShapeError, match=r"\[2, 3\] and \[2, 4\]"):
        x.set_shape([2, 4])


def test_dimension_names_survive():
    x = tw.placeholder(Float32, ["batch", "tokens", 12])
    batch, tokens, _ = tw.shape(x)
    heads = tw.reshape(x, [batch, tokens, 3, -1])
    assert heads.shape == ("batch", "tokens", 3, 4)
    assert (heads @ heads.mT).shape == ("batch", "tokens", 3, 3)
    assert tw.reshape(x, [-1, tokens, 12]).shape == tw.zeros_like(x).shape == x.shape
    assert tw.ones([batch, 1]).shape == ("batch", 1)
    assert (tw.arange(tokens)[:, None] + tw.arange(2)).shape == ("tokens", 2)
    assert tw.concat([x, x], axis=-1).shape == ("batch", "tokens", 24)
    assert tw.sort(x, axis=1).shape == tw.roll(x, 1, axis=1).shape == x.shape
    assert tw.pad(x, [(0, 0), (0, 0), (1, 1)]).shape == ("batch", "tokens", 14)
    assert tw.einsum("btd,bud->btu", x, x).shape == ("batch", "tokens", "tokens")
    assert tw.eye(tokens).shape == ("tokens", "tokens")
    assert tw.one_hot(tw.argmax(x, axis=2), tokens).shape == ("batch", "tokens", "tokens")
    assert (x + tw.placeholder(Float32, ["other", 1])).shape == ("batch", None, 12)


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (
            lambda x, i: x + i,
            tw.DTypeError,
            r"Add\(float32\[n, 3\], int64\[4\]\).*\.cast\(Float32\)",
        ),
        (lambda x, i: x * i.to_float32(), tw.ShapeError, r"float32\[n, 3\], float32\[4\].*3 and 4"),
        (lambda x, i: i / i, tw.DTypeError, r"//.*truncate_divide.*cast"),
        (lambda x, i: x ^ x, tw.DTypeError, r"\*\*"),
        (lambda x, i: i + 0.5, tw.DTypeError, r"Add\(int64\[4\], 0\.5\)"),
        (lambda x, i: i.to_uint8() - 256, tw.InputError, "out of range"),
        (lambda x, i: x + np.ones(3), tw.DTypeError, "astype"),
        (lambda x, i: i // 0, tw.InputError, "division by zero"),
        (lambda x, i: i**-1, tw.InputError, "negative"),
        (lambda x, i: bool(x > 0), tw.DTypeError, r"tw\.where.*tw\.cond"),
        (lambda x, i: x @ i.to_float32(), tw.ShapeError, "inner sizes"),
        (lambda x, i: tw.sum(x > 0), tw.DTypeError, "dtype=Int64"),
        (lambda x, i: tw.sum(x, axis=2), tw.ShapeError, "no axis 2"),
        (lambda x, i: tw.sum([1, 2]), tw.DTypeError, r"tw\.constant"),
        (lambda x, i: tw.reshape(i, [3, -1]), tw.ShapeError, "do not make"),
        (lambda x, i: tw.zeros(x.shape), tw.ShapeError, r"tw\.shape"),
        (lambda x, i: tw.concat([x, x[:, :2]]), tw.ShapeError, "axis 1"),
        (lambda x, i: tw.broadcast_to(i, [1]), tw.ShapeError, "must be equal"),
        (lambda x, i: tw.top_k(i, 5), tw.InputError, "k is 5"),
        (lambda x, i: tw.pad(i, -1), tw.InputError, "negative"),
        (lambda x, i: tw.max(i[:0]), tw.ShapeError, "empty"),
        (lambda x, i: tw.einsum("ij->k", x), tw.InputError, "result"),
        (lambda x, i: tw.lookup(i, {"a": 7}), tw.DTypeError, "order of their ids"),
        (lambda x, i: tw.segment_sum(i[:1], i, 2), tw.ShapeError, "rows and of ids"),
        (lambda x, i: tw.zeros([i, 2]), tw.ShapeError, "must be a scalar"),
        (lambda x, i: x.expect(Int64), tw.DTypeError, "int64.*float32"),
    ],
)
def test_a_mistake_raises_at_its_line_and_shows_the_operands(build, error, message):
    with pytest.raises(error, match=message) as caught:
        build(tw.placeholder(Float32, ["n", 3]), tw.placeholder(Int64, [4]))
    assert "<lambda>" in [frame.name for frame in traceback.extract_tb(caught.tb)]


def test_host_data_takes_the_outputs_type_on_either_side():
    x, weights = vector(dtype=tw.Float64), np.array([2, 3], np.float32)
    results = [weights * x, tw.tensor(weights) * x, x * [2, 3], np.float32(1) * x * weights]
    weights[:] = 0
    assert tw.evaluate(results, {x: [1, 1]}) == [tw.tensor([2, 3], tw.Float64)] * 4
    assert (tw.tensor([1.0]) == x).dtype is tw.Boolean
    assert np.signbit(tw.evaluate([(x * 0.0)[0], (x * -0.0)[0]], {x: [1]})).tolist() == [
        False,
        True,
    ]


@pytest.mark.parametrize(
    ("build", "divisor"), [(lambda x: 7 // x, 0), (lambda x: 7 % x, 0), (lambda x: 2**x, -1)]
)
def test_a_failed_run_quotes_the_source_line(build, divisor):
    x = vector(dtype=Int64)
    with pytest.raises(tw.RunError, match=r"built at .*test_graphs\.py:\d+: .*lambda x"):
        tw.evaluate(build(x), {x: [1, divisor]})


@pytest.mark.parametrize(
    ("build", "shape"),
    [
        (lambda x: tw.concat([x, x.mT]), (0, 2)),
        (lambda x: tw.einsum("ii", x), (1, 2)),
        (lambda x: tw.tensordot(x, x.mT), (2, 3)),
        (lambda x: tw.broadcast_to(x, tw.shape(x)[::-1]), (1, 2)),
        (lambda x: tw.scatter(x[:, :1], [0], x), (1, 2)),
        (lambda x: tw.squeeze(x, 1), (1, 2)),
        (lambda x: tw.pad(x, 1 - tw.shape(x)[1]), (3, 2)),
    ],
)
def test_shapes_that_turn_out_wrong_stop_the_run(build, shape):
    x = tw.placeholder(Float32, ["a", "b"])
    with pytest.raises(tw.RunError):
        tw.evaluate(build(x), {x: np.zeros(shape, np.float32)})


def test_indexed_slices():
    indices, values = vector("i", tw.Int32), vector("v", shape=["n", 2])
    slices = tw.OutputIndexedSlices(indices, values, tw.constant([3, 2]))
    assert isinstance(slices, tw.OutputLike)
    assert (slices.name, slices.op, slices.dtype) == (
        "v:0[i:0](shape = Constant:0)",
        values.op,
        Float32,
    )
    dense = tw.evaluate(slices.cast(Int64).to_output(), {"i": [2, 2], "v": [[1, 2], [3, 4]]})
    assert dense == tw.tensor([[0, 0], [0, 0], [4, 6]])
    assert tw.evaluate(values.to_output_indexed_slices().to_output(), {"v": [[5, 6]]}).tolist() == [
        [5, 6]
    ]
    fixed = vector(shape=[2])
    kinds = [
        fixed.to_output_indexed_slices(optimize).dense_shape.op.type for optimize in (True, False)
    ]
    assert kinds == ["Constant", "ShapeOf"]
    shapeless = tw.OutputIndexedSlices(indices, values)
    assert shapeless.graph is values.graph
    for build in (shapeless.to_output, fixed[0].to_output_indexed_slices):
        with pytest.raises(tw.ShapeError):
            build()
    with pytest.raises(tw.DTypeError):
        tw.OutputIndexedSlices(values, values)


def test_sparse_outputs():
    indices = vector("i", Int64, ["n", 2])
    sparse = tw.SparseOutput(indices, tw.constant(["a", "b"]), tw.constant([2, 2]))
    assert tw.evaluate(sparse.to_output("-"), {"i": [[0, 1], [1, 0]]}).tolist() == [
        ["-", "a"],
        ["b", "-"],
    ]
    unsorted = {"i": [[1, 0], [0, 1]]}
    assert tw.evaluate(sparse.to_output(validate_indices=False), unsorted).tolist() == [
        ["", "b"],
        ["a", ""],
    ]
    for feeds in (
        unsorted,
        {"i": [[0, 0], [0, 0]]},
        {"i": [[0, 0], [0, 2]]},
        {"i": [[0, -1], [1, 1]]},
    ):
        with pytest.raises(tw.RunError):
            tw.evaluate(sparse.to_output(), feeds)
    with pytest.raises(tw.ShapeError):
        tw.SparseOutput(indices, sparse.values, tw.constant([2, 2, 2]))
    with pytest.raises(tw.DTypeError):
        sparse.to_output_indexed_slices()


def test_every_deferred_name_resolves_to_itself():
    for name in tw.__all__:
        assert getattr(tw, name).__name__.rpartition(".")[2] == name
    assert "sum" in dir(tw)
    assert not hasattr(tw, "along")
