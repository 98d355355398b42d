"""From a model to bytes and files, streaming the weights."""

import hashlib
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import onnx
import onnx_ir as ir

from tensorwright._base.errors import ModelError
from tensorwright._base.files import atomic_write
from tensorwright._onnx.raw_data import GRAPH_INITIALIZER, MODEL_GRAPH, TENSOR_RAW_DATA, header
from tensorwright._onnx.skeleton import Skeleton, stub
from tensorwright._onnx.weights import to_buffer
from tensorwright._wire.framing import MAX_MESSAGE_BYTES

# Engines can map a weight straight from the file only if it starts on a page.
_ALIGNMENT = 4096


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
            yield to_buffer(tensor)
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
        graph = self._graph + _write_data(self._weights, data_path)
        with atomic_write(path) as file:
            file.writelines([self._head, header(MODEL_GRAPH, len(graph)), graph, self._tail])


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
    """A private copy of the model for an engine to load: its bytes or, if too large, a path.

    Engines map external data into memory, and would see later changes to the user's own file.
    """
    serialization = Serialization(Skeleton.of(model))
    if serialization.size <= MAX_MESSAGE_BYTES:
        yield b"".join(serialization.chunks())
        return
    with tempfile.TemporaryDirectory(prefix="tensorwright-", ignore_cleanup_errors=True) as folder:
        serialization.write(Path(folder, "model.onnx"))
        yield str(Path(folder, "model.onnx"))


def _inline_prefix(name: str, tensor: ir.TensorProtocol) -> bytes:
    start = stub(name, tensor).SerializeToString() + header(TENSOR_RAW_DATA, tensor.nbytes)
    return header(GRAPH_INITIALIZER, len(start) + tensor.nbytes) + start


def _write_data(weights: Mapping[str, ir.TensorProtocol], path: Path) -> bytes:
    """Write the weights to a data file, and return the graph fields that refer to them."""
    references = onnx.GraphProto()
    with atomic_write(path) as file:
        for name, tensor in weights.items():
            file.write(bytes(-file.tell() % _ALIGNMENT))
            reference = stub(name, tensor)
            reference.data_location = onnx.TensorProto.EXTERNAL
            place = {"location": path.name, "offset": file.tell(), "length": tensor.nbytes}
            for key, value in place.items():
                reference.external_data.add(key=key, value=str(value))
            references.initializer.append(reference)
            file.write(to_buffer(tensor))
    encoded: bytes = references.SerializeToString()
    return encoded
