"""A second start runs stored code, and never code that is stale, damaged or someone else's."""

import errno
import os
import pickle
import shutil
import subprocess
import sys
import threading
import weakref
from pathlib import Path

import numpy as np
import onnx
import pytest

import tensorwright as tw
from tensorwright._base import cache, software
from tensorwright._compiler.binary import Binary
from tensorwright._compiler.launching import Launcher
from tensorwright._compiler.llvm import jit
from tensorwright._engines.fused import storing
from tensorwright._model.memo import Memo
from tensorwright._onnx.digest import digest
from tests.support.importing import TINY, assert_close, feeds_for, interpreted
from tests.support.models import parse, with_weights
from tests.support.raw_inputs import TEXTS, text_repository
from tests.support.serving import serve_command, wait_for

X = np.ones((2, 768), np.float32)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TENSORWRIGHT_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache" / "programs"


@pytest.fixture
def compiled(monkeypatch):
    """The binaries that have been compiled."""
    found, load = [], Binary.load
    monkeypatch.setattr(Binary, "load", lambda self: found.append(None) or load(self))
    return found


def save(path, weight=1.0, **options):
    model = parse("(float[n, 768] x) => (float[n, 768] y) { y = MatMul(x, w) }")
    weights = np.full((768, 768), weight, np.float32)
    weights[0] = 1e-30  # So that they cannot be packed in 16 bits.
    onnx.save(with_weights(model, w=weights), path, **options)
    return path


@pytest.fixture
def path(tmp_path):
    return save(tmp_path / "model.onnx")


def weight_seen(source, **options):
    with tw.Session(source, **options) as session:
        [value] = np.unique(session.run((X,))["y"].numpy())
    return round(value / 768, 1)


def large_files(folder):
    return [file for file in folder.iterdir() if file.stat().st_size > 1 << 21]


SECOND_START = """
import sys, numpy as np, tensorwright as tw
feeds = dict(np.load(sys.argv[2]))
with tw.Session(sys.argv[1]) as session:
    rows = [{name: x[0] for name, x in feeds.items()}] * 3
    results = [*session.run(feeds).values(), *list(session.map(rows))[2].values()]
    print([x.numpy().tobytes().hex() for x in results], session.explain())
heavy = "onnx onnx_ir sympy onnxruntime openvino tensorwright._compiler.binary".split()
heavy += ["llvmlite"] * sys.modules["tensorwright._compiler.llvm.elf"].IS_NATIVE
print(*(name for name in heavy if name in sys.modules))
"""


def test_a_second_start_gives_the_same_bits_without_onnx_or_the_compiler(tmp_path, folder):
    np.savez(tmp_path / "feeds.npz", **feeds_for(TINY / "bert.onnx"))
    command = [sys.executable, "-c", SECOND_START, TINY / "bert.onnx", tmp_path / "feeds.npz"]
    first, files = subprocess.check_output(command, text=True).splitlines(), [*folder.iterdir()]
    second = subprocess.check_output(command, text=True).splitlines()
    assert len([*folder.iterdir()]) == len(files)  # So it has compiled nothing.
    assert first[:-1] == second[:-1]
    assert "onnx_ir" in first[-1] and second[-1] == ""


def test_a_stored_model_is_whole_even_when_its_file_has_gone(path, compiled):
    original = tw.load(path.read_bytes())
    assert weight_seen(path) == 1
    model = tw.load(path)
    save(path, 5).unlink()
    assert (weight_seen(model), len(compiled)) == (1, 1)
    assert model.weights["w"] == original.weights["w"]
    assert digest(model._ir) == digest(original._ir)
    assert weight_seen(pickle.loads(pickle.dumps(model)), engine="onnxruntime") == 1
    assert weight_seen(model.with_weights({"w": np.full((768, 768), 3, np.float32)})) == 3


def test_weights_that_are_not_packed_are_stored_once(path, folder, compiled):
    model = parse("(int64[n] i) => (float[n, 768] y) { x = Gather(table, i)  y = MatMul(x, w) }")
    table = np.arange(4000, dtype=np.float32)[:, None] * np.ones(768, np.float32)
    onnx.save(with_weights(model, table=table, w=np.eye(768, dtype=np.float32)), path)
    for precision in (None, None, "int16", "int16"):
        with tw.Session(path, precision=precision) as session:
            storing.finish()
            found = session.run(([1, 3999],))["y"].numpy()
            np.testing.assert_allclose(found, table[[1, 3999]], rtol=1e-3)
    assert len(compiled) == 2
    assert sum(file.stat().st_size > table.nbytes for file in folder.iterdir()) == 1


