"""Protobuf framing around a model's weights, so that they are never copied into a message."""

import itertools
import re
from collections.abc import Callable

from tensorwright._wire import framing

MODEL_GRAPH, GRAPH_INITIALIZER, TENSOR_RAW_DATA = 7, 5, 9
LARGE_BYTES = 1024
"""An initializer of this size is a weight. Smaller ones may be shapes, which inference reads."""


def header(number: int, size: int) -> bytes:
    """What stands before the `size` bytes of the length-delimited field `number`."""
    return framing.tag(number) + framing.varint(size)


def split_weights(model: framing.Bytes) -> tuple[bytes, dict[int, memoryview]]:
    """Cut the large raw data out of a serialised model, keyed by its initializer's position.

    Raises `DecodeError` if the framing is broken.
    """
    weights: dict[int, memoryview] = {}
    positions = itertools.count()

    def light_tensor(tensor: memoryview) -> framing.Bytes:
        position = next(positions)
        if len(tensor) < LARGE_BYTES:
            return tensor

        def take(raw_data: memoryview) -> None:
            weights[position] = raw_data

        return _edited(tensor, TENSOR_RAW_DATA, take)

    def light_graph(graph: memoryview) -> bytes:
        return _edited(graph, GRAPH_INITIALIZER, light_tensor)

    return _edited(model, MODEL_GRAPH, light_graph), weights


def data_locations(model: framing.Bytes) -> list[str]:
    """The names of a serialised model's data files, wherever in it their tensors are."""
    light, names = split_weights(model)[0], set()
    key = framing.delimited(framing.tag(1), b"location") + framing.tag(2)
    for found in re.finditer(re.escape(key), light):
        size, start = framing.read_varint(light, found.end())
        names.add(light[start : start + size].decode(errors="replace"))
    return sorted(name for name in names if "\0" not in name)


def _edited(
    message: framing.Bytes, wanted: int, edit: Callable[[memoryview], framing.Bytes | None]
) -> bytes:
    """The message with each length-delimited field `wanted` edited. `None` drops the field."""
    parts: list[framing.Bytes] = []
    for number, wire_type, content in framing.fields(message):
        if wire_type != framing.DELIMITED:
            parts += framing.varint(number << 3 | wire_type), content
        elif (kept := edit(content) if number == wanted else content) is not None:
            parts += header(number, len(kept)), kept
    return b"".join(parts)
