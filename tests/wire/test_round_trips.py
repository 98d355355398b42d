"""Seeded properties: round trips, and the hand-framed paths against the protobuf runtime."""

import numpy as np
import pytest

import tensorwright as tw
from fuzz import targets
from tensorwright._wire import FORMATS
from tensorwright._wire.schema import parse
from tests.support.wire import content, random_tensor, types_of, vectors

SHAPES = [(), (1,), (5,), (0,), (2, 0, 3), (2, 3), (3, 1, 43)]


@pytest.mark.parametrize("encoding", [None, "raw", "typed"])
@pytest.mark.parametrize("format", FORMATS)
def test_every_type_survives_bit_for_bit(format, encoding):
    rng = np.random.default_rng(0)
    for dtype in types_of(format):
        for shape in SHAPES:
            tensor = random_tensor(rng, dtype, shape, format, depth=int(shape != SHAPES[-1]))
            data = tensor.to_bytes(format, encoding=encoding)
            message = tensor.to_proto(format, encoding=encoding)
            for decoded in (tw.Tensor.from_bytes(data, format), tw.Tensor.from_proto(message)):
                assert type(decoded) is type(tensor)
                assert content(decoded) == content(tensor)
            if dtype is not tw.Map:  # The runtime writes a map's keys in any order.
                assert data == message.SerializeToString()


@pytest.mark.parametrize("encoding", ["raw", "typed"])
@pytest.mark.parametrize("dtype", [tw.Float32, tw.Int16, tw.Int64, tw.Boolean, tw.Int4, tw.String])
def test_strides_do_not_matter(dtype, encoding):
    array = random_tensor(np.random.default_rng(1), dtype, (8, 12))._array
    views = [array.T, array[::-1, ::2], array[:, 3], np.broadcast_to(array[0, :1], (40,))]
    for view in views:
        for format in ("tensorflow", "onnx"):
            strided, packed = (tw.tensor(x, dtype, copy=False) for x in (view, view.copy()))
            expected = packed.to_bytes(format, encoding=encoding)
            assert strided.to_bytes(format, encoding=encoding) == expected


@pytest.mark.parametrize("format", FORMATS)
def test_damaged_messages_decode_as_the_runtime_reads_them_or_raise_decode_error(format):
    rng = np.random.default_rng(2)
    for vector in vectors(format):
        data = bytes.fromhex(vector["proto_hex"])
        for _ in range(4):
            at, noise = rng.integers(min(len(data), 16) + 1), rng.bytes(rng.integers(3))
            targets.check_tensor(data[:at] + noise + data[at + rng.integers(3) :], format)
        targets.check_tensor(data + data, format)


def test_varints_of_every_length_match_the_runtime():
    edges = [2**bit + step for bit in range(64) for step in (-1, 0, 1)] + [2**64 - 1]
    rng = np.random.default_rng(3)
    for size in (32, 33, 41, len(edges)):
        values = rng.permutation(np.array(edges, np.uint64))[:size]
        message = FORMATS["onnx"].message_class(
            dims=[size], data_type=13, uint64_data=values.tolist()
        )
        data = message.SerializeToString()
        assert tw.tensor(values).to_bytes("onnx", encoding="typed") == data
        assert tw.Tensor.from_bytes(data, "onnx").tolist() == values.tolist()


@pytest.mark.parametrize("position", [0, 20, 39, 40])
@pytest.mark.parametrize(
    "odd", [b"\x83\x80\x00", b"\xff" * 9 + b"\x00", b"\xff" * 9 + b"\x7f", b"\x80" * 10 + b"\x01"]
)
def test_unusual_varints_are_the_runtimes_to_judge(odd, position):
    run = b"\x81\x01" * position + odd + b"\x01" * (40 - position)
    data = b"\x08\x29\x10\x0d\x5a" + bytes([len(run)]) + run
    try:
        expected = list(parse(FORMATS["onnx"].message_class, data).uint64_data)
    except tw.DecodeError:
        with pytest.raises(tw.DecodeError, match="ten bytes"):
            tw.Tensor.from_bytes(data, "onnx")
    else:
        assert tw.Tensor.from_bytes(data, "onnx").tolist() == expected
