"""Jobs and `Predictor` on a cluster of two nodes. Run by .ci/interop/batch.sh."""

import contextlib
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.fs
import pyarrow.parquet as pq
import pytest
import ray

import tensorwright as tw
from tests.support import ray_cluster
from tests.support.batch import DIGITS, LOOKUP, identity, save_model, write
from tests.support.cli import tensorwright
from tests.support.models import parse

pytestmark = pytest.mark.skipif(not ray_cluster.is_isolated(), reason=ray_cluster.NO_NAMESPACE)

ROWS = 20_000
FLAGS = ["--keep", "id", "--chunk-rows", "200"]


@pytest.fixture(scope="module")
def nodes():
    with ray_cluster.cluster(head_cpus=1, worker_cpus=2) as nodes:
        ray.init(nodes.address, log_to_driver=False)
        try:
            yield nodes
        finally:
            ray.shutdown()


@pytest.fixture
def address(nodes):
    return nodes.address


@pytest.fixture
def local_files():
    """The output and the bad rows of a local run on in.parquet."""
    pixels = np.random.default_rng(0).random(ROWS * 64) * 16
    pixels[:: 64 * 7001] = 1e300
    lists = pa.FixedSizeListArray.from_arrays(pixels, 64)
    write("in.parquet", pa.table({"id": np.arange(ROWS), "pixels": lists}))
    files = "-o", "local.parquet", "--errors", "local.csv"
    finished = tensorwright("batch", DIGITS, "in.parquet", *files, *FLAGS)
    assert "19,997 scored, 3 bad" in finished.out
    return Path("local.parquet").read_bytes(), Path("local.csv").read_bytes()


@pytest.fixture
def start(address):
    """Starts a job whose model comes through a pipe, so that no worker can have it on disk."""
    jobs = []

    def start(model, *arguments, name="/dev/stdin"):
        command = [sys.executable, "-m", "tensorwright", "batch", name, *arguments]
        with Path("log").open("wb") as log:
            job = subprocess.Popen(
                [*command, "--ray", address], stdin=subprocess.PIPE, stdout=log, stderr=log
            )
        jobs.append(job)
        with job.stdin:
            job.stdin.write(Path(model).read_bytes())
        return job

    yield start
    for job in jobs:
        job.kill()
        job.wait()


def start_digits(start):
    return start(DIGITS, "in.parquet", "-o", "ray.parquet", "--errors", "ray.csv", *FLAGS)


def ray_files(job):
    assert job.wait(240) == 0, Path("log").read_text()
    return Path("ray.parquet").read_bytes(), Path("ray.csv").read_bytes()


def wait_for_checkpoint(job):
    draft = Path("ray.parquet.partial/output.journal")
    while not (draft.with_name("checkpoint.json").exists() and draft.stat().st_size > 20_000):
        assert job.poll() is None, Path("log").read_text()
        time.sleep(0.02)


def kill_workers():
    """Kill this cluster's workers, which are our own descendants, and count them."""
    count = 0
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            if "".join(process.cmdline()).startswith(("ray::IDLE", "ray::tensorwright_task")):
                process.kill()
                count += 1
    return count


def test_the_output_is_that_of_a_local_run(start, local_files):
    assert ray_files(start_digits(start)) == local_files


def test_workers_are_killed_midway(start, local_files):
    job = start_digits(start)
    wait_for_checkpoint(job)
    job.send_signal(signal.SIGSTOP)  # So that it cannot finish first.
    victims = kill_workers()
    done = Path("ray.parquet.partial/output.journal").stat().st_size
    job.send_signal(signal.SIGCONT)
    assert victims
    assert done < len(local_files[0]) * 0.9
    assert ray_files(job) == local_files


def test_files_in_a_store_without_ray(store, local_files, monkeypatch):
    monkeypatch.setenv("TENSORWRIGHT_CACHE", "cache")
    pyarrow.fs.copy_files("in.parquet", "s3://bucket/plain/in.parquet")
    files = "-o", "s3://bucket/one.parquet", "--errors", "s3://bucket/bad.csv"
    for source in ("s3://bucket/plain", "s3://bucket/pl*/*.parquet"):
        assert (
            "19,997 scored"
            in tensorwright("batch", DIGITS, source, *files, *FLAGS, "--overwrite").out
        )
        assert store.open_input_file("bucket/one.parquet").read() == local_files[0]
    assert "exists" in tensorwright("batch", DIGITS, "s3://bucket/plain", *files).err
    assert "No file or folder" in tensorwright("batch", DIGITS, "s3://bucket/absent", *files).err


def test_parts_survive_the_death_of_a_worker_a_node_and_the_driver(
    nodes, store, start, local_files
):
    table = pq.read_table("in.parquet")
    for at in range(4):
        pq.write_table(table[at * 5000 :][:5000], f"bucket/in/{at}.parquet", filesystem=store)
    arguments = "s3://bucket/in/", "-o", "s3://bucket/out/", "--errors", "bad.csv", "--keep", "id"

    def names():
        selector = pyarrow.fs.FileSelector("bucket/out", allow_not_found=True)
        return sorted(info.base_name for info in store.get_file_info(selector))

    def wait_for_more_parts(job):
        before = sum(name.startswith("part") for name in names())
        while sum(name.startswith("part") for name in names()) < before + 3:
            assert job.poll() is None, Path("log").read_text()

    job = start(DIGITS, *arguments, "--chunk-rows", "10")
    wait_for_more_parts(job)
    assert kill_workers()
    wait_for_more_parts(job)
    nodes.remove_node(next(iter(nodes.worker_nodes)), allow_graceful=False)
    ray_cluster.add_node(nodes, 2)
    wait_for_more_parts(job)
    job.kill()
    job.wait()
    assert "_SUCCESS" not in names()
    assert start(DIGITS, *arguments).wait(240) == 0, Path("log").read_text()
    assert "Resumed after" in Path("log").read_text()
    marker, *parts = names()
    found = pa.concat_tables(pq.read_table(f"bucket/out/{x}", filesystem=store) for x in parts)
    expected = pq.read_table("local.parquet")
    assert (marker, found["id"]) == ("_SUCCESS", expected["id"])
    scores = (table["probabilities"].to_pylist() for table in (found, expected))
    np.testing.assert_allclose(*scores, atol=1e-5)
    assert len(Path("bad.csv").read_text().splitlines()) == 4


