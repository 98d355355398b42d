"""Batch jobs beside a hand-written pyarrow and ONNX Runtime loop.

python -m benchmarks.batch [speed] [process] [memory]
$(scripts/environment.sh ray) -m tests.support.ray_cluster -m benchmarks.batch ray
"""

import os
import re
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.harness import Row, interleave, save, save_table, with_unit

DIGITS = Path(__file__).parents[1] / "examples" / "digits" / "digits.onnx"
MILLION = 1_000_000
PIXELS = [f"p{index}" for index in range(64)]


def write_rows(path, rows, *, wide=False):
    """An id and 64 pixels of 0 to 16 a row, in row groups of up to a million rows."""
    group = min(rows, MILLION)
    pixels = np.random.default_rng(0).integers(0, 17, (group, 64), np.int8).astype(np.float32)
    columns = {"pixels": pa.FixedSizeListArray.from_arrays(pixels.ravel(), 64)}
    if wide:
        columns = dict(zip(PIXELS, np.ascontiguousarray(pixels.T), strict=True))
    tables = [
        pa.table({"id": np.arange(at, at + group), **columns}) for at in range(0, rows, group)
    ]
    pq.write_table(pa.concat_tables(tables), path, row_group_size=group)
    return path


def by_hand(source, target, *, tuned=False):
    """The loop that people write. Tuned, it has batches that fit the cache, and no dictionary."""
    import onnxruntime

    session = onnxruntime.InferenceSession(DIGITS)
    schema = pa.schema({"id": pa.int64(), "probabilities": pa.list_(pa.float32(), 10)})
    with pq.ParquetWriter(target, schema, use_dictionary=not tuned) as writer:
        for batch in pq.ParquetFile(source).iter_batches(16384 if tuned else 65536):
            if "pixels" in batch.schema.names:
                pixels = batch["pixels"].flatten().to_numpy().reshape(-1, 64)
            else:
                pixels = np.column_stack([batch[name].to_numpy() for name in PIXELS])
            (scores,) = session.run(None, {"pixels": pixels})
            lists = pa.FixedSizeListArray.from_arrays(scores.ravel(), 10)
            writer.write_batch(pa.record_batch([batch["id"], lists], schema))


def arguments(source, target, *flags):
    return ["batch", DIGITS, source, "-o", target, "--keep", "id", "--overwrite", *flags]


def ours(*words):
    from tests.support.cli import tensorwright

    finished = tensorwright(*arguments(*words))
    assert finished.status == 0, finished.err


def check_same(left, right):
    left, right = pq.read_table(left), pq.read_table(right)
    assert left["id"].equals(right["id"])
    scores = (table["probabilities"].combine_chunks().flatten() for table in (left, right))
    np.testing.assert_allclose(*map(np.asarray, scores), atol=1e-5)


def speed(folder):
    rows = []
    mine, theirs = folder / "ours.parquet", folder / "theirs.parquet"
    for case, wide in (("a list column", False), ("64 columns", True)):
        source = write_rows(folder / "in.parquet", MILLION, wide=wide)
        ways = {
            "ours": partial(ours, source, mine, *(["--input", "pixels=p*"] if wide else [])),
            "hand-written loop": partial(by_hand, source, theirs),
            "the same, tuned": partial(by_hand, source, theirs, tuned=True),
        }
        seconds = interleave(ways, rounds=3, pause=0.1)
        check_same(mine, theirs)
        rows += [
            Row(f"A million Parquet rows, {case}", peer, seconds["ours"], seconds[peer])
            for peer in [*ways][1:]
        ]
    return rows


def commands(source, folder):
    """Ours and the hand-written loop, each as a process of its own."""
    loop = "import sys; from benchmarks.batch import by_hand; by_hand(*sys.argv[1:])"
    return {
        "ours": [sys.executable, "-m", "tensorwright", *arguments(source, folder / "ours.parquet")],
        "theirs": [sys.executable, "-c", loop, source, folder / "theirs.parquet"],
    }


