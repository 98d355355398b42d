"""Folders of models, and replacing a version while it serves."""

import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

import tensorwright as tw
from tensorwright.serving._core import repository
from tensorwright.serving._core.triton_config import read_config
from tests.support import hub
from tests.support.models import parse
from tests.support.serving import WAYS, adder, logged, publish, serving, wait_for

# It loads, but fails on generated inputs, which have one element.
PICKY = parse("(int64[n] x) => (int64[1] y) <int64[1] i = {2}> { y = Gather(x, i) }")


def answer(server, model="m"):
    return server.request(f"/v1/models/{model}:predict", {"inputs": [0, 0, 0]})[1].get("outputs")


def states(server):
    return {
        (entry["name"], entry["version"]): entry["reason"] or entry["state"]
        for entry in server.request("/v2/repository/index", {})[1]
    }


def test_each_layout_names_its_models(tmp_path):
    publish(tmp_path / "a" / "9", adder(9))
    publish(tmp_path / "a" / "10", adder(10))
    (tmp_path / "b c.onnx").write_bytes(adder(1))
    (tmp_path / "notes").mkdir()
    with serving(tmp_path, name=None) as server:
        assert states(server) == {("a", "10"): "READY", ("b c", "1"): "READY"}
        with server.client("b c") as client:
            assert client.run(([1],))["y"].tolist() == [2]
        with (
            server.client(None, "hydrosphere3", "grpc") as client,
            pytest.raises(tw.InputError, match="names no model"),
        ):
            client.run({"x": [1]})
        shutil.rmtree(tmp_path / "a")
        wait_for(lambda: list(states(server)) == [("b c", "1")])
    with serving(tmp_path / "b c.onnx", name=None) as server:
        assert list(states(server)) == [("b c", "1")]


def test_swaps_under_load_lose_no_request(tmp_path):
    publish(tmp_path / "1", adder(1))
    done, seen = threading.Event(), set()

    def hammer(way):
        with server.client("m", *way, retries=0) as client:
            while not done.is_set():
                # Small calls run in place, and large ones queue.
                for size in (1, 2**14):
                    seen.add((way, client.run({"x": [0] * size})["y"].data[-1]))

    with serving(tmp_path) as server, ThreadPoolExecutor(4) as pool:
        loads = [pool.submit(hammer, way) for way in WAYS[:4]]
        try:
            for version in (1, 2, 3):
                if version > 1:
                    publish(tmp_path / str(version), adder(version))
                wanted = {(way, version) for way in WAYS[:4]}
                wait_for(lambda wanted=wanted: wanted <= seen or any(x.done() for x in loads))
        finally:
            done.set()
        assert [load.result() for load in loads] == [None] * 4
        assert server.metric("request_seconds_count") == server.metric(
            "request_seconds_count", code="OK"
        )


def test_a_broken_version_is_reported_and_the_old_one_stays(tmp_path, caplog):
    publish(tmp_path / "1", adder(1))
    with serving(tmp_path) as server:
        publish(tmp_path / "2", adder(2)[:-9])
        publish(tmp_path / "3", PICKY.SerializeToString())
        wait_for(lambda: len(states(server)) == 3)
        assert "Cannot load" in logged(caplog, states(server)["m", "2"])["error"]
        assert "failed on generated inputs" in states(server)["m", "3"]
        assert (answer(server), server.metric("load_failures_total")) == ([1, 1, 1], 2)
        assert server.request("/v2/models/m/versions/2/ready")[0] == 503
        assert server.request("/v2/models/m/versions/2/infer", {})[0] == 503
        (tmp_path / "2" / "model.onnx").write_bytes(adder(2))
        wait_for(lambda: answer(server) == [2, 2, 2])
        (tmp_path / "3" / "warmup.json").write_text('{"x": [1, 2, 3]}')
        wait_for(lambda: answer(server) == [0])
        shutil.rmtree(tmp_path / "3")
        wait_for(lambda: answer(server) == [2, 2, 2])
        (tmp_path / "2" / "model.onnx").write_bytes(b"overwritten")
        wait_for(lambda: server.metric("load_failures_total") == 3)
        assert (answer(server), server.metric("model_version")) == ([2, 2, 2], 2)


