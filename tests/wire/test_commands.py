"""`tensorwright convert`, and the wire formats in `tensorwright run`."""

import io
import itertools
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import tensorwright as tw
from tensorwright._wire import FORMATS
from tests.support.cli import tensorwright
from tests.support.engines import NATIVE_ENGINES

MODEL = """
<ir_version: 10, opset_import: ["": 21]>
signs (int64[n] x) => (int64[n] negated, int64[n] size) { negated = Neg(x)  size = Abs(x) }
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", np.array([-(2**62) - 1, 5]))
    model = onnx.parser.parse_model(MODEL)
    model.graph.output[1].name = model.graph.node[1].output[0] = "../size"
    onnx.save(model, "signs.onnx")


def succeed(*arguments):
    finished = tensorwright(*arguments)
    assert finished.status == 0, finished.err
    return finished.out


@pytest.mark.parametrize(
    "array",
    [
        np.array([[2**64 - 1, 0]], np.uint64),
        np.asfortranarray(np.array([[0.1, np.inf], [3, 4]], ">f4")),
        np.array(["größe", ""]),
        np.array([b"\xff\0a"]),
        np.array(True),
    ],
)
def test_a_trip_through_every_format(array):
    np.save("start.npy", array)
    names = ["start.npy", *(f"x.{format}.pb" for format in FORMATS), "x.JSON", "end.npy"]
    lossy = "x.JSON" if array.dtype.str[1:] == "f4" else None  # JSON does not keep the type.
    for source, target in itertools.pairwise(names):
        succeed("convert", source, target, *["--dtype", "float32"] * (source == lossy))
    assert tw.Tensor.from_bytes(Path("x.onnx.pb").read_bytes(), "onnx") == tw.tensor(array)
    assert tw.tensor(np.load("end.npy")) == tw.tensor(array)


def test_flags():
    Path("x.json").write_text("[1, 2]")
    succeed("convert", "x.json", "x.bin", "--to", "onnx", "--dtype", "uint8", "--encoding", "typed")
    assert onnx.load_tensor("x.bin") == onnx.TensorProto(dims=[2], data_type=2, int32_data=[1, 2])
    assert not succeed("convert", "x.bin", "y.npy", "--from", "onnx", "--dtype", "int16")
    assert np.load("y.npy").dtype == np.int16


def test_pipes():
    command = [sys.executable, "-m", "tensorwright", "convert", "-", "-", "--to", "npy"]
    output = subprocess.run(command, input=b"[[1, 2]]", capture_output=True, check=True).stdout
    assert np.load(io.BytesIO(output)).tolist() == [[1, 2]]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("x.npy out.pb", "does not say the format"),
        ("x.npy out.pb --to onxx", "Did you mean 'onnx'"),
        ("x.npy out.json --encoding raw", "--encoding applies"),
        ("x.npy out.json --dtype int8", "out of range for int8"),
        ("x.npy out.json --from tensorflow", "x.npy: Not a valid tensorflow.TensorProto"),
        ("x.npy out.json --limit max_bytes=15", "needs 16 bytes"),
        ("x.npy out.json --limit bytes=15", "'max_bytes'"),
        ("x.npy nowhere/out.json", "no folder nowhere"),
        ("missing.npy out.json", "missing.npy: No such file"),
        ("map.json out.json --from npy", "not a valid .npy file"),
        ("map.json out.npy", "cannot hold map"),
        ("map.json out.onnx.pb", "cannot carry map"),
        ("pickled.npy out.json", "never loaded"),
        ("huge.npy out.json", "max_bytes"),
    ],
)
def test_refusals_write_nothing(arguments, message):
    Path("map.json").write_text('{"a": [1, 2]}')
    np.save("pickled.npy", np.array([None]))
    with Path("huge.npy").open("wb") as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": (2**40,)}
        np.lib.format.write_array_header_1_0(file, header)
    before = set(Path().iterdir())
    finished = tensorwright("convert", *arguments.split())
    assert finished.status == 1
    assert message in finished.err
    assert set(Path().iterdir()) == before


@pytest.mark.parametrize("format", FORMATS)
def test_run_reads_and_writes_messages(format):
    for name in ("x.pb", f"x.{format}.pb"):
        Path(name).write_bytes(tw.tensor(np.load("x.npy")).to_bytes(format))
    succeed("run", "signs.onnx", f"x=x.{format}.pb", "-o", f"out-{{name}}.{format}.pb")
    succeed(
        "run",
        "signs.onnx",
        "x=x.pb",
        "--from",
        format,
        "--outputs",
        "negated",
        "-o",
        "one.pb",
        "--to",
        format,
    )
    expected = {
        "one.pb": [2**62 + 1, -5],
        f"out-negated.{format}.pb": [2**62 + 1, -5],
        f"out-..%2Fsize.{format}.pb": [2**62 + 1, 5],
    }
    for name, values in expected.items():
        assert tw.Tensor.from_bytes(Path(name).read_bytes(), format).tolist() == values


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("x=x.npy -o y.onnx.pb", "holds one tensor"),
        ("x=x.npy -o {name}.pb", "does not say the format"),
        ("x=x.npy -o y.json --to onnx", "contradicts"),
        ("x=x.npy --to onnx", "--output"),
        ("x=x.pb", "does not say the format"),
        ("x=x.npy --limit max_rank=0", "max_rank"),
    ],
)
def test_run_refusals(arguments, message):
    finished = tensorwright("run", "signs.onnx", *arguments.split())
    assert finished.status == 1
    assert message in finished.err


@pytest.mark.parametrize("engine", [*NATIVE_ENGINES, "fused"])
def test_every_engine_takes_an_unaligned_view_of_a_message(engine):
    text = (
        '<ir_version: 10, opset_import: ["": 21]> g (float[n] x) => (float[n] y) { y = Add(x, x) }'
    )
    onnx.save(onnx.parser.parse_model(text), "twice.onnx")
    values = np.arange(1000, dtype=np.float32)
    data = tw.tensor(values).to_bytes("hydrosphere3")
    assert not tw.Tensor.from_bytes(data, "hydrosphere3").numpy().flags.aligned
    Path("x.hydrosphere3.pb").write_bytes(data)
    succeed("run", "twice.onnx", "x=x.hydrosphere3.pb", "-o", "y.npy", "--engine", engine)
    assert np.array_equal(np.load("y.npy"), 2 * values)
