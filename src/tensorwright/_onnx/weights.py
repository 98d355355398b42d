"""Weights as views of a model's bytes, or read on demand from its external data files."""

import os
import sys
from collections.abc import Callable, Iterator, MutableMapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from tensorwright._base.errors import ModelError
from tensorwright._base.mapping import LEAST_MAPPED_BYTES, mapped, release

Fetch: TypeAlias = Callable[[str], object]
"""Brings the data file at a location, relative to the model, onto this machine."""


def from_buffer(
    buffer: bytes | memoryview, dtype: ir.DataType, dims: Sequence[int], name: str | None = None
) -> ir.TensorProtocol:
    """A tensor over bytes in ONNX's raw layout, without a copy."""
    if dtype.bitwidth < 8:
        return ir.PackedTensor(np.frombuffer(buffer, np.uint8), dtype, shape=dims, name=name)
    return ir.Tensor(np.frombuffer(buffer, dtype.numpy()).reshape(dims), dtype, name=name)


def to_buffer(tensor: ir.TensorProtocol) -> bytes | memoryview:
    """The tensor's bytes in ONNX's raw layout, without a copy where they are held that way."""
    if isinstance(tensor, ir.Tensor) and tensor.dtype.bitwidth >= 8 and sys.byteorder == "little":
        return np.ascontiguousarray(tensor.numpy()).reshape(-1).view(np.uint8).data
    return tensor.tobytes()


class _DataFile:
    """A mapped data file. Replacing or deleting it is harmless, and rewriting it is noticed."""

    def __init__(self, path: Path) -> None:
        self._path = path.resolve()
        with path.open("rb") as file:
            self._first, self._content = os.fstat(file.fileno()), mapped(file, may_change=True)
        self.size = len(self._content)

    def _was_rewritten(self) -> bool:
        try:
            now, first = self._path.stat(), self._first
        except OSError:
            return False
        has_changed = (now.st_size, now.st_mtime_ns) != (first.st_size, first.st_mtime_ns)
        return has_changed and os.path.samestat(now, first)

    def read(self, offset: int, size: int) -> bytes:
        if self._was_rewritten():
            raise ModelError(f"{self._path} changed after its model was loaded. Load it again.")
        part = self._content[offset : offset + size]
        copy = bytes(part)
        release(part)
        return copy


class ExternalData:
    """The data files of the model at `model_path`, which is `None` for a model in memory."""

    def __init__(self, model_path: Path | None, fetch: Fetch | None) -> None:
        self._model_path, self._fetch = model_path, fetch
        self._files: dict[str, _DataFile] = {}

    def attach(self, model: ir.Model) -> None:
        """Check every reference to external data, and replace it with a lazily read tensor."""
        _replace_external(model, self.lazy)

    def lazy(self, tensor: ir.ExternalTensor) -> ir.TensorProtocol:
        """Check one reference, and give a tensor that reads it on demand."""
        location = os.fspath(tensor.location)
        if location not in self._files:
            self._files[location] = _DataFile(self._locate(location))
        file, offset, size = self._files[location], tensor.offset or 0, tensor.nbytes
        if offset < 0 or offset + size > file.size or tensor.length not in (None, 0, size):
            raise ModelError(
                f"Its data file {location!r} has {file.size} bytes, but {tensor.name!r} needs "
                f"{size} from byte {offset}. The file is truncated or belongs to another model."
            )
        dtype, shape = tensor.dtype, tensor.shape
        return ir.LazyTensor(
            lambda: from_buffer(file.read(offset, size), dtype, shape.numpy()),
            dtype,
            shape,
            name=tensor.name,
        )

    def _locate(self, location: str) -> Path:
        if self._model_path is None:
            raise ModelError(
                f"It keeps its weights in {location!r}. Load it by path, so that file can be found."
            )
        if self._fetch and not _leaves_folder(location):
            self._fetch(location)
        folder = self._model_path.parent
        path = folder / location
        allowed = _data_folders(self._model_path)
        if _leaves_folder(location) or not any(map(path.resolve().is_relative_to, allowed)):
            raise ModelError(f"Its data file {location!r} is outside the model's folder.")
        if not path.is_file():
            raise ModelError(f"Its data file {location!r} is missing; put it in {folder}.")
        return path


def _replace_external(
    model: ir.Model, replace: Callable[[ir.ExternalTensor], ir.TensorProtocol]
) -> None:
    def visit(tensor: ir.TensorProtocol) -> ir.TensorProtocol:
        return replace(tensor) if isinstance(tensor, ir.ExternalTensor) else tensor

    def visit_attributes(attributes: MutableMapping[str, ir.Attr]) -> None:
        for name, attribute in list(attributes.items()):
            if isinstance(attribute.value, ir.ExternalTensor):
                attributes[name] = ir.AttrTensor(name, visit(attribute.value))
            elif attribute.type == ir.AttributeType.TENSORS and attribute.value:
                attributes[name] = ir.AttrTensors(name, list(map(visit, attribute.value)))

    for function in model.functions.values():
        visit_attributes(function.attributes)
    bodies = [model.graph, *(function.graph for function in model.functions.values())]
    for graph in (graph for body in bodies for graph in (body, *body.subgraphs())):
        for value in graph.initializers.values():
            if value.const_value is not None:
                value.const_value = visit(value.const_value)
        for node in graph:
            visit_attributes(node.attributes)


def _data_folders(model_path: Path) -> list[Path]:
    """Where a data file that is beside the model may really be, once links are followed."""
    folder = model_path.parent.resolve()
    allowed = [folder, model_path.resolve().parent]
    # In the Hugging Face cache, REPOSITORY/snapshots holds only links. Each leads to the
    # repository's own blobs, or on to a store that all repositories share.
    for repository in (p.parent for p in folder.parents if p.name == "snapshots"):
        shared = repository.parent / "blobs"
        if (shared / ".huggingface-shared-blobs").is_file():
            allowed += [repository / "blobs", shared]
    return allowed


def _leaves_folder(location: str) -> bool:
    path = Path(os.path.normpath(location))
    return bool(path.anchor) or ".." in path.parts


class WidenedTensor(ir.LazyTensor):
    """Mapped floats of another width, as float32. They are converted each time they are read."""

    def __init__(self, stored: NDArray[Any], name: str) -> None:
        whole, shape = partial(_widened, stored), ir.Shape(stored.shape)
        super().__init__(whole, ir.DataType.FLOAT, shape, cache=False, name=name)
        self.stored = stored


def _widened(stored: NDArray[Any]) -> ir.Tensor[Any]:
    wide, start = np.empty(stored.size, np.float32), 0
    for piece in _pieces(stored):
        wide[start : start + piece.size] = piece
        start += piece.size
    return ir.Tensor(wide.reshape(stored.shape))


def _pieces(array: NDArray[Any]) -> Iterator[NDArray[Any]]:
    """The elements in order. A mapped piece leaves memory when the next is asked for."""
    flat, step = array.reshape(-1), LEAST_MAPPED_BYTES // array.itemsize
    for start in range(0, flat.size, step):
        yield (piece := flat[start : start + step])
        release(piece)


def stream(tensor: ir.TensorProtocol) -> Iterator[bytes | memoryview]:
    """The tensor's raw bytes in pieces. A mapped piece leaves memory when the next is asked for."""
    if isinstance(tensor, WidenedTensor):
        return (piece.astype("<f4").view(np.uint8).data for piece in _pieces(tensor.stored))
    return (piece.data for piece in _pieces(np.frombuffer(to_buffer(tensor), np.uint8)))
