import hashlib
import http.server
import os
import pickle
import random
import subprocess
import sys
import threading

import numpy as np
import onnx
import pytest

import tensorwright as tw
from tensorwright._onnx import writing
from tests.support import hub
from tests.support.engines import NATIVE_ENGINES
from tests.support.models import DIGITS, NEGATE, parse

WEIGHT = np.arange(1024, dtype=np.float32)


def weighted():
    proto = parse("(float[1024] x) => (float[1024] y) { y = Add(x, w) }")
    proto.graph.initializer.append(onnx.numpy_helper.from_array(WEIGHT, "w"))
    onnx.helper.set_model_props(proto, {"author": "us"})
    return proto


def weight_of(model, engine="auto"):
    with tw.Session(model, engine) as session:
        return session.run({"x": np.zeros(1024, np.float32)})["y"].numpy()


@pytest.fixture
def external(tmp_path):
    path = tmp_path / "model" / "m.onnx"
    path.parent.mkdir()
    onnx.save(weighted(), path, save_as_external_data=True, location="w.bin")
    return path


def relocate(path, location):
    proto = onnx.load(path, load_external_data=False)
    proto.graph.initializer[0].external_data[0].value = str(location)
    path.write_bytes(proto.SerializeToString())


def test_every_source_gives_the_same_model(tmp_path, external):
    proto = weighted()
    untouched = proto.SerializeToString()
    tw.load(proto).save(tmp_path / "saved.onnx")
    onnx.checker.check_model(tmp_path / "saved.onnx", full_check=True)
    for source in (proto, untouched, external, str(tmp_path / "saved.onnx")):
        model = pickle.loads(pickle.dumps(tw.load(source)))
        assert model.metadata == {"author": "us"}
        np.testing.assert_array_equal(weight_of(model), WEIGHT)
    assert proto.SerializeToString() == untouched


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\n", "git lfs pull"),
        (b"<!DOCTYPE html><html>", "web page"),
        (b"PK\x03\x04torch", "zip archive"),
        (b"just some text", "not a valid ONNX model"),
        (DIGITS.read_bytes()[:5000], "cut short"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_files_are_named_for_what_they_are(tmp_path, content, message):
    (tmp_path / "m.onnx").write_bytes(content)
    with pytest.raises(tw.ModelError, match=rf"Cannot load .*m\.onnx: .*{message}"):
        tw.load(tmp_path / "m.onnx")


def test_bad_sources(tmp_path):
    for source, message in [
        (tmp_path / "absent.onnx", "No such file"),
        (tmp_path, "folder"),
        (7, "got a int"),
        ("hf://owner", "hf://owner/repo"),
    ]:
        with pytest.raises(tw.ModelError, match=message):
            tw.load(source)


def test_every_truncation_is_refused():
    data = parse(NEGATE).SerializeToString()
    for size in range(len(data)):
        with pytest.raises(tw.ModelError):
            tw.load(data[:size])


def test_a_flipped_bit_loads_or_raises_our_error():
    data = DIGITS.read_bytes()
    places = [*range(330), *range(len(data) - 160, len(data))]
    generator, refused = random.Random(0), 0
    for place in generator.sample(places, 300):
        damaged = bytearray(data)
        damaged[place] ^= 1 << generator.randrange(8)
        try:
            tw.Session(damaged, threads=1).close()
        except tw.ModelError:
            refused += 1
    assert refused > 100


def test_missing_or_short_external_data(external):
    with pytest.raises(tw.ModelError, match="Load it by path"):
        tw.load(external.read_bytes())
    os.truncate(external.with_name("w.bin"), 100)
    with pytest.raises(tw.ModelError, match="has 100 bytes"):
        tw.load(external)
    external.with_name("w.bin").unlink()
    with pytest.raises(tw.ModelError, match=r"'w\.bin' is missing"):
        tw.load(external)


@pytest.mark.parametrize("way", ["relative", "absolute", "link"])
def test_external_data_may_not_leave_the_folder(tmp_path, external, way):
    outside = external.with_name("w.bin").rename(tmp_path / "w.bin")
    if way == "link":
        external.with_name("w.bin").symlink_to(outside)
    else:
        relocate(external, "../w.bin" if way == "relative" else outside)
    with pytest.raises(tw.ModelError, match="outside the model's folder"):
        tw.load(external)


def test_a_hub_cache_of_links_is_one_folder(tmp_path, external):
    (tmp_path / "snapshot").mkdir()
    for name in ("m.onnx", "w.bin"):
        (tmp_path / "snapshot" / name).symlink_to(external.with_name(name))
    np.testing.assert_array_equal(weight_of(tmp_path / "snapshot" / "m.onnx"), WEIGHT)


@pytest.mark.parametrize("engine", NATIVE_ENGINES)
@pytest.mark.parametrize(
    "limit", [writing.MAX_MESSAGE_BYTES, 2000], ids=["in memory", "staged on disk"]
)
def test_rewritten_external_data_never_changes_an_answer(external, engine, limit, monkeypatch):
    monkeypatch.setattr(writing, "MAX_MESSAGE_BYTES", limit)
    model = tw.load(external)
    with tw.Session(model, engine) as session:
        with external.with_name("w.bin").open("r+b") as file:
            file.write(bytes(5000))
        np.testing.assert_array_equal(session.run((WEIGHT * 0,))["y"].numpy(), WEIGHT)
    with pytest.raises(tw.ModelError, match="changed after"):
        tw.Session(model, engine)


def test_sparse_initializers_are_kept():
    proto = parse("(float[2, 2] x) => (float[2, 2] y) { y = Add(x, w) }")
    values = onnx.numpy_helper.from_array(np.array([5], np.float32), "w")
    indices = onnx.numpy_helper.from_array(np.array([2]))
    proto.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(values, indices, [2, 2]))
    assert tw.Session(proto).run(([[1, 1], [1, 1]],))["y"].tolist() == [[1, 1], [6, 1]]


