"""Variables, optimisers, and sessions that keep them."""

import asyncio
import json
import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnxruntime
import pytest

import tensorwright as tw
from tensorwright import Float32, Int64, Output
from tests.support.cli import tensorwright
from tests.support.serving import ROOT

X = np.random.default_rng(0).normal(size=(16, 4)).astype("f4")
BATCH = {"x": X, "y": X[:, :3].argmax(1)}


def classifier(optimizer):
    w = tw.Variable(np.zeros((4, 3), "f4"), name="w")

    def step(x: Output[Float32], y: Output[Int64]) -> dict[str, Output[Float32]]:
        loss = tw.mean(tw.nn.cross_entropy(x @ w, y))
        optimizer.minimize(loss, [w])
        return {"loss": loss}

    def predict(x: Output[Float32]) -> Output[Int64]:
        return tw.argmax(x @ w, axis=1)

    return tw.trace(step, shapes={"x": ["n", 4], "y": ["n"]}), tw.trace(predict, {"x": ["n", 4]})


def losses(session, count):
    return [session.run(BATCH)["loss"].item() for _ in range(count)]


def by_hand(update, count):
    w, state = np.zeros((4, 3)), {"m": 0, "v": 0}
    for step in range(1, count + 1):
        shares = np.exp(X @ w) / np.exp(X @ w).sum(1, keepdims=True)
        w = update(w, X.T @ (shares - np.eye(3)[BATCH["y"]]) / len(X), state, step)
    return w


def momentum(w, g, state, step):
    state["m"] = 0.9 * state["m"] + g
    return w - 0.1 * state["m"]


def adam(w, g, state, step):
    state["m"], state["v"] = 0.9 * state["m"] + 0.1 * g, 0.999 * state["v"] + 0.001 * g * g
    mean, square = state["m"] / (1 - 0.9**step), state["v"] / (1 - 0.999**step)
    return w * (1 - 0.1 * 0.5) - 0.1 * mean / (np.sqrt(square) + 1e-8)


@pytest.mark.parametrize("engine", ["auto", "onnxruntime", "reference"])
@pytest.mark.parametrize(
    ("optimizer", "update"),
    [
        (tw.train.SGD(0.1), lambda w, g, *_: w - 0.1 * g),
        (tw.train.SGD(0.1, momentum=0.9), momentum),
        (tw.train.Adam(0.1, weight_decay=0.5), adam),
    ],
)
def test_an_optimizer(optimizer, update, engine):
    step, predict = classifier(optimizer)
    with tw.Session(step, engine) as trainer:
        assert (list(trainer.signature.inputs), list(trainer.signature.outputs)) == (
            ["x", "y"],
            ["loss"],
        )
        assert losses(trainer, 10)[0] == pytest.approx(np.log(3))
        assert list(trainer.variables) == ["w"]
        tuned = predict.with_weights(trainer.variables)
    np.testing.assert_allclose(tuned.weights["w"].numpy(), by_hand(update, 10), atol=1e-5)
    assert list(tuned.signature.inputs) == ["x"]
    assert not onnx.load_from_string(tuned.to_bytes()).metadata_props


def test_a_snapshot_goes_on_as_a_file_a_pickle_or_on_plain_onnx_runtime():
    with tw.Session(classifier(tw.train.Adam(0.1))[0]) as trainer:
        losses(trainer, 3)
        snapshot, expected = trainer.snapshot(), losses(trainer, 3)
    for model in (snapshot.to_bytes(), pickle.loads(pickle.dumps(snapshot))):
        with tw.Session(model) as resumed:
            assert losses(resumed, 3) == expected
    onnx.checker.check_model(snapshot.to_bytes(), full_check=True)
    plain, state = onnxruntime.InferenceSession(snapshot.to_bytes()), {}
    pairs = json.loads(plain.get_modelmeta().custom_metadata_map["tensorwright"])["variables"]
    for loss in expected:
        found, *values = plain.run(["loss", *(x["next"] for x in pairs.values())], BATCH | state)
        state = dict(zip(pairs, values, strict=True))
        assert found == pytest.approx(loss)


def test_a_saved_model_of_format_2_goes_on():
    """Never regenerate this fixture: users have files like it. It has had three steps."""
    with tw.Session(ROOT / "tests/fixtures/model-2.onnx") as trainer:
        losses(trainer, 7)
        np.testing.assert_allclose(trainer.variables["w"].numpy(), by_hand(adam, 10), atol=1e-5)


@pytest.mark.parametrize("engine", ["auto", "onnxruntime", "openvino", "fused", "reference"])
def test_reads_see_the_start_of_the_call_and_values_are_nobody_elses(engine):
    a, b = tw.Variable([1.0], name="a"), tw.Variable([2.0], name="b")

    def shift(x: Output[Float32]) -> Output[Float32]:
        a.assign(x)
        b.assign(a)
        b.assign_add(10)
        return a + b

    given = np.array([5], "f4")
    with tw.Session(tw.trace(shift, shapes={"x": [1]}), engine) as session:
        assert session.run({"x": given})["output"].item() == 3
        before, given[0] = session.variables, 7
        assert session.run({"x": given})["output"].item() == 16
    assert {name: value.item() for name, value in before.items()} == {"a": 5, "b": 11}


def test_a_learning_rate_that_is_an_output_and_a_step_with_no_result():
    w, steps = tw.Variable(0.0, name="w"), tw.Variable(0, name="steps")

    def step() -> None:
        tw.train.SGD(1 / steps.assign_add(1).to_float32()).minimize(w, [w])

    with tw.Session(tw.trace(step)) as session:
        assert [session.run({}) for _ in range(2)] == [{}, {}]
        assert session.variables["w"].item() == -1.5