def process(folder):
    words = commands(write_rows(folder / "in.parquet", MILLION), folder)
    installed = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}  # The warm-up compiles, as pip would.
    run = partial(subprocess.run, check=True, env=installed, stdout=subprocess.DEVNULL)
    seconds = interleave({name: partial(run, words[name]) for name in words}, rounds=7)
    return [Row("A million rows, with start-up", "hand-written loop", *seconds.values())]


def peak_megabytes(command):
    """A child starts with its parent's peak, so a small process stands between."""
    measure = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True); "
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    output = subprocess.check_output([sys.executable, "-c", measure, *command])
    return int(output.split()[-1]) / (1e6 if sys.platform == "darwin" else 1e6 / 1024)


def memory(folder):
    rows = []
    for case, count in (("a million", MILLION), ("ten million", 10 * MILLION)):
        words = commands(write_rows(folder / "in.parquet", count), folder)
        peaks = map(peak_megabytes, words.values())
        rows.append(Row(f"Peak memory, {case} rows", "hand-written loop", *peaks, "MB"))
        assert pq.read_metadata(folder / "ours.parquet").num_rows == count
    return rows


def socket_bytes():
    """The bytes that this process's open TCP connections have carried, both ways."""
    report = subprocess.check_output(["ss", "-tinpH"], text=True).replace("\n\t", " ")
    own = "".join(line for line in report.splitlines() if f"pid={os.getpid()}," in line)
    return sum(map(int, re.findall(r"bytes_(?:sent|received):(\d+)", own)))


def drive(source, output, address):
    """Print the driver's CPU seconds and bytes for a job on Ray, and its parts and seconds."""
    import ray

    import tensorwright as tw

    ray.init(address, logging_level="ERROR", log_to_driver=False)
    options = {"keep": ["id"], "ray": address, "overwrite": True}
    tw.batch.run(DIGITS, "s3://bucket/warm/", output, **options)
    seconds, traffic = time.process_time(), socket_bytes()
    summary = tw.batch.run(DIGITS, source, output, **options)
    print(time.process_time() - seconds, socket_bytes() - traffic, summary.parts, summary.seconds)


def ray(folder):
    """The driver's cost for ten times the rows, from S3 to S3, with workers on a second node."""
    import pyarrow.fs

    from tests.support.object_store import object_store
    from tests.support.ray_cluster import cluster

    with cluster(head_cpus=0, worker_cpus=2) as nodes, object_store(folder / "store"):
        sizes = {"warm": (1, 1000), "small": (10, MILLION // 10), "large": (10, MILLION)}
        for name, (files, rows) in sizes.items():
            file = str(write_rows(folder / "in.parquet", rows))
            for at in range(files):
                pyarrow.fs.copy_files(file, f"s3://bucket/{name}/{at}.parquet")
        code = "import sys; from benchmarks.batch import drive; drive(*sys.argv[1:])"
        command = [sys.executable, "-c", code]
        small, large = (
            [
                *map(
                    float,
                    subprocess.check_output(
                        [*command, source, "s3://bucket/out/", nodes.address]
                    ).split(),
                )
            ]
            for source in ("s3://bucket/small/", "s3://bucket/large/")
        )
    lines = [
        [case, with_unit(cpu, "s"), with_unit(sent / 1e3, "kB"), f"{parts:g}", with_unit(job, "s")]
        for case, (cpu, sent, parts, job) in (("A million", small), ("Ten million", large))
    ]
    return [["Rows", "The driver's CPU time", "Its traffic", "Parts", "The whole job"], *lines]


if __name__ == "__main__":
    parts = {"speed": speed, "process": process, "memory": memory, "ray": ray}
    for part in sys.argv[1:] or ["speed", "process", "memory"]:
        with tempfile.TemporaryDirectory() as scratch:
            os.environ["TENSORWRIGHT_CACHE"] = scratch  # No earlier tuning has a say.
            keep = save_table if part == "ray" else save
            keep("batch" if part == "speed" else f"batch-{part}", parts[part](Path(scratch)))
