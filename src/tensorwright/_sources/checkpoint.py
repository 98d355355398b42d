"""The weights in `model.safetensors`, or in the shards that its index lists.

The safetensors package would copy each into memory, where the compiler then holds a second, packed
copy. These are views of the mapped file instead, and 16-bit floats are widened as they are read.
"""

import math
import posixpath

import ml_dtypes
import numpy as np
import onnx_ir as ir

from tensorwright._base.errors import ModelError
from tensorwright._base.forks import cached_property
from tensorwright._onnx.weights import WidenedTensor
from tensorwright._sources.repository import Repository, Settings, json_of_file
from tensorwright._tensor.incoming import Array

FILE = "model.safetensors"
_INDEX = f"{FILE}.index.json"
_TYPES = {"F32": "<f4", "F16": "<f2", "BF16": ml_dtypes.bfloat16, "F64": "<f8"}
_OLD_NAMES = {"LayerNorm.weight": "LayerNorm.gamma", "LayerNorm.bias": "LayerNorm.beta"}


def has_checkpoint(repository: Repository) -> bool:
    return not repository.names.isdisjoint((FILE, _INDEX))


class Checkpoint:
    """The weights in one of a repository's folders. No file is read until one is asked for."""

    def __init__(self, repository: Repository, folder: str = "") -> None:
        self._repository, self.folder = repository, folder
        self._shards: dict[str, _Shard] = {}

    @cached_property
    def _files(self) -> dict[str, str]:
        """The file that holds each weight. As in transformers, one whole file comes first."""
        whole, index = (posixpath.join(self.folder, name) for name in (FILE, _INDEX))
        if whole in self._repository.names or index not in self._repository.names:
            return dict.fromkeys(self._shard(whole).names, whole)
        listed = self._repository.settings(index)["weight_map"]
        return {name: posixpath.join(self.folder, file) for name, file in listed.items()}

    @property
    def names(self) -> list[str]:
        return list(self._files)

    def __contains__(self, name: str) -> bool:
        return self._stored_name(name) in self._files

    def tensor(self, name: str) -> ir.TensorProtocol:
        """The weight of this name, as float32."""
        if name not in self:
            raise ModelError(f"{posixpath.join(self.folder, FILE)} has no weight {name!r}.")
        stored, full_name = self._stored_name(name), posixpath.join(self.folder, name)
        array = self._shard(self._files[stored]).array(stored)
        if array.dtype == np.float32:
            return ir.Tensor(array, name=full_name)
        return WidenedTensor(array, full_name)

    def _stored_name(self, name: str) -> str:
        for new, old in _OLD_NAMES.items():
            name = name if name in self._files else name.replace(new, old)
        return name

    def _shard(self, file: str) -> "_Shard":
        if file not in self._shards:
            self._shards[file] = _Shard(file, memoryview(self._repository.read(file)))
        return self._shards[file]


class _Shard:
    """One safetensors file: the length of its header, the header as JSON, and the data."""

    def __init__(self, file: str, data: memoryview) -> None:
        end = 8 + int.from_bytes(data[:8], "little")
        if end > len(data):
            raise ModelError(f"{file} is cut short, or is only a Git LFS pointer.")
        header = json_of_file(data[8:end], f"The header of {file}")
        self._header, self._data = Settings(file, header), data[end:]
        self.names = [name for name in header if name != "__metadata__"]

    def array(self, name: str) -> Array:
        entry = Settings(f"{self._header.file}, for {name!r},", self._header[name])
        dtype, shape = np.dtype(_TYPES[entry.one_of("dtype", *_TYPES)]), entry["shape"]
        data = self._data[slice(*entry["data_offsets"])]
        if len(data) != math.prod(shape) * dtype.itemsize:
            raise ModelError(f"{self._header.file} is cut short, at {name!r}.")
        return np.frombuffer(data, dtype).reshape(shape)
