"""From a model to bytes and files, streaming the weights."""

import hashlib
import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO

import onnx
import onnx_ir as ir

from tensorwright._base.errors import ModelError
from tensorwright._base.files import Permissions, atomic_write
from tensorwright._base.mapping import LEAST_MAPPED_BYTES
from tensorwright._onnx.raw_data import GRAPH_INITIALIZER, MODEL_GRAPH, TENSOR_RAW_DATA, header
from tensorwright._onnx.skeleton import Skeleton, stub
from tensorwright._onnx.weights import stream
from tensorwright._wire.framing import MAX_MESSAGE_BYTES

# Engines can map a weight straight from the file only if it starts on a page.
_ALIGNMENT = 4096
# Shape inference may need a smaller tensor, and cannot read one from a data file.
_LEAST_STAGED_BYTES = 1 << 16


class Serialization:
    """A model's bytes as a stream of chunks, holding one weight at a time."""

    def __init__(self, model: Skeleton | ir.Model) -> None:
        model = model if isinstance(model, Skeleton) else Skeleton.of(model)
        self._proto, self._weights = model.copied_proto(), model.weights
        self._graph = self._proto.graph.SerializeToString(deterministic=True)
        self._proto.ClearField("graph")
        # Fields go in their usual order, by which OpenVINO recognises a model.
        head = onnx.ModelProto()
        for field, value in self._proto.ListFields():
            if field.number < MODEL_GRAPH:
                setattr(head, field.name, value)
                self._proto.ClearField(field.name)
        self._head = head.SerializeToString()
        self._tail = self._proto.SerializeToString(deterministic=True)
        self._prefixes = [_inline_prefix(*weight) for weight in self._weights.items()]
        weight_bytes = sum(tensor.nbytes for tensor in self._weights.values())
        self._graph_size = len(self._graph) + sum(map(len, self._prefixes)) + weight_bytes
        self._head_and_header = self._head + header(MODEL_GRAPH, self._graph_size)
        self.size = len(self._head_and_header) + self._graph_size + len(self._tail)

    def chunks(self) -> Iterator[bytes | memoryview]:
        """The model as one message, whatever its size."""
        yield self._head_and_header
        yield self._graph
        for prefix, tensor in zip(self._prefixes, self._weights.values(), strict=True):
            yield prefix
            yield from stream(tensor)
        yield self._tail

    def write(self, path: Path) -> None:
        """Write one file or, past protobuf's limit, the weights first and then the model."""
        if self.size <= MAX_MESSAGE_BYTES:
            with atomic_write(path) as file:
                file.writelines(self.chunks())
            return
        # Named by content, so a model that is being replaced never meets the new one's weights.
        content = hashlib.sha256()
        for chunk in self.chunks():
            content.update(chunk)
        data_path = path.with_name(f"{path.name}.{content.hexdigest()[:12]}.data")
        with atomic_write(data_path, Permissions.of(path)) as data:
            message = self.write_apart(data, data_path.name)
        with atomic_write(path) as file:
            file.write(message)

    def write_apart(self, data: BinaryIO, location: str, least_bytes: int = 0) -> bytes:
        """Write the weights of at least some size to a data file, and return the rest."""
        parts: list[bytes | memoryview] = [self._graph]
        for name, tensor in self._weights.items():
            if tensor.nbytes < least_bytes:
                parts += _inline_prefix(name, tensor), *stream(tensor)
                continue
            data.write(bytes(-data.tell() % _ALIGNMENT))
            parts.append(_reference(name, tensor, location, data.tell()))
            data.writelines(stream(tensor))
        graph = b"".join(parts)
        return b"".join([self._head, header(MODEL_GRAPH, len(graph)), graph, self._tail])


def to_bytes(model: Skeleton | ir.Model) -> bytes:
    """The model as one message."""
    serialization = Serialization(model)
    if serialization.size > MAX_MESSAGE_BYTES:
        raise ModelError(
            f"The model takes {serialization.size:,} bytes, and one ONNX message holds 2 GB. "
            "Use save(path), which puts the weights in a data file."
        )
    return b"".join(serialization.chunks())


def save(model: Skeleton, path: Path) -> None:
    """Write the model atomically."""
    try:
        Serialization(model).write(path)
    except OSError as error:
        raise ModelError(f"Cannot save the model to {path}: {error.strerror}.") from error


@contextmanager
def staged(model: ir.Model) -> Iterator[bytes | str]:
    """A private copy of the model for an engine to load: its bytes or, if it is large, a path.

    Engines map a data file, which keeps the weights out of memory until each is needed. They would
    see later changes to the user's own file.
    """
    serialization = Serialization(Skeleton.of(model))
    fits = serialization.size <= MAX_MESSAGE_BYTES
    with ExitStack() as cleanup:
        source: bytes | str = ""
        # Windows cannot delete a file that an engine has mapped.
        if not fits or (serialization.size >= LEAST_MAPPED_BYTES and os.name == "posix"):
            try:
                folder = tempfile.TemporaryDirectory(
                    "", "tensorwright-", ignore_cleanup_errors=True
                )
                source = _stage(serialization, Path(cleanup.enter_context(folder)))
            except OSError as error:
                if not fits:
                    raise ModelError(f"A model over 2 GB needs room in TMPDIR: {error}") from error
        yield source or b"".join(serialization.chunks())


def _stage(serialization: Serialization, folder: Path) -> str:
    with (folder / "weights").open("wb") as data:
        message = serialization.write_apart(data, "weights", _LEAST_STAGED_BYTES)
    (folder / "model.onnx").write_bytes(message)
    return str(folder / "model.onnx")


def _inline_prefix(name: str, tensor: ir.TensorProtocol) -> bytes:
    start = stub(name, tensor).SerializeToString() + header(TENSOR_RAW_DATA, tensor.nbytes)
    return header(GRAPH_INITIALIZER, len(start) + tensor.nbytes) + start


def _reference(name: str, tensor: ir.TensorProtocol, location: str, offset: int) -> bytes:
    """The graph's field for a weight that lies in a data file."""
    reference = stub(name, tensor)
    reference.data_location = onnx.TensorProto.EXTERNAL
    for key, value in {"location": location, "offset": offset, "length": tensor.nbytes}.items():
        reference.external_data.add(key=key, value=str(value))
    encoded: bytes = onnx.GraphProto(initializer=[reference]).SerializeToString()
    return encoded
