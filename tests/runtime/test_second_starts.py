"""Every kind of compiled model answers in a later process, with the same bits and no graph."""

import json
import os
import pickle
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import onnx
import pytest

import tensorwright as tw
from tensorwright._base import cache
from tensorwright._engines.fused import storing
from tensorwright._planning.plans import Plans
from tests.sources.checkpoints import SENTENCES
from tests.sources.test_generation import decoder
from tests.support.importing import TINY, merged_decoder_feeds
from tests.support.models import parse, with_weights
from tests.support.raw_inputs import text_repository

FIXTURES = Path(__file__).parents[1] / "fixtures"
TREES = Path(__file__).parents[1] / "trees" / "files"
RANDOM = np.random.default_rng(0)
W = RANDOM.standard_normal((512, 512), np.float32) / 23
X = RANDOM.standard_normal((2, 512), np.float32)
HEAVY = "onnx onnx_ir sympy onnxruntime openvino pandas tensorwright._compiler.binary"
ANSWERS = """
import tensorwright as tw
def answers(source, options, calls):
    model = tw.pretrained(source, **options) if source.is_dir() else tw.load(source)
    if options.get("contributions"):
        model = tw.trees.with_contributions(model)
    with tw.Session(model) as session:
        return repr([{k: x.tolist() for k, x in session.run(call).items()} for call in calls])
"""
LATER = f"""{ANSWERS}
import json, pickle, sys
found = [answers(*case) for case in pickle.load(sys.stdin.buffer)]
print(json.dumps([found, [name for name in "{HEAVY}".split() if name in sys.modules]]))
"""


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TENSORWRIGHT_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def planned(monkeypatch):
    """One item for each time that a model has been planned."""
    found, plan = [], Plans.__init__
    monkeypatch.setattr(Plans, "__init__", lambda *given: found.append(None) or plan(*given))
    return found


def imports_of_a_later_start(cases, monkeypatch):
    """It must answer as a session without a cache does."""
    exec(ANSWERS, names := {})
    with monkeypatch.context() as patch:
        patch.setenv("TENSORWRIGHT_CACHE_GB", "0")
        expected = [names["answers"](*case) for case in cases]
    assert [names["answers"](*case) for case in cases] == expected
    found, imports = json.loads(
        subprocess.check_output([sys.executable, "-c", LATER], input=pickle.dumps(cases))
    )
    assert found == expected
    return imports


def dense(path, body, inputs="float[n, 512] x", output="float[n, 512] y"):
    onnx.save(with_weights(parse(f"({inputs}) => ({output}) {{ {body} }}"), w=W), path)
    return path


def rows_for(path, count):
    rows = {"city": ["Paris"] * count, "store": [189] * count, "spent": RANDOM.normal(size=count)}
    return {name: rows[name] for name in tw.load(path).signature.inputs}


def test_forests_need_no_graph(monkeypatch):
    cases = [(x, {}, [rows_for(x, n) for n in (1, 5, 40)]) for x in sorted(TREES.iterdir())]
    cases.append((path := TREES / "lightgbm.txt", {"contributions": True}, [rows_for(path, 3)]))
    assert imports_of_a_later_start(cases, monkeypatch) == []


@pytest.mark.slow
def test_networks_of_every_kind_need_no_graph(tmp_path, monkeypatch):
    texts = {"text": SENTENCES}
    prompts = {"prompt": SENTENCES, "max_tokens": [3, 3]}
    cases = [
        (text_repository(tmp_path / "embedder"), {"long_text": "windows"}, [texts]),
        (
            FIXTURES / "whisper",
            {},
            [{"audio": [min((FIXTURES / "speech").iterdir()).read_bytes()]}],
        ),
        (decoder(tmp_path / "llama"), {}, [prompts]),
        (text_repository(tmp_path / "classifier", "classification"), {}, [texts]),
    ]
    assert imports_of_a_later_start(cases, monkeypatch) == []


@pytest.mark.slow
def test_each_branch_of_a_merged_decoder_is_kept(monkeypatch):
    path = TINY / "t5-merged.onnx"  # An engine runs its ScatterND.
    cases = [(path, {}, [merged_decoder_feeds(path, flag) for flag in (False, True, False)])]
    assert imports_of_a_later_start(cases, monkeypatch) == ["onnxruntime"]