def test_a_start_falls_back_as_a_running_server_would(tmp_path):
    publish(tmp_path / "m" / "1", adder(1))
    publish(tmp_path / "m" / "2", PICKY.SerializeToString())
    publish(tmp_path / "picky" / "1", PICKY.SerializeToString())
    publish(tmp_path / "broken" / "1", b"no")
    with serving(tmp_path, name=None) as server:
        assert (answer(server), answer(server, "picky")) == ([1, 1, 1], [0])
        assert server.request("/v2/models/broken/ready")[0] == 503
        assert server.request("/v2/health/ready")[0] == 200


def test_a_replaced_file_is_served_and_a_missing_one_stays(tmp_path):
    file = tmp_path / "m.onnx"
    file.write_bytes(adder(1))
    with serving(file) as server:
        file.unlink()
        assert answer(server) == [1, 1, 1]
        file.write_bytes(adder(22))
        wait_for(lambda: answer(server) == [22, 22, 22])


@pytest.mark.slow
def test_a_model_on_the_hub_is_served_under_its_files_name():
    hub.download(hub.MINILM)
    with serving(f"hf://{hub.MINILM}", name=None) as server, server.client("model") as client:
        inputs = {name: [[1, 1]] for name in client.signature.inputs}
        assert client.run(inputs)["last_hidden_state"].shape == (1, 2, 384)


def test_a_models_data_file_is_watched_with_it(tmp_path, caplog):
    def write(amount, folder):
        graph = "(int64[n] x) => (int64[n] y) { y = Add(x, k) }"
        proto = parse(graph)
        proto.graph.initializer.append(onnx.numpy_helper.from_array(np.array([amount]), "k"))
        folder.mkdir(parents=True)
        options = {"save_as_external_data": True, "location": "weights.bin", "size_threshold": 0}
        onnx.save(proto, folder / "m.onnx", **options)
        return folder

    first, second, models = write(1, tmp_path / "1"), write(2, tmp_path / "2"), tmp_path / "models"
    models.mkdir()
    (models / "other.onnx").write_bytes(adder(0))
    shutil.copy(first / "m.onnx", models)
    with serving(models, name=None) as server:
        assert "weights.bin" in logged(caplog, states(server)["m", "1"])["error"]
        for amount, source in enumerate((first, second), 1):
            (source / "weights.bin").replace(models / "weights.bin")
            wait_for(lambda amount=amount: answer(server) == [amount] * 3)


def test_tritons_layout_and_its_pinned_version(tmp_path, caplog):
    model = tmp_path / "2024"
    publish(model / "00000123" / "model.onnx", adder(1))
    publish(model / "200", adder(2))
    settings = 'name: "2024" # A note\ninput [{ name: "x", dims: [-1] }]\nmax_batch_size: 8\n'
    (model / "config.pbtxt").write_text(
        settings + "version_policy: { specific { versions: [123] }}"
    )
    assert read_config(model).ignored == ("input", "max_batch_size")
    with serving(tmp_path, name=None) as server:
        assert answer(server, "2024") == answer(server, "2024/versions/00000123") == [1] * 3
        raw = {"Inference-Header-Content-Length": "0"}
        reply = server.request("/v2/models/2024/infer", np.array([5, 6]).tobytes(), raw)[1]
        assert reply.endswith(np.array([6, 7]).tobytes())
        (model / "config.pbtxt").write_text(settings + "version_policy {")
        reasons = wait_for(lambda: set(states(server).values()) - {"READY"})
        assert "config.pbtxt" in logged(caplog, reasons.pop())["error"]
        assert answer(server, "2024") == [1] * 3
        (model / "config.pbtxt").write_text(settings)
        wait_for(lambda: answer(server, "2024") == [2] * 3)


def test_a_warm_up_that_never_ends_holds_up_nothing_else(tmp_path, monkeypatch):
    monkeypatch.setattr(repository, "_PATIENCE_SECONDS", 0.1)
    endless = """(int64[n] x) => (int64[n] y) <bool go = {1}> {
      y = Loop("", go, x) <body = step (int64 i, bool c, int64[n] a) => (bool d, int64[n] b) {
        d = Identity(c)
        b = Neg(a)
      }>
    }"""
    for name in "am":
        publish(tmp_path / name / "1", adder(1))
    with serving(tmp_path, name=None) as server:
        publish(tmp_path / "a" / "2", parse(endless).SerializeToString())
        wait_for(lambda: any(x.name == "tensorwright-load" for x in threading.enumerate()))
        publish(tmp_path / "m" / "2", adder(2))
        wait_for(lambda: answer(server) == [2] * 3)
        assert answer(server, "a") == [1] * 3
    wait_for(lambda: all(x.name != "tensorwright-load" for x in threading.enumerate()), 20)
