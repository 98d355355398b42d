import tracemalloc

import numpy as np
import pytest

import tensorwright as tw
from tensorwright._wire import FORMATS, framing


def unfilled(dims, dtype=tw.Float32, **values):
    message = FORMATS["tensorflow"].write_header(dtype.proto_type, dims)
    message.MergeFrom(type(message)(**values))
    return message.SerializeToString()


def nested(depth):
    tensor = tw.tensor(1)
    for _ in range(depth):
        tensor = tw.tensor({"a": tensor})
    return tensor


@pytest.mark.parametrize(
    ("data", "limit"),
    [
        (unfilled([2**26], float_val=[1]), "max_fill_bytes"),
        (unfilled([2**26]), "max_fill_bytes"),
        (unfilled([2**40], float_val=[1]), "max_bytes"),
        (unfilled([2**62] * 30), "max_bytes"),
        (unfilled([2**24], tw.String), "max_fill_bytes"),
        (unfilled([2**20], tw.String, string_val=[b"x" * 1000]), "max_fill_bytes"),
        (unfilled([2**40, 0]), "max_fill_bytes"),
        (unfilled([0, 2**62]), "too large"),
        (unfilled([1] * 33), "max_rank"),
        (unfilled([1] * 1000), "max_rank"),
    ],
    ids=lambda value: value if isinstance(value, str) else len(value),
)
def test_a_small_message_cannot_ask_for_much_memory(data, limit):
    tracemalloc.start()
    try:
        with pytest.raises(tw.DecodeError, match=limit):
            tw.Tensor.from_bytes(data)
        assert tracemalloc.get_traced_memory()[1] < 2**20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("encoding", ["raw", "typed"])
@pytest.mark.parametrize("dtype", [np.float32, np.int32])
@pytest.mark.parametrize("format", FORMATS)
def test_limits_are_exact_on_every_path(format, dtype, encoding):
    tensor = tw.tensor(np.ones((2, 5), dtype))
    data, message = (
        tensor.to_bytes(format, encoding=encoding),
        tensor.to_proto(format, encoding=encoding),
    )
    for decode in (
        lambda limits: tw.Tensor.from_bytes(data, format, limits=limits),
        lambda limits: tw.Tensor.from_proto(message, limits=limits),
        lambda limits: type(tensor).from_json(tensor.to_json(), limits=limits),
    ):
        assert decode(tw.DecodeLimits(max_bytes=40, max_rank=2, max_fill_bytes=0)) == tensor
        with pytest.raises(tw.DecodeError, match="needs 40 bytes, over the limit of 39"):
            decode(tw.DecodeLimits(max_bytes=39))
        with pytest.raises(tw.DecodeError, match="2 dimensions, over the limit of 1"):
            decode(tw.DecodeLimits(max_rank=1))


def test_the_fill_limit_is_adjustable():
    data = unfilled([11], float_val=[3])
    assert (
        tw.Tensor.from_bytes(data, limits=tw.DecodeLimits(max_fill_bytes=40)).tolist() == [3] * 11
    )
    with pytest.raises(tw.DecodeError, match="max_fill_bytes"):
        tw.Tensor.from_bytes(data, limits=tw.DecodeLimits(max_fill_bytes=39))


def test_strings_and_nested_tensors_count_together():
    limits = tw.DecodeLimits(max_bytes=5000)
    for part in (tw.tensor(np.zeros(3000, np.uint8)), tw.tensor("x" * 3000)):
        assert tw.Tensor.from_bytes(part.to_bytes(), limits=limits) == part
        with pytest.raises(tw.DecodeError, match=r"Key 'b'.*max_bytes"):
            tw.Tensor.from_proto(
                tw.tensor({"a": part, "b": part}).to_proto("hydrosphere2"), limits=limits
            )
    with pytest.raises(tw.DecodeError, match="max_bytes"):
        tw.Tensor.from_bytes(tw.tensor("x" * 6000).to_bytes(), limits=limits)


def test_a_message_too_long_to_fit_is_not_parsed():
    with pytest.raises(tw.DecodeError, match="The message has 100,000 bytes"):
        tw.Tensor.from_bytes(b"\x12\x00" * 50_000, limits=tw.DecodeLimits(max_bytes=100))


@pytest.mark.parametrize("format", ["hydrosphere2", "hydrosphere3"])
def test_nesting(format):
    assert tw.Tensor.from_bytes(nested(16).to_bytes(format), format) == nested(16)
    with pytest.raises(tw.DecodeError, match="max_depth"):
        tw.Tensor.from_bytes(nested(17).to_bytes(format), format)
    deepest = tw.DecodeLimits(max_depth=32)
    data = nested(32).to_bytes(format)
    assert tw.Tensor.from_bytes(data, format, limits=deepest) == nested(32)
    with pytest.raises(tw.InputError, match="32 deep"):
        nested(33).to_bytes(format)
    for _ in range(1000):
        for number in (2, 1, 27):
            data = framing.delimited(framing.tag(number), data)
    with pytest.raises(tw.DecodeError, match="Not a valid"):
        tw.Tensor.from_bytes(data, format, limits=deepest)


@pytest.mark.parametrize("value", [1.5, 7, "a", {"a": [1]}])
def test_the_highest_rank(value):
    tensor, limits = tw.tensor(value, shape=[1] * 64), tw.DecodeLimits(max_rank=64)
    data = tensor.to_bytes("hydrosphere2")
    assert tw.Tensor.from_bytes(data, "hydrosphere2", limits=limits) == tensor
    assert tw.Tensor.from_json(tensor.to_json(), limits=limits) == tensor


@pytest.mark.parametrize("bad", [{"max_rank": 65}, {"max_bytes": -1}, {"max_depth": 1.5}])
def test_impossible_limits(bad):
    with pytest.raises(tw.InputError, match=next(iter(bad))):
        tw.DecodeLimits(**bad)
