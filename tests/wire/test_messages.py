"""The methods' contracts, and messages of another library: onnx, which is always installed."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import tensorwright as tw
from tensorwright._wire import FORMATS
from tensorwright.dtypes._lookup import ALL_TYPES
from tests.support.wire import content, random_tensor, types_of, vectors


@pytest.mark.parametrize("encoding", ["raw", "typed"])
@pytest.mark.parametrize("dtype", types_of("onnx"), ids=str)
def test_onnx_reads_what_we_write_and_we_read_what_it_writes(dtype, encoding):
    for shape in [(), (0, 2), (7,), (3, 20)]:
        if dtype is tw.String:
            tensor = tw.tensor(np.full(shape, "größe"))
        else:
            tensor = random_tensor(np.random.default_rng(0), dtype, shape)
        message = onnx.TensorProto.FromString(tensor.to_bytes("onnx", encoding=encoding))
        onnx.checker.check_tensor(message)
        array = numpy_helper.to_array(message)
        if encoding == "raw" or dtype.real is not tw.Float32:
            assert content(tw.tensor(array, dtype)) == content(tensor)
        else:  # On protobuf 6, onnx reads these through Python floats, which quiets NaNs.
            assert tw.tensor(array, dtype) == tensor
        theirs = numpy_helper.from_array(tensor.numpy(), "weights")
        assert content(tw.Tensor.from_proto(theirs)) == content(tensor)
        assert content(tw.Tensor.from_bytes(theirs.SerializeToString(), "onnx")) == content(tensor)


def test_into_fills_a_message_within_another():
    attribute = onnx.AttributeProto()
    assert tw.tensor([1, 2]).to_proto(into=attribute.t) is attribute.t
    assert attribute.HasField("t")
    assert numpy_helper.to_array(attribute.t).tolist() == [1, 2]


def test_into_replaces_the_value_and_keeps_the_name():
    message = onnx.helper.make_tensor("weights", onnx.TensorProto.FLOAT, [3], [1, 2, 3])
    tw.tensor([[7]]).to_proto("onnx", message)
    assert message == numpy_helper.from_array(np.array([[7]]), "weights")
    own = tw.tensor([1.0, 2.0]).to_proto(encoding="typed")
    assert tw.tensor(["a"]).to_proto(into=own) == tw.tensor(["a"]).to_proto()


def test_a_refusal_leaves_the_message_alone():
    message = numpy_helper.from_array(np.ones(2))
    with pytest.raises(tw.DTypeError):
        tw.tensor([1], tw.QInt8).to_proto(into=message)
    with pytest.raises(tw.InputError, match="onnx format, not tensorflow"):
        tw.tensor([1]).to_proto("tensorflow", into=message)
    assert message == numpy_helper.from_array(np.ones(2))


def test_default_encodings_are_those_that_the_readers_need():
    tensor = tw.tensor([1.0, 2.0])
    assert (
        tensor.to_proto().tensor_content == tensor.to_proto("onnx").raw_data == bytes(tensor.data)
    )
    for format in ("hydrosphere2", "hydrosphere3"):
        assert tensor.to_proto(format).float_val == [1.0, 2.0]
    assert tensor.to_proto("hydrosphere3", encoding="raw").binary_val == bytes(tensor.data)


@pytest.mark.parametrize("format", FORMATS)
def test_a_format_carries_the_types_of_its_vectors_and_refuses_the_rest(format):
    carried = {vector["dtype"] for vector in vectors(format) if "error" not in vector}
    assert {dtype.name for dtype in types_of(format)} == carried
    for dtype in ALL_TYPES:
        if dtype.name not in carried:
            with pytest.raises(tw.DTypeError, match=f"{format} format cannot carry {dtype}"):
                tw.tensor([], dtype).to_bytes(format)


def test_an_error_in_a_map_names_the_keys():
    nested = tw.tensor([{"a": {"b": tw.tensor([1.0], tw.BFloat16)}}])
    with pytest.raises(tw.DTypeError, match=r"Key 'a': Key 'b': .* cannot carry bfloat16"):
        nested.to_bytes("hydrosphere3")


def test_a_typed_class_refuses_another_type():
    tensor = tw.UInt64Tensor([1], [2**64 - 1])
    assert tensor.factory.from_proto(tensor.to_proto("hydrosphere2")) == tensor
    with pytest.raises(tw.DTypeError, match="Expected a tensor of int64, got one of uint64"):
        tw.Int64Tensor.from_proto(tensor.to_proto())
    with pytest.raises(tw.DTypeError, match="Expected a tensor of float32"):
        tw.Float32Tensor.from_bytes(tensor.to_bytes())


@pytest.mark.parametrize("values", [[1.0], [[1.0]], [1.0, 2.0]])
@pytest.mark.parametrize("written", FORMATS)
@pytest.mark.parametrize("read", FORMATS)
def test_the_wrong_format_never_gives_another_tensor(values, written, read):
    tensor = tw.tensor(values)
    data = tensor.to_bytes(written, encoding="typed")
    if written == read or {written, read} == {"tensorflow", "hydrosphere2"}:
        assert tw.Tensor.from_bytes(data, read) == tensor
    else:
        with pytest.raises(tw.DecodeError):
            tw.Tensor.from_bytes(data, read)


@pytest.mark.parametrize("format", FORMATS)
def test_bytes_are_read_in_place_and_other_buffers_are_copied(format):
    tensor = tw.tensor(np.arange(1000.0))
    data = tensor.to_bytes(format)
    decoded = tw.Tensor.from_bytes(data, format)
    assert np.shares_memory(decoded.numpy(), np.frombuffer(data, np.uint8))
    assert np.from_dlpack(decoded).flags.aligned
    changing = bytearray(data)
    decoded = tw.Tensor.from_bytes(memoryview(changing), format)
    changing[-1] ^= 1
    assert decoded == tensor


def test_any_nonzero_raw_byte_is_true():
    decoded = tw.Tensor.from_bytes(bytes.fromhex("080a120412020803 2203 0002ff"))
    assert decoded.data.tobytes() == b"\0\1\1"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda t: t.to_bytes("tensorflw"), "Did you mean 'tensorflow'"),
        (lambda t: t.to_bytes(encoding="packed"), "'raw' or 'typed'"),
        (lambda t: t.to_proto(into=onnx.ModelProto()), "got onnx.ModelProto"),
        (lambda t: t.from_bytes("text"), "Expected bytes, got a str"),
        (lambda t: t.from_bytes(t.to_proto()), "from_proto"),
        (lambda t: t.from_bytes(t.to_bytes(), limits=5), "DecodeLimits"),
        (lambda t: t.from_proto(t.to_bytes()), "from_bytes"),
        (lambda t: t.from_proto(onnx.TensorProto), "Expected a message"),
        (lambda t: tw.tensor({"\ud800": t}).to_bytes("hydrosphere3"), "not valid Unicode"),
        (lambda t: tw.tensor(np.broadcast_to(t, 2**28), copy=False).to_bytes(), "2 GiB"),
    ],
)
def test_mistakes_in_a_call(call, message):
    with pytest.raises(tw.InputError, match=message):
        call(tw.tensor([1]))
