"""Protobuf framing around a model's weights, so that they are never copied into a message."""

from collections.abc import Iterator

from tensorwright._errors import DecodeError
from tensorwright._model.protos import LARGE_BYTES
from tensorwright._wire import framing

MODEL_GRAPH, GRAPH_INITIALIZER, TENSOR_RAW_DATA = 7, 5, 9
_FIXED_SIZES = {framing.FIXED64: 8, framing.FIXED32: 4}


def header(number: int, size: int) -> bytes:
    """What stands before the `size` bytes of the length-delimited field `number`."""
    return framing.tag(number) + framing.varint(size)


def split_weights(model: bytes) -> tuple[bytes, dict[int, memoryview]]:
    """Cut the large raw data out of a serialised model, keyed by its initializer's position.

    Raises `ValueError` if the framing is broken.
    """
    weights: dict[int, memoryview] = {}
    position = 0

    def light_tensor(tensor: memoryview) -> bytes:
        nonlocal position
        kept = []
        for number, whole, payload in _fields(tensor) if len(tensor) >= LARGE_BYTES else ():
            if number == TENSOR_RAW_DATA and payload is not None:
                weights[position] = payload
            else:
                kept.append(whole)
        position += 1
        return b"".join(kept or [tensor])

    def light_graph(graph: memoryview) -> bytes:
        return b"".join(
            _framed(number, light_tensor(payload))
            if number == GRAPH_INITIALIZER and payload is not None
            else whole
            for number, whole, payload in _fields(graph)
        )

    light = b"".join(
        _framed(number, light_graph(payload))
        if number == MODEL_GRAPH and payload is not None
        else whole
        for number, whole, payload in _fields(memoryview(model))
    )
    return light, weights


def _framed(number: int, payload: bytes) -> bytes:
    return header(number, len(payload)) + payload


def _fields(message: memoryview) -> Iterator[tuple[int, memoryview, memoryview | None]]:
    """Each field's number, all its bytes, and its payload if it is length-delimited."""
    end = 0
    while end < len(message):
        start = end
        tag, body = _varint(message, start)
        if tag & 7 == framing.VARINT:
            _, end = _varint(message, body)
        elif tag & 7 == framing.DELIMITED:
            size, body = _varint(message, body)
            end = body + size
        elif tag & 7 in _FIXED_SIZES:
            end = body + _FIXED_SIZES[tag & 7]
        else:
            raise ValueError("it is not a protobuf message")
        if end > len(message):
            raise ValueError("it ends in the middle of a field, as a truncated file does")
        yield (
            tag >> 3,
            message[start:end],
            message[body:end] if tag & 7 == framing.DELIMITED else None,
        )


def _varint(message: memoryview, start: int) -> tuple[int, int]:
    try:
        return framing.read_varint(message, start)
    except DecodeError:
        raise ValueError("it ends in the middle of a number, as a truncated file does") from None
