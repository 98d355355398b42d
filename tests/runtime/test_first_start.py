"""A first start skips what it does not need, says what it is doing, and leaves no trace."""

import gc
import os
import subprocess
import sys
import threading

import pytest

import tensorwright as tw
from tensorwright._base import progress, starting
from tensorwright._compiler import binary
from tensorwright._compiler.kernels import packing, weights
from tensorwright._compiler.llvm import jit, jobs
from tests.support.importing import TINY, feeds_for

BERT = TINY / "bert.onnx"


@pytest.fixture(autouse=True)
def no_cache(monkeypatch):
    monkeypatch.setenv("TENSORWRIGHT_CACHE_GB", "0")


WITHOUT_SYMPY = """
import builtins, sys, tensorwright as tw
usual = builtins.__import__
{}
assert "onnx_ir" in sys.modules and "sympy" not in sys.modules and builtins.__import__ is usual
"""
ARITHMETIC_ON_SIZES = """
import onnx_ir, sympy
assert type(sympy) is type(sys)
assert (onnx_ir.SymbolicDim("max(n, 2)") + 1).evaluate({"n": 5}) == 6
assert onnx_ir.SymbolicDim(sympy.Symbol("n") * 2).value == "2*n"
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("start", "afterwards"),
    [
        (f"tw.Session({str(BERT)!r})", ARITHMETIC_ON_SIZES),
        (f"tw.pretrained({str(TINY.parent / 'pictures' / 'resnet')!r})", ""),
        ("tw.evaluate(-(x := tw.placeholder(tw.Float32, [], 'x')), {x: 1})", ""),
    ],
    ids=["file", "folder", "graph"],
)
def test_sympy_is_imported_only_when_the_program_uses_it(start, afterwards):
    subprocess.run([sys.executable, "-c", WITHOUT_SYMPY.format(start) + afterwards], check=True)


def test_collections_are_put_off_once_and_as_the_program_allows(request):
    usual = gc.get_threshold()
    request.addfinalizer(lambda: gc.set_threshold(*usual))

    def is_spared():
        before = gc.get_threshold()
        with starting.fewer_collections("test"):
            during = gc.get_threshold()
        assert gc.get_threshold() == before
        return during != before

    gc.set_threshold(50_000)  # So that only this test starts a full collection.
    assert is_spared()
    assert not is_spared()
    gc.collect()
    assert is_spared()
    with starting.fewer_collections("another test"):
        gc.set_threshold(0)
    assert gc.get_threshold()[0] == 0
    gc.collect()
    assert not is_spared()


def test_axes_that_merely_share_a_name_are_found_when_a_call_needs_it():
    model = tw.load(TINY / "llama.onnx")
    with tw.Session(model) as session:
        session.run(feeds := feeds_for(model))
        assert "imported" not in vars(model._analysis)
        with pytest.raises(tw.ShapeError, match="batch_size"):
            session.run(feeds | {"past_key_values.0.key": feeds["past_key_values.0.key"][:1]})
        assert "imported" in vars(model._analysis)


def test_a_call_of_a_wrong_shape_does_not_make_a_second_start_read_the_graph(monkeypatch, tmp_path):
    monkeypatch.setenv("TENSORWRIGHT_CACHE_GB", "1")
    monkeypatch.setenv("TENSORWRIGHT_CACHE", str(tmp_path))
    feeds = feeds_for(BERT)
    tw.Session(BERT).close()
    monkeypatch.delattr("tensorwright._onnx.reading.read")
    with tw.Session(BERT) as session, pytest.raises(tw.ShapeError, match="rank"):
        session.run(feeds | {"input_ids": feeds["input_ids"][0]})


def answers(**options):
    jit.compilation.cache_clear()
    with tw.Session(BERT, **options) as session:
        return [x.numpy().tobytes() for x in session.run(feeds_for(BERT)).values()]


@pytest.mark.parametrize("precision", ["float32", pytest.param("int8", marks=pytest.mark.slow)])
def test_compiling_and_packing_on_many_threads_gives_the_same_bits(monkeypatch, precision):
    monkeypatch.setattr(binary, "_LINES_IN_A_MODULE", 10**9)
    expected = answers(threads=1, precision=precision)
    monkeypatch.setattr(binary, "_LINES_IN_A_MODULE", 1)
    monkeypatch.setattr(weights, "_LEAST_SHARED_BYTES", 0)
    assert answers(threads=4, precision=precision) == expected


def test_a_failure_on_a_packing_thread_reaches_the_caller(monkeypatch):
    has_failed = threading.Event()

    def pack(*arguments):
        if threading.current_thread() is not threading.main_thread():
            has_failed.set()
            raise MemoryError
        has_failed.wait()

    monkeypatch.setattr(weights, "_LEAST_SHARED_BYTES", 0)
    monkeypatch.setattr(packing, "pack", pack)
    with pytest.raises(MemoryError):
        tw.Session(BERT, threads=2)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_fork_waits_for_a_helper_to_finish_its_job():
    has_begun, may_end = threading.Event(), threading.Event()
    job = jobs.Job(lambda: (has_begun.set(), may_end.wait(), os.getpid())[-1])
    job.start(helpers=1)
    has_begun.wait()
    threading.Timer(0.05, may_end.set).start()
    if not (child := os.fork()):
        os._exit(job._results != [os.getppid()])
    assert os.waitpid(child, 0)[1] == 0


def test_progress_names_each_stage_of_a_long_start_and_is_erased(monkeypatch, capsys):
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    tw.Session(BERT).close()
    assert capsys.readouterr() == ("", "")
    tw.Session(BERT, progress=True, precision="int16").close()
    out, error = capsys.readouterr()
    *lines, last, end = error.split("\r")
    for stage in ("Reading the graph", "Writing kernels: 1 of", "Packing weights: 1 of"):
        assert any(line.startswith(stage) for line in lines)
    assert (out, last, end) == ("", " " * max(map(len, lines)), "")


def test_a_short_start_shows_nothing(monkeypatch, capsys):
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 10**6)
    tw.Session(BERT, progress=True).close()
    assert capsys.readouterr() == ("", "")


def test_progress_goes_on_through_a_stage_that_reports_nothing(monkeypatch):
    is_redrawn = threading.Event()
    monkeypatch.setattr(progress, "_SECONDS_BETWEEN_UPDATES", 0.001)
    with progress.shown("Waiting", is_wanted=True):
        monkeypatch.setattr(progress._Line, "draw", lambda line: is_redrawn.set())
        assert is_redrawn.wait(60)


@pytest.mark.parametrize("is_terminal", [True, False])
def test_a_command_shows_progress_only_on_a_terminal(monkeypatch, capsys, is_terminal):
    from tensorwright._cli.app import main

    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    monkeypatch.setattr(progress, "is_default", False)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    with pytest.raises(SystemExit, match="0"):
        main(["bench", str(BERT), "--budget", "0"])
    out, error = capsys.readouterr()
    assert "\r" not in out
    assert "Compiling kernels" in error if is_terminal else error == ""
