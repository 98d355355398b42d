"""TensorFlow's C++ and Python decoders read what we write, and we read what it writes."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from google import protobuf
from tensorflow.core.framework.node_def_pb2 import NodeDef
from tensorflow.core.framework.tensor_pb2 import TensorProto

import tensorwright as tw
from tensorwright.dtypes import NonQuantizedDataType
from tests.support.wire import content, random_tensor, types_of

SHAPES = [(), (1,), (0, 2), (7,), (3, 50)]


def content_of(array, dtype):
    array = np.asarray(array, object if dtype is tw.String else None)
    if dtype in (tw.Int4, tw.Int2):  # TensorFlow may extend the sign into the unused bits.
        array = array.astype(np.int8).astype(dtype.numpy)
    return content(tw.tensor(array if dtype is tw.String else array.view(dtype.numpy), dtype))


def test_this_environment_has_protobuf_6():
    assert protobuf.__version__.startswith("6.")


@pytest.mark.parametrize("encoding", [None, "raw", "typed"])
@pytest.mark.parametrize("dtype", types_of("tensorflow"), ids=str)
def test_tensorflow_reads_ours(dtype, encoding):
    for shape in SHAPES:
        tensor = random_tensor(np.random.default_rng(0), dtype, shape)
        data = tensor.to_bytes(encoding=encoding)
        parsed = tf.io.parse_tensor(data, tf.as_dtype(dtype.proto_type))
        assert content_of(parsed.numpy(), dtype) == content(tensor)
        array = tf.make_ndarray(TensorProto.FromString(data))
        if encoding == "typed" and dtype.real is tw.Float32:
            assert tw.tensor(array) == tensor  # It goes through Python floats, which quiets NaNs.
        else:
            assert content_of(array, dtype) == content(tensor)


@pytest.mark.parametrize("dtype", types_of("tensorflow"), ids=str)
def test_we_read_tensorflows(dtype):
    for shape in SHAPES:
        tensor = random_tensor(np.random.default_rng(1), dtype, shape)
        parsed = tf.io.parse_tensor(tensor.to_bytes(), tf.as_dtype(dtype.proto_type))
        if issubclass(dtype, NonQuantizedDataType) or dtype in (tw.String, tw.Boolean):
            serialized = tf.io.serialize_tensor(parsed).numpy()  # It has no kernel for the rest.
            assert content(tw.Tensor.from_bytes(serialized)) == content(tensor)
        array = tensor._array.view(parsed.dtype.as_numpy_dtype) if dtype._bits else tensor._array
        assert tw.Tensor.from_proto(tf.make_tensor_proto(array, parsed.dtype)) == tensor


def test_the_fill_rule_is_tensorflows():
    message = tf.make_tensor_proto([1, 2], tf.int16, [2, 3])
    assert tw.Tensor.from_proto(message) == tw.tensor(tf.make_ndarray(message))


def test_into_fills_a_message_in_a_map():
    node = NodeDef()
    tw.tensor([2**63 + 1], tw.UInt64).to_proto(into=node.attr["value"].tensor)
    assert tf.make_ndarray(node.attr["value"].tensor).tolist() == [2**63 + 1]


OURS = "import tensorwright as tw; [tw.tensor(1).to_proto(f) for f in ('tensorflow', 'onnx')]"
THEIRS = "import tensorflow as tf, onnx, tritonclient.grpc"


@pytest.mark.parametrize("imports", [f"{OURS}; {THEIRS}", f"{THEIRS}; {OURS}"])
def test_imports_in_either_order(imports):
    check = "assert tw.Tensor.from_proto(tf.make_tensor_proto([1, 2])).tolist() == [1, 2]"
    subprocess.run([sys.executable, "-c", f"{imports}; {check}"], check=True)


def test_the_manuals_table_of_differences():
    def result(function, arguments):
        try:
            return eval(f"function({arguments.strip('`')})", {"np": np, "function": function})
        except tw.Error:
            return None

    page = (Path(__file__).parents[3] / "docs" / "tensorflow.md").read_text()
    rows = re.findall(r"^\| (`.*) \| (\w+) \| (\w+) \| (`.*) \|$", page, re.MULTILINE)
    assert len(rows) > 5
    for arguments, theirs, ours, remedy in rows:
        expected = tw.Tensor.from_proto(result(tf.make_tensor_proto, arguments))
        found = result(tw.tensor, arguments)
        assert (expected.dtype.name, "raises" if found is None else found.dtype.name) == (
            theirs,
            ours,
        )
        assert result(tw.tensor, remedy) == expected
