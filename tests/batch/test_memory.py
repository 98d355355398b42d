"""Memory is bounded by what rows and results really take."""

import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support.batch import save_model

pytestmark = pytest.mark.slow

KNOWN = "(float[n, 1] x) => (float[n, m] y) <int64[2] s = {1, 187500}> { y = Expand(x, s) }"
UNKNOWN = """(float[n, 1] x) => (float[n, m] y) <int64[2] k = {0, 187499}, int64 one = {1}> {
  most = ReduceMax<keepdims = 0>(x)  w = Cast<to = 7>(most)  a = Mul(k, w)  s = Add(a, one)
  y = Expand(x, s)
}"""


def peak_megabytes(code):
    report = "print(open('/proc/self/status').read().partition('VmHWM:')[2].split()[0])"
    script = f"import numpy as np, tensorwright as tw\n{code}\n{report}"
    return int(subprocess.check_output([sys.executable, "-c", script])) / 1000


def test_a_small_file_of_repeated_text():
    rows = pa.DictionaryArray.from_arrays(pa.repeat(0, 60_000), ["word " * 4000])
    pq.write_table(pa.table({"x": rows}), "in.parquet", store_schema=False)
    save_model("(string[n] x) => (bool[n] y) { y = Equal(x, x) }")
    assert peak_megabytes("tw.batch.run('model.onnx', 'in.parquet', 'out.parquet')") < 500


@pytest.mark.parametrize("graph", [KNOWN, UNKNOWN], ids=["known", "unknown"])
@pytest.mark.parametrize(
    "code",
    [
        "for _ in tw.Session('model.onnx').map([(np.ones(1, 'f'),)] * 3000, batchable=True): pass",
        "tw.batch.run('model.onnx', 'in.parquet', 'out.parquet', batchable=True)",
    ],
    ids=["map", "job"],
)
def test_large_results(graph, code):
    save_model(graph)
    pq.write_table(pa.table({"x": [1.0] * 1500}), "in.parquet")
    assert peak_megabytes(code) < 500