def test_unusual_and_bad_calls_are_answered_as_without_the_cache(tmp_path):
    feeds, path = feeds_for(TINY / "bert.onnx", 3), tmp_path / "loose.onnx"
    with tw.Graph():
        inputs = {name: tw.placeholder(tw.Int64, [None, None], name) for name in feeds}
        tw.Model.from_outputs(tw.load(TINY / "bert.onnx")(inputs)).save(path)
    tw.Session(path).close()
    with tw.Session(path) as session:
        unusual = feeds | {"token_type_ids": feeds["token_type_ids"][:1]}
        found = {name: x.numpy() for name, x in session.run(unusual).items()}
        assert_close(found, interpreted(path, unusual))
        assert "unusual shapes" in session.explain()
        with pytest.raises(tw.RunError, match=r"'input_ids'.*41"):
            session.run(feeds_for(path, 1, 41))
        with pytest.raises(tw.RunError, match="input_ids"):
            session.run(feeds | {"input_ids": feeds["input_ids"] + 1000})


@pytest.mark.parametrize("changed", ["model.onnx", "data"])
def test_a_change_is_seen_even_with_the_same_size_and_time(tmp_path, changed):
    apart = {"save_as_external_data": True, "location": "data"} if changed == "data" else {}
    path, file = save(tmp_path / "model.onnx", **apart), tmp_path / changed
    assert [weight_seen(path) for _ in range(3)] == [1, 1, 1]
    before = file.stat()
    content = file.read_bytes().replace(np.float32(1).tobytes(), np.float32(2).tobytes())
    with file.open("r+b") as opened:
        opened.write(content)
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert [weight_seen(path) for _ in range(2)] == [2, 2]


def test_data_that_is_rewritten_after_loading_is_not_stored_for_the_old_file(tmp_path):
    path, data = save(tmp_path / "m.onnx", save_as_external_data=True, location="d"), tmp_path / "d"
    model, old, before = tw.load(path), data.read_bytes(), data.stat()
    for content in (np.full((768, 768), 2, np.float32).tobytes(), old):
        with data.open("r+b") as opened:
            opened.write(content)
        os.utime(data, ns=(before.st_atime_ns, before.st_mtime_ns))
        tw.Session(model).close()
    assert weight_seen(path) == 1


def test_copies_of_the_model_and_the_cache_serve_as_in_a_container(path, folder, compiled):
    weight_seen(path)
    for file in (path, *folder.iterdir()):
        shutil.copy(file, path.with_name("copy")).replace(file)
    assert (weight_seen(path), len(compiled)) == (1, 1)


def test_another_precision_processor_or_release_compiles_again(path, compiled, monkeypatch):
    for count, precision in [(1, None), (2, "int16"), (2, "int16"), (2, None)]:
        assert (weight_seen(path, precision=precision), len(compiled)) == (1, count)
    other = jit.host()._replace(features=jit.host().features + ",-prfchw")
    monkeypatch.setattr(jit, "host", lambda: other)
    assert (weight_seen(path), len(compiled)) == (1, 3)
    monkeypatch.setattr(cache, "_software", lambda: "a later release")
    assert (weight_seen(path), len(compiled)) == (1, 4)


def test_an_edit_to_the_source_is_another_release(tmp_path, monkeypatch):
    monkeypatch.setattr(software, "_PACKAGE", tmp_path)
    monkeypatch.setattr(software, "_IMPORTED_AT", 1 << 63)
    hashes = []
    for text in ("x = 1", "x = 2", "x = 1"):
        (tmp_path / "module.py").write_text(text)
        hashes.append(cache._software.__wrapped__())
    assert hashes[0] == hashes[2] != hashes[1]


