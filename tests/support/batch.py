"""Models and helpers for the tests of batch jobs."""

import json
from pathlib import Path

import onnx
import pyarrow.parquet as pq

from tests.support.cli import tensorwright
from tests.support.models import parse

DIGITS = Path(__file__).parents[2] / "examples" / "digits" / "digits.onnx"
SUM = "(float[n] a, float[n] b) => (float[n] total) { total = Add(a, b) }"
LOOKUP = """(int64[n] key) => (float[n] value) {
    table = Constant<value = float[3] {10, 20, 30}>()
    value = Gather(table, key)
}"""
TOKENS = """(int64[n, t] ids, int64[n, t] mask) => (int64[n] total, int64[n, t] kept) {
    kept = Mul(ids, mask)
    axes = Constant<value = int64[1] {1}>()
    total = ReduceSum<keepdims = 0>(kept, axes)
}"""


def identity(kind):
    """A model that returns its input `x`, of a type such as `float[n, 2]`, as `y`."""
    return f"({kind} x) => ({kind} y) {{ y = Identity(x) }}"


def save_model(graph, path="model.onnx"):
    onnx.save(parse(graph) if isinstance(graph, str) else graph, path)
    return path


def write(path, content):
    """Write text, bytes or an Arrow table, and return the path."""
    Path(path).parent.mkdir(exist_ok=True, parents=True)
    if isinstance(content, str | bytes):
        Path(path).write_bytes(content.encode() if isinstance(content, str) else content)
    else:
        pq.write_table(content, path)
    return path


def batch(graph, *arguments):
    return tensorwright("batch", save_model(graph), *arguments)


def score(graph, *arguments):
    """The output of a job that must succeed, by columns."""
    finished = batch(graph, *arguments, "-o", "out.parquet", "--overwrite")
    assert finished.status == 0, finished.err
    return pq.read_table("out.parquet").to_pydict()


def score_with_errors(graph, *arguments):
    """The output, and each bad row's column and message by its number."""
    columns = score(graph, *arguments, "--errors", "bad.jsonl")
    return columns, {row["row"]: (row["column"], row["error"]) for row in json_lines("bad.jsonl")}


def refusal(graph, *arguments):
    """The message of a job that must fail, and leave no output."""
    finished = batch(graph, *arguments, "-o", "refused.parquet")
    assert finished.status == 1, finished.out
    assert not Path("refused.parquet").exists()
    return finished.err


def json_lines(path):
    return [json.loads(line) for line in Path(path).read_bytes().splitlines()]