def test_a_function_runs_from_a_program_that_has_joined_the_cluster(address):
    field = tw.Field("x", tw.Int64, ["n"])
    double = tw.serving.Function(
        lambda x: {"x": x["x"].numpy() * 2}, tw.Signature([field], [field])
    )
    assert (
        tw.batch.run(double, write("in.csv", "x\n4\n"), "out/", to="csv", ray=address).scored == 1
    )
    assert Path("out/part-00000.csv").read_text().split() == ['"x"', "8"]
    assert ray.is_initialized()


def test_a_job_killed_on_ray_resumes_on_one_machine(start, local_files):
    job = start_digits(start)
    wait_for_checkpoint(job)
    job.kill()
    job.wait()
    files = "-o", "ray.parquet", "--errors", "ray.csv"
    assert "Resumed after" in tensorwright("batch", DIGITS, "in.parquet", *files, *FLAGS).out
    assert (Path("ray.parquet").read_bytes(), Path("ray.csv").read_bytes()) == local_files


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--actors", "1"], "error: in.csv, row 3, column 'key': Expected int64, got 'x'."),
        (["--threads", "3"], "error: No node of the cluster has 3 CPU"),
    ],
)
def test_errors_read_as_they_do_locally(start, flags, message):
    job = start(save_model(LOOKUP), write("in.csv", "key\n1\nx\n"), "-o", "out.csv", *flags)
    assert job.wait(240) == 1
    assert message in Path("log").read_text()
    assert "Traceback" not in Path("log").read_text()


def test_no_cluster_is_started_where_none_answers():
    arguments = save_model(LOOKUP), write("in.csv", "key\n1\n"), "-o", "out.csv"
    assert "No Ray cluster answers" in tensorwright("batch", *arguments, "--ray", "127.0.0.1:1").err


def test_auto_is_the_cluster_that_was_last_started_here(address):
    record = Path(os.environ["RAY_TMPDIR"], "ray", "ray_current_cluster")
    arguments = save_model(LOOKUP), write("in.csv", "key\n1\n"), "-o", "out.csv", "--ray", "auto"
    command = [sys.executable, "-m", "tensorwright", "batch", *map(str, arguments)]
    try:
        record.write_text("127.0.0.1:1")
        assert "No Ray cluster answers" in tensorwright("batch", *arguments).err
        record.write_text(address)
        assert b"1 scored" in subprocess.check_output(command, timeout=240)
    finally:
        record.unlink()


def test_workers_that_keep_dying_end_the_job(start):
    code = """import os, tensorwright as tw
field = tw.Field("x", tw.Int64, ["n"])
crash = tw.serving.Function(lambda _: os._exit(1), tw.Signature([field], [field]))"""
    reference = f"{write('crashing.py', code)}:crash"
    job = start(DIGITS, write("in.csv", "x\n1\n"), "-o", "out.csv", name=reference)
    job.wait(240)
    assert job.poll() == 1
    assert "error: The job failed on Ray" in Path("log").read_text()


def test_predictor_in_a_pipeline(address):
    class Observed(tw.batch.Predictor):
        def __call__(self, batch):
            threads = self._scorer.session.backend[0].native.get_session_options()
            table = super().__call__(batch)
            return table.append_column("threads", [[threads.intra_op_num_threads] * len(table)])

    pixels = np.random.default_rng(0).random((500, 64), np.float32) * 16
    model = tw.load(DIGITS)
    with tw.Session(model) as session:
        expected = session.run({"pixels": pixels})["probabilities"].numpy()
    source = ray.data.from_arrow(pa.table({"id": range(500)})).map_batches(
        lambda batch: {"id": batch["id"], "data": pixels[batch["id"]]}, num_cpus=0
    )
    source = source.materialize()
    options = {"inputs": {"pixels": "data"}, "keep": ["id"], "engine": "onnxruntime"}
    rows = source.map_batches(
        Observed,
        fn_constructor_args=[ray.put(model)],
        fn_constructor_kwargs=options,
        batch_size=200,
        num_cpus=1,
        compute=ray.data.ActorPoolStrategy(size=1),
    ).take_all()
    rows.sort(key=lambda row: row["id"])
    np.testing.assert_allclose([row["probabilities"] for row in rows], expected, atol=1e-5)
    assert {row["threads"] for row in rows} == {1}

    actor = ray.remote(num_cpus=2)(Observed).remote(model, **options)
    for batch_format in ("numpy", "pyarrow", "pandas"):
        batch = source.take_batch(500, batch_format=batch_format)
        table = ray.get(actor.__call__.remote(batch))
        np.testing.assert_allclose(table["probabilities"].to_pylist(), expected, atol=1e-5)
        assert set(table["threads"].to_pylist()) == {2}
    ray.kill(actor)


def test_predictor_takes_data_frames():
    import pandas as pd

    frame = pd.DataFrame(
        {"x": ["a", None], "id": pd.array([2**62 + 1, None], "Int64")}, index=[5, 3]
    )
    table = tw.batch.Predictor(parse(identity("string[n]")), keep=["id"])(frame)
    assert table.to_pydict() == {"id": [2**62 + 1, None], "y": ["a", ""]}
