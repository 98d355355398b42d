"""Jobs and `Predictor` on a cluster of two nodes. Run by .ci/interop/batch.sh."""

import contextlib
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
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
def address():
    with ray_cluster.cluster(head_cpus=1, worker_cpus=2) as address:
        ray.init(address, log_to_driver=False)
        try:
            yield address
        finally:
            ray.shutdown()


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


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

    def start(model, *arguments):
        command = [sys.executable, "-m", "tensorwright", "batch", "/dev/stdin", *arguments]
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


def scoring_actors():
    actors = ray._private.state.actors().values()
    return [a for a in actors if "_Actor" in a["ActorClassName"]]


def test_the_output_is_that_of_a_local_run(start, local_files):
    assert ray_files(start_digits(start)) == local_files
    nodes = {actor["Address"]["NodeID"] for actor in scoring_actors()}
    assert nodes >= {node["NodeID"] for node in ray.nodes()}


def test_actors_are_killed_midway(start, local_files):
    job = start_digits(start)
    wait_for_checkpoint(job)
    job.send_signal(signal.SIGSTOP)  # So that it cannot finish first.
    victims = [actor for actor in scoring_actors() if actor["State"] == "ALIVE"]
    for actor in victims:
        os.kill(actor["Pid"], signal.SIGKILL)
    done = Path("ray.parquet.partial/output.journal").stat().st_size
    job.send_signal(signal.SIGCONT)
    assert victims
    assert done < len(local_files[0]) * 0.9
    assert ray_files(job) == local_files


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


def test_actors_that_keep_dying_end_the_job(start, local_files):
    job, deadline = start_digits(start), time.monotonic() + 240
    wait_for_checkpoint(job)
    while job.poll() is None and time.monotonic() < deadline:
        for actor in scoring_actors():
            if actor["State"] == "ALIVE":
                with contextlib.suppress(ProcessLookupError):
                    os.kill(actor["Pid"], signal.SIGKILL)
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
