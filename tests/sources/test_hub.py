"""Addresses on the Hugging Face hub, and the layouts of its cache."""

import hashlib
import http.server
import json
import os
import subprocess
import sys
import threading

import numpy as np
import onnx
import pytest
from huggingface_hub.utils._shared_blobs import publish_blob_to_shared_store

import tensorwright as tw
from tensorwright._sources.hub_cache import snapshot_of
from tests.support.models import NEGATE, parse

WEIGHT = np.arange(1024, dtype=np.float32)


def cached_model(cache, shared):
    """A model with a data file in the hub's cache. The hub's own code moves the `shared` files."""
    proto = parse("(float[1024] x) => (float[1024] y) { y = Add(x, w) }")
    proto.graph.initializer.append(onnx.numpy_helper.from_array(WEIGHT, "w"))
    blobs = cache / "models--us--repo" / "blobs"
    snapshot = blobs.with_name("snapshots") / ("0" * 40) / "onnx"
    blobs.mkdir(parents=True)
    snapshot.mkdir(parents=True)
    onnx.save(proto, snapshot / "m.onnx", save_as_external_data=True, location="w.bin")
    for name in ("m.onnx", "w.bin"):
        digest = hashlib.sha256(name.encode()).hexdigest()
        blob = (snapshot / name).rename(blobs / digest)
        (snapshot / name).symlink_to(os.path.relpath(blob, snapshot))
        if name in shared:
            assert publish_blob_to_shared_store(
                blob_path=str(blob),
                xet_hash=digest,
                cache_dir=cache,
                expected_size=blob.stat().st_size,
            )
    return snapshot / "m.onnx"


@pytest.mark.parametrize("shared", [[], ["w.bin"], ["m.onnx"], ["m.onnx", "w.bin"]], ids=str)
def test_data_in_the_shared_blob_store_is_found(tmp_path, shared):
    model = tw.load(cached_model(tmp_path, shared))
    np.testing.assert_array_equal(tw.Session(model).run((WEIGHT,))["y"].numpy(), 2 * WEIGHT)


@pytest.mark.parametrize("place", ["secret", "models--us--other/blobs/secret"])
def test_a_link_to_anywhere_else_is_refused(tmp_path, place):
    path = cached_model(tmp_path, ["m.onnx", "w.bin"])
    (tmp_path / place).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / place).write_bytes(WEIGHT.tobytes())
    path.with_name("w.bin").unlink()
    path.with_name("w.bin").symlink_to(tmp_path / place)
    with pytest.raises(tw.ModelError, match="outside the model's folder"):
        tw.load(path)


def test_a_folder_that_is_only_named_like_the_store_is_refused(tmp_path):
    path = cached_model(tmp_path, ["w.bin"])
    (tmp_path / "blobs" / ".huggingface-shared-blobs").unlink()
    with pytest.raises(tw.ModelError, match="outside the model's folder"):
        tw.load(path)


def test_addresses_mean_what_they_do_to_the_hub(tmp_path):
    addresses = {
        "us/a@refs/pr/3/onnx/m.onnx": "/us/a/resolve/refs%2Fpr%2F3/onnx/m.onnx",
        "us/b@feature%2Fsmall/m.onnx": "/us/b/resolve/feature%2Fsmall/m.onnx",
        "datasets/us/c/m.onnx": "/datasets/us/c/resolve/main/m.onnx",
        "spaces/us/d@v1/m.onnx": "/spaces/us/d/resolve/v1/m.onnx",
        "models/us/e/m@2x.onnx": "/us/e/resolve/main/m%402x.onnx",
    }
    content, asked = parse(NEGATE).SerializeToString(), []

    class Hub(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(200)
            self.send_header("ETag", hashlib.sha256(content).hexdigest())
            self.send_header("X-Repo-Commit", "0" * 40)
            self.send_header("Content-Length", len(content))
            self.end_headers()

        def do_GET(self):
            asked.append(self.path)
            self.do_HEAD()
            self.wfile.write(content)

    code = "import sys, tensorwright as tw; [tw.load('hf://' + a) for a in sys.argv[1:]]"
    with http.server.HTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        settings = {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_HUB_CACHE": str(tmp_path),
            "NO_PROXY": "127.0.0.1",
        }
        command = [sys.executable, "-c", code, *addresses]
        subprocess.run(command, env=os.environ | settings, check=True)
        server.shutdown()
    assert asked == list(addresses.values())


@pytest.mark.parametrize("address", ["", "gpt2", "us/repo@/m.onnx", "buckets/us/pail/m.onnx"])
def test_a_malformed_address_is_told_the_form(address):
    with pytest.raises(tw.ModelError, match=r"Expected hf://owner/repo/path\.onnx"):
        tw.load(f"hf://{address}")


RESOLVED = """
import sys
from tensorwright._sources import hub
def resolved(address):
    if not hub.is_repository(address):
        return hub.download(address)[0]
    names, fetch = hub.open_folder(address)
    return sorted(names), fetch("config.json")
ours = list(map(resolved, sys.argv[1:]))
assert "huggingface_hub" not in sys.modules
import huggingface_hub.constants
assert ours == list(map(resolved, sys.argv[1:]))
print(ours)
"""


@pytest.mark.parametrize(
    ("variable", "below"),
    [
        ("HF_HUB_CACHE", ""),
        pytest.param("HF_HOME", "hub", marks=pytest.mark.slow),
        pytest.param("XDG_CACHE_HOME", "huggingface/hub", marks=pytest.mark.slow),
    ],
)
def test_offline_an_address_leads_where_the_client_would_go(tmp_path, variable, below):
    repository = tmp_path / below / "models--us--repo"
    for folder in ("refs", "trees"):
        (repository / folder).mkdir(parents=True)
    for name, commit in {"main": "a" * 40, "v1.0": "b" * 40}.items():
        (repository / "refs" / name).write_text(commit)
        (snapshot := repository / "snapshots" / commit / "onnx").mkdir(parents=True)
        for file in (snapshot / "m.onnx", snapshot.with_name("config.json")):
            file.write_text("{}")
    files = {name: {"size": 2, "blob_id": "0"} for name in ("config.json", "not-fetched.bin")}
    tree = repository / "trees" / f"{'a' * 40}.json"
    tree.write_text(json.dumps({"format_version": 1, "files": files}))
    tails = ["", "/", "/onnx/m.onnx", "@v1.0", "@v1.0/onnx/m.onnx", f"@{'b' * 40}"]
    others = {name: x for name, x in os.environ.items() if not name.startswith(("HF_", "HUGG"))}
    settings = others | {variable: str(tmp_path), "HF_HUB_OFFLINE": "yes"}
    command = [sys.executable, "-c", RESOLVED, *(f"hf://us/repo{tail}" for tail in tails)]
    assert "not-fetched.bin" in subprocess.check_output(command, env=settings, text=True)


def test_online_only_a_commit_is_taken_from_the_cache(tmp_path, monkeypatch):
    repository = cached_model(tmp_path, []).parents[3]
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text("0" * 40)
    monkeypatch.delitem(sys.modules, "huggingface_hub.constants")
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setenv("HF_HUB_OFFLINE", "0")
    assert snapshot_of("hf://us/repo/onnx/m.onnx") is None
    assert snapshot_of(f"hf://us/repo@{'0' * 40}/onnx/m.onnx")