def test_a_step_on_some_rows_of_a_table_does_not_copy_it():
    table = tw.Variable(np.zeros((200_000, 16), "f4"), name="table")

    def step(ids: Output[Int64]) -> Output[Float32]:
        loss = tw.sum(table[ids]) + tw.sum(table[0])
        assert isinstance(tw.gradients(loss, table), tw.OutputIndexedSlices)
        tw.train.SGD(1).minimize(loss, [table])
        return loss

    with tw.Session(tw.trace(step, shapes={"ids": ["n", "k"]})) as session:
        session.run({"ids": [[3, 3, -1]]})
        first = session.variables["table"].numpy()
        session.run({"ids": [[3]]})
        held = session._core.state._values["table"]
        tracemalloc.start()
        assert session.run({"ids": [[3]]})["output"].item() == -80
        assert tracemalloc.get_traced_memory()[1] < 100_000
        tracemalloc.stop()
        assert session._core.state._values["table"] is held
        assert "table.next" not in session._core.step.signature.outputs
        with pytest.raises(tw.RunError):
            session.run({"ids": [[3, 200_000]]})
        last = session.variables["table"].numpy()
    assert (first[[0, 3, -1], 0].tolist(), last[[0, 3, -1], 0].tolist()) == (
        [-1, -2, -1],
        [-3, -4, -1],
    )


def counter():
    count = tw.Variable(0, name="count")

    def step(rounds: Output[Int64]) -> Output[Int64]:
        done = tw.while_loop(lambda n: n < rounds, lambda n: n + 1, tw.constant(0))
        return count.assign_add(1) + done * 0 // (rounds + 1)

    return tw.trace(step, shapes={"rounds": []})


def test_calls_take_turns():
    with tw.Session(counter()) as session, ThreadPoolExecutor(4) as pool:
        seen = pool.map(lambda _: session.run({"rounds": 3})["output"].item(), range(200))
        assert sorted(seen) == list(range(1, 201))


@pytest.mark.parametrize("is_awaited", [False, True])
def test_only_calls_that_succeed_count(is_awaited):
    async def awaited(task):
        return await task

    with tw.Session(counter()) as session:
        succeeded = 0
        for rounds, timeout in [
            (-1, 600),
            (10**12, 0.05),
            *((20, t / 2e5) for t in range(150)),
            (1, 600),
        ]:
            task = session.task({"rounds": rounds}, timeout=timeout)
            try:
                asyncio.run(awaited(task)) if is_awaited else task.run()
            except tw.RunError:
                continue
            succeeded += 1
        # Which of the short timeouts expire varies. The first two calls fail and the last succeeds.
        assert 1 <= succeeded == session.variables["count"].item() <= 151


def test_a_model_that_updates_is_refused_until_it_is_frozen(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    step, _ = classifier(tw.train.Adam(0.1))
    step.save("step.onnx")
    (tmp_path / "in.jsonl").write_text('{"x": [1, 2, 3, 4], "y": 0}')
    assert "Freeze it" in tensorwright("batch", "step.onnx", "in.jsonl", "-o", "out.csv").err
    assert (
        "Freeze it"
        in tensorwright("serve", "step.onnx", "--http-port", "0", "--grpc-port", "0").err
    )
    with tw.Session(step) as trainer:
        for use in (lambda: trainer.map([]), lambda: step({})):
            with pytest.raises(tw.ModelError, match=r"snapshot\(\).extract\(\['loss'\]\)"):
                use()
        losses(trainer, 2)
        frozen, expected = trainer.snapshot().extract(["loss"]), losses(trainer, 1)
    with tw.Session(frozen) as session:
        assert losses(session, 2) == pytest.approx(expected * 2)
        assert (session.variables, list(session.signature.inputs)) == ({}, ["x", "y"])
    assert "w" in frozen.weights


def test_a_variable_in_any_graph():
    w = tw.Variable([1, 2], tw.Int8, "w")
    assert tw.evaluate(w + w).tolist() == [2, 4]
    assert tw.evaluate(w + w, {w: [5, 6]}).tolist() == [10, 12]
    assert tw.evaluate(w.handle).dtype is tw.Resource
    with tw.Graph():
        x = tw.placeholder(tw.Int8, [None], "x")
        w.assign(x)
    with tw.Session(tw.Model.from_outputs({"y": x})) as session:
        session.run({"x": [7]})
        with pytest.raises(tw.RunError):
            session.run({"x": [1, 2, 3]})
        assert session.variables["w"].tolist() == [7, 7]


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda w: w.assign([1.0, 2, 3]), "Cannot assign float32.3. to <Variable w"),
        (lambda w: w.assign_add(np.ones((2, 2), "f4")), "too many axes"),
        (lambda w: w.assign(tw.constant([1, 2])), "one type"),
        (lambda w: tw.cond(w[0] > 0, lambda: w.assign(0), lambda: w), "cannot update 'w'"),
        (lambda w: w + tw.Variable(0.0, name="w"), "both called 'w'"),
        (lambda w: w.handle, "handle cannot be saved"),
        (lambda w: tw.train.SGD(-1), "learning_rate"),
        (lambda w: tw.train.Adam().minimize(w, [w * 2]), "updates a tw.Variable"),
        (lambda w: tw.Variable("text"), "cannot hold"),
    ],
)
def test_mistakes(function, words):
    w = tw.Variable([0.0, 0], name="w")
    with pytest.raises(tw.Error, match=words):
        tw.trace(lambda: function(w))


def test_an_update_outside_any_graph_is_not_lost_silently():
    with pytest.raises(tw.InputError, match=r"tw\.trace"):
        tw.Variable(0).assign(1)
