"""The weights in a `model.safetensors` file.

The safetensors package would copy each into memory, where the compiler then holds a second, packed
copy. These are views of the mapped file instead.
"""

import math
import posixpath

import ml_dtypes
import numpy as np

from tensorwright._base.errors import ModelError
from tensorwright._ops.manipulation import matrix_transpose
from tensorwright._ops.nn import layer_norm
from tensorwright._sources.assembly.workbench import Value, Workbench
from tensorwright._sources.repository import Repository, Settings, parse_json

FILE = "model.safetensors"
_TYPES = {"F32": "<f4", "F16": "<f2", "BF16": ml_dtypes.bfloat16}
_OLD_NAMES = {"LayerNorm.weight": "LayerNorm.gamma", "LayerNorm.bias": "LayerNorm.beta"}


class Checkpoint:
    """Hands the weights of one of a repository's folders to a workbench, as float32."""

    def __init__(self, repository: Repository, bench: Workbench, folder: str = "") -> None:
        self._bench, self._folder, self._file = bench, folder, posixpath.join(folder, FILE)
        data = memoryview(repository.read(self._file))
        end = 8 + int.from_bytes(data[:8], "little")
        if end > len(data):
            raise ModelError(f"{self._file} is cut short, or is only a Git LFS pointer.")
        self._header = Settings(self._file, parse_json(data[8:end], f"The header of {self._file}"))
        self._data = data[end:]

    def __contains__(self, name: str) -> bool:
        return name in self._header

    def weight(self, name: str, *shape: int | None) -> Value:
        """The weight of this name, which must have this shape."""
        stored = name
        for new, old in _OLD_NAMES.items():
            stored = stored if stored in self else stored.replace(new, old)
        if stored not in self:
            raise ModelError(f"{self._file} has no weight {name!r}.")
        entry = Settings(f"{self._file}, for {name!r},", self._header[stored])
        dtype, found = np.dtype(_TYPES[entry.one_of("dtype", *_TYPES)]), entry["shape"]
        if len(found) != len(shape) or any(
            b not in (a, None) for a, b in zip(found, shape, strict=True)
        ):
            raise ModelError(f"Expected {name!r} to have shape {list(shape)}, but it has {found}.")
        data = self._data[slice(*entry["data_offsets"])]
        if len(data) != math.prod(found) * dtype.itemsize:
            raise ModelError(f"{self._file} is cut short, at {name!r}.")
        array = np.frombuffer(data, dtype).reshape(found).astype(np.float32, copy=False)
        return self._bench.weight(posixpath.join(self._folder, name), array)

    def dense(self, name: str, x: Value, size: int | None = None, *, bias: bool = True) -> Value:
        """Apply the `torch.nn.Linear` of this name, whose result has `size` features."""
        matrix = self.weight(f"{name}.weight", size, x.shape[-1])
        product = x @ matrix_transpose(matrix)
        return product + self.weight(f"{name}.bias", matrix.shape[0]) if bias else product

    def normalized(self, name: str, x: Value, epsilon: float) -> Value:
        """Apply the `torch.nn.LayerNorm` of this name."""
        scale, bias = (self.weight(f"{name}.{part}", x.shape[-1]) for part in ("weight", "bias"))
        return layer_norm(x, scale, bias, epsilon=epsilon)
