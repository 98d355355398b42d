"""The constants of the model that is being written."""

import hashlib
from dataclasses import dataclass
from typing import Any

import onnx
import onnx_ir as ir

from tensorwright._base.forks import cached_property
from tensorwright._graph.graph import NamePool
from tensorwright._onnx.raw_data import LARGE_BYTES
from tensorwright._onnx.weights import stream
from tensorwright._tensor.incoming import Array


@dataclass(eq=False)
class _Weight:
    tensor: ir.TensorProtocol
    owner: object

    @cached_property
    def digest(self) -> bytes:
        hashed = hashlib.sha256()
        for piece in stream(self.tensor):
            hashed.update(piece)
        return hashed.digest()


class Initializers:
    """The model's constants, each stored once: small ones by content, large ones by identity.

    Large weights of different called models are compared by content too, since two files of one
    family often hold the same embeddings.
    """

    def __init__(self, names: NamePool) -> None:
        self._names = names
        self._found: dict[object, str] = {}
        self._by_shape: dict[object, list[_Weight]] = {}
        self._kept_alive: list[object] = []
        self.small: dict[str, onnx.TensorProto] = {}
        self.large: dict[str, ir.TensorProtocol] = {}

    def of_array(self, array: Array) -> str:
        """The name of a constant with this content."""
        if array.dtype.hasobject:
            return self.of_proto(onnx.numpy_helper.from_array(array), "constant", {})
        if array.nbytes >= LARGE_BYTES:
            self._kept_alive.append(array)
            place = array.ctypes.data, array.dtype, array.shape, array.strides
            return self._add(place, "constant", self.large, ir.Tensor(array))
        content = array.dtype, array.shape, array.tobytes()
        return self._found.get(content) or self._add(
            content, "constant", self.small, onnx.numpy_helper.from_array(array)
        )

    def of_proto(self, tensor: onnx.TensorProto, name: str, hoisted: dict[bytes, Any]) -> str:
        """The name of a constant with this content. A large one becomes a weight in `hoisted`."""
        nameless = onnx.TensorProto()
        nameless.CopyFrom(tensor)
        nameless.ClearField("name")
        content = nameless.SerializeToString()
        if len(content) < LARGE_BYTES or tensor.data_type == onnx.TensorProto.STRING:
            return self._add(content, name, self.small, nameless)
        digest = hashlib.sha256(content).digest()
        weight = hoisted.setdefault(digest, ir.serde.deserialize_tensor(nameless))
        return self.of_weight(weight, name, hoisted)

    def of_weight(self, tensor: ir.TensorProtocol, name: str, owner: object) -> str:
        """The name of a weight of `owner`. It is read only if another owner has one like it."""
        if id(tensor) not in self._found:
            weight = _Weight(tensor, owner)
            alike = self._by_shape.setdefault((tensor.dtype, tensor.shape.numpy()), [])
            for other in alike:
                if other.owner is not owner and other.digest == weight.digest:
                    self._kept_alive.append(tensor)
                    return self._found.setdefault(id(tensor), self._found[id(other.tensor)])
            alike.append(weight)
        return self._add(id(tensor), name, self.large, tensor)

    def _add(self, key: object, name: str, store: dict[str, Any], tensor: object) -> str:
        if key not in self._found:
            # Only the results of nodes have a colon, so these can never take one's name.
            self._found[key] = self._names.claim(name.replace(":", "_"))
            store[self._found[key]] = tensor
        return self._found[key]