def test_a_model_in_several_parts_needs_only_the_engine_of_one(tmp_path, monkeypatch):
    path = dense(tmp_path / "m.onnx", "h = MatMul(x, w)  a = Atan(h)  y = MatMul(a, w)")
    cases = [(path, {}, [(X,), (X[:1],)])]
    assert imports_of_a_later_start(cases, monkeypatch) == ["onnxruntime"]
    with tw.Session(path) as session:
        assert [part.engine for part in session.backend] == ["fused", "onnxruntime", "fused"]


def test_a_plan_that_a_later_process_needs_is_added_to_the_entry(tmp_path, planned):
    branches = """y = If(flag) <
        then_branch = t () => (float[n, 512] a) { a = MatMul(x, w) },
        else_branch = e () => (float[n, 512] b) { h = MatMul(x, w)  b = Neg(h) }>"""
    path = dense(tmp_path / "m.onnx", branches, "float[n, 512] x, bool flag = {0}")
    for flags, count in [([None], 1), ([False], 1), ([None, True], 2), ([True, False], 2)]:
        with tw.Session(path) as session:
            for flag in flags:
                found = session.run((X, flag))["y"].numpy()
                np.testing.assert_allclose(found, X @ W if flag else -X @ W, atol=1e-5)
        assert len(planned) == count


def test_a_stored_plan_is_not_used_past_the_sizes_that_its_engine_gets_right(tmp_path, planned):
    body = "h = MatMul(x, w)  a = Atan(v)  s = ReduceSum<keepdims=0>(a)"
    path = dense(
        tmp_path / "m.onnx", body, "float[n, 512] x, float[m] v", "float[n, 512] h, float s"
    )
    model = onnx.load(path)
    model.graph.node[-1].metadata_props.add(key="tensorwright.device", value="/device:CPU:0")
    onnx.save(model, path)
    tw.Session(path).close()
    with tw.Session(path) as session:
        for length, count in [(10, 1), (1000, 1), (1 << 22, 2)]:
            total = session.run((X, np.full(length, 0.1, np.float32)))["s"].item()
            assert (total, len(planned)) == (pytest.approx(length * np.arctan(0.1), 1e-4), count)
        assert "extreme sizes" in session.explain()


@pytest.fixture
def held_back(monkeypatch):
    """No large file is written until this is set."""
    event, keep = threading.Event(), cache.keep_bytes

    def later(key, chunks, size):
        assert size < W.nbytes or event.wait(60)
        return keep(key, chunks, size)

    monkeypatch.setattr(cache, "keep_bytes", later)
    yield event
    event.set()
    storing.finish()


def test_the_first_answers_do_not_wait_for_the_cache(tmp_path, held_back, planned):
    path = dense(tmp_path / "m.onnx", "y = MatMul(x, w)")
    with tw.Session(path) as session:
        first = session.run((X,))
        [row] = session.map([(X[0],)])
        held_back.set()
        storing.finish()
        assert session.run((X,)) == first
        assert list(session.map([(X[0],)])) == [row]
    count = len(planned)
    with tw.Session(path) as session:
        assert (session.run((X,)), len(planned)) == (first, count)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_fork_waits_for_the_cache_so_that_the_child_shares_it(tmp_path, held_back):
    with tw.Session(dense(tmp_path / "m.onnx", "y = MatMul(x, w)")) as session:
        first = session.run((X,))
        threading.Timer(0.05, held_back.set).start()
        if not (child := os.fork()):
            is_stored = not session.backend[0].native.notes()
            os._exit(0 if is_stored and session.run((X,)) == first else 1)
        assert os.waitpid(child, 0)[1] == 0


@pytest.mark.slow
def test_a_second_job_on_trees_imports_neither_onnx_nor_pandas(tmp_path):
    import pandas

    model, table = TREES / "lightgbm.txt", tmp_path / "rows.csv"
    pandas.DataFrame(rows_for(model, 20)).to_csv(table, index=False)
    for name in ("first.csv", "second.csv"):
        job = ["-m", "tensorwright", "batch", model, table, "-o", tmp_path / name]
        done = subprocess.run([sys.executable, "-v", *job], capture_output=True, text=True)
        assert done.returncode == 0, [x for x in done.stderr.splitlines() if x[0:1] not in "#i"]
    assert (tmp_path / "first.csv").read_bytes() == (tmp_path / "second.csv").read_bytes()
    assert [x for x in ("numpy", *HEAVY.split()) if f"import '{x}' #" in done.stderr] == ["numpy"]
