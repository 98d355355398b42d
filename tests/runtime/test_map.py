import importlib
import itertools
import multiprocessing
import os

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from skl2onnx import to_onnx

import tensorwright as tw
from tensorwright._runtime.batching.intake import MOST_WINDOW_ROWS
from tensorwright._runtime.cpus import available_cpus
from tensorwright._runtime.session import core_of
from tests.support import hub
from tests.support.engines import NATIVE_ENGINES
from tests.support.models import NEGATE, parse
from tests.support.pipelines import iris_classifier

RAGGED = """(float[batch, time] x) => (float[batch, time] doubled, float[batch] total)
    <int64[1] axis = {1}> { doubled = Add(x, x) total = ReduceSum<keepdims = 0>(x, axis) }"""
LOOKUP = (
    """(int64[batch] i) => (float[batch] y) <float[3] t = {1.0, 2.0, 3.0}> { y = Gather(t, i) }"""
)

SCALED_UNSEEN = """(float[n, t] x) => (float[n, t] y)
    { rows = SequenceConstruct(x) same = ConcatFromSequence<axis = 1>(rows)
      y = Hardmax<axis = 0>(same) }"""


@pytest.fixture(scope="module")
def ragged():
    return tw.Session(parse(RAGGED))


def batch_shapes(session, rows, **options):
    """The shape of the first input in each call that reaches an engine."""
    shapes, packer = (
        [],
        core_of(session).batcher(options.get("pad"), options.get("batchable")).packer,
    )
    join = packer.join

    def recording(batch):
        feeds = join(batch)
        shapes.append(next(iter(feeds.values())).shape)
        return feeds

    packer.join = recording
    return list(session.map(rows, **options)), shapes


@settings(max_examples=40)
@given(st.lists(st.lists(st.integers(-9, 9), max_size=6), max_size=40), st.booleans())
def test_each_row_gets_its_own_unpadded_answer(ragged, rows, padded):
    results = ragged.map(({"x": row} for row in rows), pad={"x": 0} if padded else None)
    assert [(out["doubled"].tolist(), out["total"].item()) for out in results] == [
        ([2 * value for value in row], sum(row)) for row in rows
    ]
    assert "singly" not in ragged.explain()


@pytest.mark.parametrize("engine", NATIVE_ENGINES)
def test_order_holds_across_windows_and_streams(engine):
    lengths = np.random.default_rng(0).integers(1, 3000, 2500)
    rows = ({"x": np.full(n, i % 7, np.float32)} for i, n in enumerate(lengths))
    results, shapes = batch_shapes(tw.Session(parse(RAGGED), engine, threads=2), rows, pad={"x": 0})
    assert [out["total"].item() for out in results] == [n * (i % 7) for i, n in enumerate(lengths)]
    assert [out["doubled"].shape for out in results] == [(n,) for n in lengths]
    assert len(shapes) < 50 and sum(map(np.prod, shapes)) < 1.15 * lengths.sum()
    assert max(count for count, _ in shapes) > 2 * min(n for n, time in shapes if n > 1)


def test_without_pad_only_equal_shapes_share_a_batch():
    rows = [{"x": [1.0] * (1 + i % 2)} for i in range(10)]
    _, shapes = batch_shapes(tw.Session(parse(RAGGED)), rows)
    assert {shape for shape in shapes if shape[0] > 1} == {(5, 1), (5, 2)}


def test_an_endless_stream_is_read_a_bounded_way_ahead():
    counter = itertools.count()
    results = tw.Session(parse(NEGATE)).map((n,) for n in counter)
    assert [out["y"].item() for out in itertools.islice(results, 3)] == [0, -1, -2]
    assert next(counter) <= 2 * MOST_WINDOW_ROWS


def test_a_generator_may_reuse_its_buffer(ragged):
    def rows():
        row = {"x": np.zeros(2, np.float32)}
        for value in range(5):
            row["x"][:] = value
            yield row

    assert [out["total"].item() for out in ragged.map(rows())] == [0, 2, 4, 6, 8]