def flip_a_bit(file):
    with file.open("r+b") as opened:
        opened.seek(file.stat().st_size // 2)
        byte = opened.read(1)[0]
        opened.seek(-1, os.SEEK_CUR)
        opened.write(bytes([byte ^ 0x40]))


DAMAGE = {
    "flipped": flip_a_bit,
    "cut": lambda file: os.truncate(file, file.stat().st_size // 2),
    "emptied": lambda file: os.truncate(file, 0),
    "deleted": os.unlink,
}


@pytest.mark.slow
@pytest.mark.parametrize("damage", DAMAGE)
def test_any_damaged_file_is_rebuilt(path, folder, compiled, damage):
    weight_seen(path)
    for file in sorted(folder.iterdir()):
        DAMAGE[damage](file)
        assert weight_seen(path) == 1
    count = len(compiled)
    assert count > 1
    assert (weight_seen(path), len(compiled)) == (1, count)


def test_files_that_change_places_are_not_taken_for_each_other(path, folder):
    weight_seen(path)
    first = set(large_files(folder))
    weight_seen(other := save(path.with_name("other.onnx"), 2))
    by_size = (sorted(x, key=os.path.getsize) for x in (first, {*large_files(folder)} - first))
    for ours, theirs in zip(*by_size, strict=True):
        theirs.replace(ours)
    assert (weight_seen(path), weight_seen(other)) == (1, 2)


@pytest.mark.parametrize("opened", ["files", "folder", "owner"])
def test_what_someone_else_could_have_written_is_not_run(path, folder, compiled, opened, caplog):
    weight_seen(path)
    assert folder.stat().st_mode & 0o777 == 0o700
    assert {file.stat().st_mode & 0o777 for file in folder.iterdir()} == {0o600}
    if opened == "owner" and os.geteuid():
        pytest.skip("only root can give a file away")
    for file in [folder] if opened == "folder" else large_files(folder):
        os.chown(file, 12345, -1) if opened == "owner" else file.chmod(0o777)
    assert (weight_seen(path), len(compiled)) == (1, 2)
    assert caplog.text.count("another user could have written") == 1


@pytest.mark.parametrize("fault", ["full", "not a folder", "off"])
def test_a_cache_that_cannot_be_written_only_costs_time(path, folder, fault, monkeypatch):
    def fail(*paths):
        raise OSError(errno.ENOSPC, "No space left on device")

    if fault == "full":
        monkeypatch.setattr(os, "link", fail)
    elif fault == "off":
        monkeypatch.setenv("TENSORWRIGHT_CACHE_GB", "0")
    else:
        folder.parent.write_text("")
    assert [weight_seen(path) for _ in range(2)] == [1, 1]
    assert not (folder.is_dir() and any(folder.iterdir()))


def test_the_size_is_bounded_and_eviction_spares_a_running_session(path, folder, monkeypatch):
    monkeypatch.setenv("TENSORWRIGHT_CACHE_GB", "0.008")
    with tw.Session(path) as running:
        storing.finish()
        first = large_files(folder)
        for weight in (2, 3, 4):
            assert weight_seen(save(path.with_name(f"{weight}.onnx"), weight)) == weight
            assert sum(file.stat().st_size for file in folder.iterdir()) <= 8e6
        assert first and not any(file.exists() for file in first)
        assert running.run((X,))["y"].numpy().max() == 767
        assert len(list(running.map([(X[0],)] * 3))) == 3


def test_a_bad_size_names_the_setting(path, monkeypatch):
    monkeypatch.setenv("TENSORWRIGHT_CACHE_GB", "lots")
    with pytest.raises(tw.InputError, match="TENSORWRIGHT_CACHE_GB"):
        tw.load(path)


MAPPED = """
import sys, numpy as np, tensorwright as tw
session = tw.Session(sys.argv[1])
sys.modules["tensorwright._engines.fused.storing"].finish()
assert session.run((np.ones((1, 768), "f4"),))["y"].numpy().max() == 767
[weights] = (x for call in session.backend[0].native.image.calls for x in call.arguments
    if getattr(x, "nbytes", 0) > 1 << 20)
for line in open("/proc/self/maps"):
    start, end = (int(x, 16) for x in line.split()[0].split("-"))
    if start <= weights.ctypes.data < end:
        print(line.split()[4])
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_processes_that_start_at_once_map_the_same_weights(path):
    command = [sys.executable, "-c", MAPPED, path]
    children = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(4)]
    [inode] = {child.communicate()[0] for child in children}
    assert int(inode) > 0


def test_a_pretrained_model_is_stored_with_its_tokenizer_and_its_options(tmp_path, compiled):
    text_repository(folder := tmp_path / "repository")

    def embed(**options):
        with tw.Session(tw.pretrained(folder, **options)) as session:
            return session.run({"text": TEXTS[:3]})["embedding"]

    first = embed()
    assert (embed(), len(compiled)) == (first, 1)
    assert embed(dimensions=4).shape == (3, 4)
    (folder / "1_Pooling" / "config.json").write_text('{"pooling_mode_cls_token": true}')
    assert embed() != first


def test_a_first_start_lets_go_of_the_weights_that_it_packed(path, monkeypatch):
    binaries, load = [], Binary.load
    monkeypatch.setattr(Binary, "load", lambda x: load(x) or binaries.append(weakref.ref(x.image)))
    with tw.Session(path):
        storing.finish()
        assert [image() for image in binaries] == [None]


def test_they_go_too_if_a_call_was_using_them(path, monkeypatch):
    images, run, keep, is_running = [], Launcher.run, Memo.keep, threading.Event()

    def overtaken(launcher, *arguments):
        images.append(weakref.ref(launcher.image))
        is_running.set()
        storing.finish()
        return run(launcher, *arguments)

    monkeypatch.setattr(Launcher, "run", overtaken)
    monkeypatch.setattr(Memo, "keep", lambda *given: is_running.wait(60) and keep(*given))
    with tw.Session(path) as session:
        session.run((X,))
        storing.finish()
        assert [image() for image in images] == [None]


def answer(path, *command, **settings):
    """The weight that a new process sees, and whether it had to compile."""
    code = """import sys, numpy as np, tensorwright as tw
y = tw.Session(sys.argv[1]).run((np.ones((1, 768), "f4"),))["y"].numpy()
print(round(y.max() / 768), "tensorwright._compiler.binary" in sys.modules)"""
    command = [*command, sys.executable, "-c", code, path]
    weight, compiles = subprocess.check_output(command, env=os.environ | settings).split()
    return int(weight), compiles == b"True"


@pytest.mark.slow
def test_an_image_holds_copies_of_the_library_the_model_and_a_read_only_cache(path, tmp_path):
    built, run = tmp_path / "cache", tmp_path / "image"
    assert answer(path) == (1, True)
    package = shutil.copytree(Path(tw.__file__).parent, run / "tensorwright")
    shutil.copytree(built, run / "cache")
    shutil.copy(path, path.with_name("copy")).replace(path)
    for file in (run / "cache").rglob("*"):
        file.chmod(0o555)
    # Root writes wherever it likes, unless it gives up that right.
    plain = [] if os.geteuid() else ["setpriv", "--bounding-set=-dac_override"]
    settings = {"PYTHONPATH": str(run), "TENSORWRIGHT_CACHE": str(run / "cache")}
    files = set(run.glob("cache/programs/*"))
    assert answer(path, *plain, **settings) == (1, False)
    with (package / "_compiler" / "binary.py").open("a") as source:
        source.write("# An edit.\n")
    assert answer(path, *plain, **settings) == (1, True)
    assert set(run.glob("cache/programs/*")) == files


def test_any_user_may_run_what_root_has_stored(path, compiled, monkeypatch):
    if os.geteuid():
        pytest.skip("only root can store as root")
    weight_seen(path)
    monkeypatch.setattr(os, "geteuid", lambda: 12345)
    assert (weight_seen(path), len(compiled)) == (1, 1)


@pytest.mark.slow
def test_a_process_that_is_killed_while_writing_leaves_no_half_entry(path, folder):
    code = """import os, sys, tensorwright as tw
write = os.write
def half(file, data):
    if len(data) > 1 << 20 and (count.pop() or write(file, data[:1000])) is not True:
        os.kill(os.getpid(), 9)
    return write(file, data)
os.write, count = half, [False, *[True] * int(sys.argv[2])]
tw.Session(sys.argv[1]).close()"""
    for whole_files in ("0", "1"):
        assert subprocess.run([sys.executable, "-c", code, path, whole_files]).returncode == -9
    old, recent = folder.glob("*.tmp")
    os.utime(old, (0, 0))
    assert [answer(path) for _ in range(2)] == [(1, True), (1, False)]
    assert [*folder.glob("*.tmp")] == [recent]


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_a_servers_workers_map_the_same_weights_and_need_no_onnx_the_second_time(path, folder):
    def maps(server):
        workers = {entry["pid"] for entry in server.events("worker_ready")}
        return [Path(f"/proc/{pid}/maps").read_text() for pid in workers]

    def shared(server):
        return [x for x in large_files(folder) if all(str(x) in text for text in maps(server))]

    for is_first in (True, False):
        if not is_first:  # As the recipe for an image fills it.
            shutil.rmtree(folder)
            bench = sys.executable, "-m", "tensorwright", "bench", path, "--budget", "0"
            subprocess.run(bench, check=True, stdout=subprocess.DEVNULL)
        with serve_command(path, "--workers", 2) as server:
            wait_for(lambda: len(maps(server)) == 2 and shared(server))
            assert ["onnx_cpp2py" in text for text in maps(server)] == [is_first] * 2
