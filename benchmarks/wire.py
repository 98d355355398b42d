"""Encoding and decoding, from a NumPy array to bytes and back, beside each format's own library.

Usage: python -m benchmarks.wire [6] [7]    (the protobuf versions; both by default)

The timing runs in the tensorflow environment. Hydrosphere needs protobuf 3, so it works in a
process of its own, which takes its turns in the same rotation.
"""

import os
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.harness import Row, interleave, save

ROOT = Path(__file__).parent.parent
HYDROSPHERE_WORKER = """
import sys, numpy as np
from hydro_serving_grpc.serving.contract.tensor_pb2 import Tensor
from hydrosdk.data.conversions import nparray_to_tensor_proto, tensor_proto_to_np
for line in sys.stdin:
    if line == "encode\\n":
        nparray_to_tensor_proto(array).SerializeToString()
    elif line == "decode\\n":
        tensor_proto_to_np(Tensor.FromString(data))
    else:
        array = np.load(line.strip())
        data = nparray_to_tensor_proto(array).SerializeToString()
        assert np.array_equal(tensor_proto_to_np(Tensor.FromString(data)), array)
    print(flush=True)
"""


def environment(*arguments):
    command = [ROOT / "scripts" / "environment.sh", *arguments]
    return Path(subprocess.check_output(command, text=True).strip())


class Hydrosphere:
    """hydrosdk's conversions, on Hydrosphere's generated classes."""

    def __init__(self, worker, folder):
        self.worker, self.file = worker, Path(folder) / "array.npy"

    def ask(self, line):
        print(line, file=self.worker.stdin, flush=True)
        assert self.worker.stdout.readline(), "Hydrosphere's process ended"

    def ways(self, array):
        np.save(self.file, array)
        self.ask(self.file)
        return lambda: self.ask("encode"), lambda: self.ask("decode")


def checked(array, encode, decode):
    """A codec's two directions, once it has shown that it gets the array back."""
    data = encode(array)
    assert np.array_equal(decode(data), array)
    return lambda: encode(array), lambda: decode(data)


def ours(array, format, encoding=None):
    import tensorwright as tw

    def decode(data):
        tensor = tw.Tensor.from_bytes(data, format)
        return tensor.data if holds_bytes else tensor.numpy()

    holds_bytes = array.dtype.hasobject and isinstance(array.flat[0], bytes)
    return checked(
        array, lambda x: tw.tensor(x, copy=False).to_bytes(format, encoding=encoding), decode
    )


def tensorflow(array, typed_field=None):
    """It has no function that writes typed numbers, so those fill its class the quickest way."""
    import tensorflow as tf
    from tensorflow.core.framework.tensor_pb2 import TensorProto

    def encode(x):
        if not typed_field:
            return tf.make_tensor_proto(x).SerializeToString()
        shape = tf.TensorShape(x.shape).as_proto()
        message = TensorProto(dtype=tf.as_dtype(x.dtype).as_datatype_enum, tensor_shape=shape)
        getattr(message, typed_field).extend(x.ravel().tolist())
        return message.SerializeToString()

    return checked(array, encode, lambda data: tf.make_ndarray(TensorProto.FromString(data)))


def onnx(array, typed=False):
    from onnx import TensorProto, helper, numpy_helper

    def encode(x):
        if not typed:
            return numpy_helper.from_array(x).SerializeToString()
        code = helper.np_dtype_to_tensor_dtype(x.dtype)
        return helper.make_tensor("", code, x.shape, x).SerializeToString()

    return checked(array, encode, lambda data: numpy_helper.to_array(TensorProto.FromString(data)))


def compare(case, our_ways, peers, calls=1, rounds=5):
    rows = []
    for index, direction in enumerate(("encode", "decode")):
        ways = {"ours": our_ways[index]} | {name: pair[index] for name, pair in peers.items()}
        seconds = interleave(ways, rounds, calls)
        rows += [
            Row(
                f"{case}, {direction}",
                name,
                seconds["ours"],
                seconds[name],
            )
            for name in peers
        ]
    return rows


def measure(hydrosphere):
    rng = np.random.default_rng(0)
    rows = []
    for batch, calls in ((1, 200), (32, 3)):
        image = rng.random((batch, 3, 224, 224), np.float32)
        case = f"{batch}x3x224x224 float32"
        peers = {"TensorFlow": tensorflow(image), "onnx": onnx(image)}
        rows += compare(f"{case}, raw", ours(image, "tensorflow"), peers, calls)
    image = image[:1]
    peers = {
        "TensorFlow": tensorflow(image, "float_val"),
        "onnx": onnx(image, typed=True),
        "Hydrosphere": hydrosphere.ways(image),
    }
    rows += compare("1x3x224x224 float32, typed, single calls", ours(image, "hydrosphere3"), peers)
    for case, array in (
        ("1M uint64, typed", rng.integers(2**64, size=10**6, dtype=np.uint64)),
        ("1M int64 under 1000, typed", rng.integers(1000, size=10**6)),
    ):
        peers = {
            "TensorFlow": tensorflow(array, f"{array.dtype}_val"),
            "onnx": onnx(array, typed=True),
            "Hydrosphere": hydrosphere.ways(array),
        }
        rows += compare(case, ours(array, "hydrosphere3"), peers)
    texts = np.array(
        [f"item {number} größe" for number in rng.integers(10**9, size=10_000)], object
    )
    strings = np.array([text.encode() for text in texts], object)
    text_peers = {"onnx": onnx(texts), "Hydrosphere": hydrosphere.ways(texts.astype(str))}
    peers = {"TensorFlow": tensorflow(strings), **text_peers}
    rows += compare("10,000 strings as bytes", ours(strings, "hydrosphere3"), peers, 5, 9)
    rows += compare("10,000 strings as str", ours(texts, "hydrosphere3"), text_peers, 5, 9)
    small = rng.random((1, 4), np.float32)
    peers = {"TensorFlow": tensorflow(small), "onnx": onnx(small)}
    return rows + compare("1x4 float32", ours(small, "tensorflow"), peers, 1000, 9)


def measure_here(hydrosphere_python, result):
    from google.protobuf import __version__ as version

    command = [hydrosphere_python, "-c", HYDROSPHERE_WORKER]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    own_protobuf = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    with subprocess.Popen(command, env=own_protobuf, **pipes) as worker:
        rows = measure(Hydrosphere(worker, Path(result).parent))
    Path(result).write_bytes(pickle.dumps((version, rows)))


def main(versions=("6", "7")):
    python, hydrosphere = environment("tensorflow"), environment("hydrosphere3", "3.8")
    (overlay,) = environment("protobuf7").parent.parent.glob("lib/*/site-packages")
    for wanted in versions:
        variables = os.environ | ({"PYTHONPATH": str(overlay)} if wanted == "7" else {})
        with tempfile.TemporaryDirectory() as folder:
            result = Path(folder) / "rows"
            command = [python, "-m", "benchmarks.wire", "--here", hydrosphere, result]
            subprocess.run(command, cwd=ROOT, env=variables, check=True)
            version, rows = pickle.loads(result.read_bytes())
        assert version.startswith(f"{wanted}."), f"protobuf {version} ran in place of {wanted}"
        print(f"protobuf {version}")
        save(f"wire-protobuf{wanted}", rows)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--here"]:
        measure_here(*sys.argv[2:])
    else:
        main(sys.argv[1:] or ("6", "7"))