@pytest.mark.parametrize("index", [0, 37, MOST_WINDOW_ROWS + 5])
@pytest.mark.parametrize(
    ("bad", "error"),
    [((7,), tw.RunError), ((0.5,), tw.DTypeError), (([1],), tw.ShapeError), ({}, tw.InputError)],
)
def test_a_bad_row_is_raised_with_its_index_after_the_earlier_results(index, bad, error):
    rows = [bad if n in (index, index + 2) else (n % 3,) for n in range(index + 20)]
    seen = []
    with pytest.raises(error, match=f"^Row {index}: "):
        for out in tw.Session(parse(LOOKUP)).map(rows):
            seen.append(out["y"].item())
    assert seen == [n % 3 + 1 for n in range(index)]


def test_the_iterables_own_error_follows_the_earlier_results():
    results = tw.Session(parse(NEGATE)).map((1 // n,) for n in (1, 0))
    assert next(results)["y"].item() == -1
    with pytest.raises(ZeroDivisionError):
        next(results)


@pytest.mark.parametrize("size", [1, 4])
def test_fixed_batch_sizes(size):
    session = tw.Session(parse(RAGGED.replace("batch", str(size))))
    results, shapes = batch_shapes(session, [{"x": [n] * n} for n in range(1, 7)], pad={"x": 0})
    assert [out["doubled"].tolist() for out in results] == [[2 * n] * n for n in range(1, 7)]
    assert {shape[0] for shape in shapes} == {size}


def test_rows_are_padded_up_to_a_fixed_length():
    session = tw.Session(parse(RAGGED.replace("time", "3")))
    results = session.map([([1],), ([1, 2, 3],), ([1, 2, 3, 4],)], pad={"x": 0})
    assert [next(results)["total"].item() for _ in range(2)] == [1, 6]
    with pytest.raises(tw.ShapeError, match=r"Row 2: .*3 values at most"):
        next(results)


@pytest.mark.parametrize(
    ("graph", "pad", "expected"),
    [
        (SCALED_UNSEEN, None, [[1], [1]]),
        ("(float[n, t] x) => (float[n, t] y) { y = Softmax(x) }", {"x": 0}, [[1], [0.5, 0.5]]),
        ("(float[n, t] x) => (float[n, u] y) { y = Identity(x) }", {"x": 0}, [[2], [4, 4]]),
    ],
    ids=["an unknown operator mixes rows", "padding is not inert", "an axis is not trimmed"],
)
def test_the_spot_check_falls_back_to_single_rows(graph, pad, expected):
    session = tw.Session(parse(graph))
    rows = [([2],), ([4, 4] if pad else [4],)]
    assert [out["y"].tolist() for out in session.map(rows, pad)] == expected
    assert "Rows run singly: a spot check found" in session.explain()


def test_rows_run_singly_where_axis_0_is_not_shared():
    graph = """(float[n, 2] x, float[3] w) => (float[n, 2] y, float top)
        { top = ReduceMax<keepdims = 0>(w) y = Mul(x, top) }"""
    session = tw.Session(parse(graph))
    results = list(session.map([([1, 2], [1, 2, 3]), ([1, 2], [4, 0, 0])]))
    assert [(out["y"].tolist(), out["top"].item()) for out in results] == [([3, 6], 3), ([4, 8], 4)]
    assert "input w: float32[3] has no row axis" in session.explain()


def test_the_user_can_declare_or_deny_the_row_axis():
    session = tw.Session(parse("(float[a] x, float[b] w) => (float[c] y) { y = Add(x, w) }"))
    for batchable, largest in ((None, 1), (True, 3), (False, 1)):
        results, shapes = batch_shapes(session, [(n, 1) for n in range(3)], batchable=batchable)
        assert [out["y"].item() for out in results] == [1, 2, 3] and max(shapes) == (largest,)
    assert "pass batchable=True" in session.explain()


def test_a_false_declaration_is_caught():
    session = tw.Session(parse("(float[n] x) => (float[m] y) { y = Concat<axis = 0>(x, x) }"))
    with pytest.raises(tw.ShapeError, match=r"Row 0: .*shape \[2\] for a batch of 1"):
        list(session.map([(1,), (2,)], batchable=True))


def test_the_row_axis_of_a_scikit_learn_export_is_inferred():
    fitted, proto, rows = iris_classifier()
    results, shapes = batch_shapes(tw.Session(proto), ({"X": row} for row in rows))
    assert [out["output_label"].item() for out in results] == fitted.predict(rows).tolist()
    assert max(shapes) == rows.shape


@pytest.mark.parametrize(
    "name", ["naive_bayes.GaussianNB", "svm.SVR", "tree.DecisionTreeRegressor"]
)
def test_the_row_axis_is_inferred_through_other_estimators(name):
    module, _, estimator = name.partition(".")
    rows = np.random.default_rng(0).random((12, 4), np.float32)
    fitted = getattr(importlib.import_module(f"sklearn.{module}"), estimator)().fit(
        rows, [0, 1] * 6
    )
    _, shapes = batch_shapes(tw.Session(to_onnx(fitted, rows[:1])), ((row,) for row in rows))
    assert max(shapes) == rows.shape


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_child_forked_during_a_spot_check_can_map():
    session = tw.Session(parse(NEGATE), threads=1)

    def child():
        assert [out["y"].item() for out in session.map([(1,), (2,)])] == [-1, -2]

    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    with core_of(session).batcher()._check_lock:
        process.start()
    process.join(60)
    assert process.exitcode == 0


def test_bad_arguments_are_refused_at_once(ragged):
    for rows, pad, error in [
        ({"x": [1]}, None, tw.InputError),
        ([], {"X": 0}, tw.InputError),
        ([], {"x": "zero"}, tw.DTypeError),
        ([], 0, tw.InputError),
    ]:
        with pytest.raises(error):
            ragged.map(rows, pad)


def test_chosen_outputs_and_progress(ragged, capsys):
    results = list(ragged.map([([1],)] * 3, outputs=["total"], progress=True))
    assert results == [{"total": tw.tensor(1.0)}] * 3
    assert "3/3" in capsys.readouterr().err


def test_requests_share_batches_but_keep_their_own_rows_and_errors():
    batcher = core_of(tw.Session(parse(LOOKUP))).batcher()
    requests = [{"i": np.array(rows, np.int64)} for rows in ([0, 1], [9], [], [2], [1, 1, 1])]
    first, bad, *rest = batcher.run_requests(requests, ["y"])
    assert isinstance(bad, tw.RunError)
    assert [result[0].tolist() for result in (first, *rest)] == [[1, 2], [], [3], [2, 2, 2]]


@pytest.mark.slow
@pytest.mark.parametrize(("address", "shares"), [(hub.MINILM, True), (hub.MINILM_QUANTIZED, False)])
def test_minilm_rows_match_single_calls(address, shares):
    session, generator = tw.Session(hub.download(address)), np.random.default_rng(0)
    ids = [generator.integers(1000, 9000, n) for n in (9, 4, 11, 4, 7)]
    rows = [(row, np.ones_like(row), row * 0) for row in ids]
    results = session.map(rows, pad=dict.fromkeys(session.signature.inputs, 0))
    for row, result in zip(rows, results, strict=True):
        alone = session.run(tuple(array[None] for array in row))["last_hidden_state"]
        np.testing.assert_allclose(result["last_hidden_state"], alone.numpy()[0], atol=1e-4)
    assert ("Rows share batches" in session.explain()) == shares


@pytest.mark.parametrize(
    ("files", "limit"),
    [
        ({"sys/fs/cgroup/cpu.max": "150000 100000"}, 1),
        ({"sys/fs/cgroup/cpu.max": "max 100000"}, None),
        ({"proc/self/cgroup": "0::/pod/box", "sys/fs/cgroup/pod/cpu.max": "50000 100000"}, 1),
        (
            {
                "sys/fs/cgroup/cpu/cpu.cfs_quota_us": "1000",
                "sys/fs/cgroup/cpu/cpu.cfs_period_us": "1000",
            },
            1,
        ),
        (
            {
                "sys/fs/cgroup/cpu/cpu.cfs_quota_us": "-1",
                "sys/fs/cgroup/cpu/cpu.cfs_period_us": "1000",
            },
            None,
        ),
    ],
)
def test_a_containers_cpu_limit_is_respected(tmp_path, files, limit):
    unlimited = available_cpus(tmp_path)
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert available_cpus(tmp_path) == (limit or unlimited)


def test_rows_that_each_fill_a_batch_are_copied_and_keep_their_order():
    buffer = np.zeros(1 << 19, np.float32)

    def rows():
        for at in range(9):
            buffer[:] = at
            yield {"x": buffer[: 3 if at % 4 == 2 else None]}

    with tw.Session(parse("(float[n, k] x) => (float[n, k] y) { y = Neg(x) }")) as session:
        found = [np.unique(row["y"].numpy()).tolist() for row in session.map(rows())]
    assert found == [[-at] for at in range(9)]
