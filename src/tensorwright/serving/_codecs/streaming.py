"""JSON that is written a piece at a time, as the client reads it.

A tensor's JSON is several times its size, and writing it holds the interpreter. So a document may
have a `Pieces` in place of a long array.
"""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeAlias

import orjson

from tensorwright._tensor.json_writer import write_json
from tensorwright._wire import Record

Body: TypeAlias = bytes | Iterator[bytes]

PIECE_VALUES = 2**16
_GAP = b"\0"  # JSON text never has this byte.


class Pieces(NamedTuple):
    """The text of one JSON value."""

    pieces: Iterator[bytes]


def write_document(document: object) -> Body:
    """The document's bytes or, if it has `Pieces`, an iterator of them."""
    later: list[Iterator[bytes]] = []

    def leave_gap(value: Pieces) -> orjson.Fragment:
        later.append(value.pieces)
        return orjson.Fragment(_GAP)

    text = orjson.dumps(document, leave_gap)
    return _filled(text, later) if later else text


def joined(body: Body) -> bytes:
    """A whole body."""
    return body if isinstance(body, bytes) else b"".join(body)


def _filled(text: bytes, later: list[Iterator[bytes]]) -> Iterator[bytes]:
    for known, pieces in zip(text.split(_GAP), [*later, iter(())], strict=True):
        yield known
        yield from pieces


def array_of_rows(count: int, values: int, write: Callable[[slice], Body]) -> object:
    """An array of `count` rows that hold `values` in all. `write` gives some rows as an array."""
    step = max(PIECE_VALUES * count // max(values, 1), 1)
    if count <= step and isinstance(whole := write(slice(0, count)), bytes):
        return orjson.Fragment(whole)

    def pieces() -> Iterator[bytes]:
        for start in range(0, count, step):
            yield b"," if start else b"["
            yield from _without_brackets(write(slice(start, min(start + step, count))))
        yield b"]"

    return Pieces(pieces())


def _without_brackets(body: Body) -> Iterator[bytes]:
    pieces = filter(None, [body] if isinstance(body, bytes) else body)
    held = next(pieces)[1:]
    for piece in pieces:
        yield held
        held = piece
    yield held[:-1]


def tensor_value(record: Record, write: Callable[[Record], bytes] = write_json) -> object:
    """A tensor as a value of a document."""
    dtype, array = record
    if array.size <= PIECE_VALUES:
        return orjson.Fragment(write(record))

    def rows(span: slice) -> Body:
        if math.prod(array.shape[1:]) <= PIECE_VALUES:
            return write((dtype, array[span]))
        return write_document([tensor_value((dtype, row), write) for row in array[span]])

    return array_of_rows(len(array), array.size, rows)