def test_metadata_of_a_later_format_is_refused():
    proto = parse(NEGATE)
    onnx.helper.set_model_props(proto, {"tensorwright": '{"format": 3}'})
    with pytest.raises(tw.ModelError, match="Upgrade"):
        tw.load(proto)


def test_a_failed_save_leaves_nothing_behind(tmp_path):
    (tmp_path / "taken").mkdir()
    with pytest.raises(tw.ModelError, match="Cannot save"):
        tw.load(DIGITS).save(tmp_path / "taken")
    assert [path.name for path in tmp_path.iterdir()] == ["taken"]


def test_a_model_from_a_hub_brings_its_data_file(tmp_path, external):
    asked = []

    class Hub(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            file = external.with_name(self.path.rpartition("/")[2])
            self.send_response(200)
            self.send_header("ETag", hashlib.sha256(file.read_bytes()).hexdigest())
            self.send_header("X-Repo-Commit", "0" * 40)
            self.send_header("Content-Length", file.stat().st_size)
            self.end_headers()
            return file

        def do_GET(self):
            asked.append(self.path)
            self.wfile.write(self.do_HEAD().read_bytes())

    code = "import tensorwright as tw; tw.load('hf://us/repo@v2/onnx/m.onnx').save('whole.onnx')"
    with http.server.HTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        settings = {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_HUB_CACHE": str(tmp_path / "cache"),
            "NO_PROXY": "127.0.0.1",
        }
        subprocess.run(
            [sys.executable, "-c", code], cwd=tmp_path, env=os.environ | settings, check=True
        )
        server.shutdown()
    assert asked == ["/us/repo/resolve/v2/onnx/m.onnx", "/us/repo/resolve/v2/onnx/w.bin"]
    assert (weight_of(tmp_path / "whole.onnx") == WEIGHT).all()


def test_a_path_given_to_the_class_points_to_load():
    with pytest.raises(tw.InputError, match=r"tw\.load"):
        tw.Model(DIGITS)


def test_a_file_that_the_hub_lacks():
    hub.download(hub.MINILM_TOKENIZER)
    with pytest.raises(tw.ModelError, match=r"The hub did not give 'onnx/absent\.onnx'"):
        tw.load("hf://Xenova/all-MiniLM-L6-v2/onnx/absent.onnx")
