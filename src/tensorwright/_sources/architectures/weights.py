"""`Weights`: a place in a checkpoint, and the layers of `torch.nn` that are stored at one."""

from __future__ import annotations

from dataclasses import dataclass, replace

import onnx_ir as ir

import tensorwright as tw
from tensorwright._base.errors import ModelError
from tensorwright._graph import Output
from tensorwright._sources.architectures.layers import rms_normalized, width_of
from tensorwright._sources.checkpoint import Checkpoint
from tensorwright._sources.workbench import Workbench
from tensorwright.dtypes import Float32, Int64


@dataclass(frozen=True)
class Weights:
    """It is joined like a path: `weights / "encoder.layer" / 3 / "output.dense"`."""

    checkpoint: Checkpoint
    bench: Workbench
    path: str = ""

    def __truediv__(self, part: str | int) -> Weights:
        return replace(self, path=self._name(part))

    def __contains__(self, name: str) -> bool:
        return self._name(name) in self.checkpoint

    def tensor(self, name: str, *shape: int | None) -> Output[Float32]:
        """The weight of this name, which must have this shape. `None` stands for any size."""
        stored = self._stored(name, shape)
        return self.bench.weight(stored.name or "", stored)

    def embedding(self, ids: Output[Int64]) -> Output[Float32]:
        return tw.take(self.tensor("weight", None, None), ids, axis=0)

    def linear(
        self, x: Output[Float32], size: int | None = None, *, bias: bool | None = None
    ) -> Output[Float32]:
        """A dense layer with `size` results. By default it has a bias if one is stored."""
        y = x @ self.tensor("weight", size, width_of(x)).mT
        return y + self.tensor("bias", width_of(y)) if self._has_bias(bias) else y

    def linears(
        self, x: Output[Float32], count: int, *, bias: bool | None = None
    ) -> list[Output[Float32]]:
        """The results of `count` dense layers of one size, which are stored as one."""
        y = self.linear(x, bias=bias)
        size = width_of(y) // count
        return [y[..., at * size : (at + 1) * size] for at in range(count)]

    def layer_norm(
        self, x: Output[Float32], epsilon: float, *, bias: bool | None = None
    ) -> Output[Float32]:
        offset = self.tensor("bias", width_of(x)) if self._has_bias(bias) else None
        return tw.nn.layer_norm(x, self.tensor("weight", width_of(x)), offset, epsilon=epsilon)

    def rms_norm(self, x: Output[Float32], epsilon: float) -> Output[Float32]:
        return rms_normalized(x, epsilon) * self.tensor("weight", width_of(x))

    def _has_bias(self, stated: bool | None) -> bool:
        return "bias" in self if stated is None else stated

    def _name(self, part: str | int) -> str:
        return ".".join(filter(None, (self.path, str(part))))

    def _stored(self, name: str, shape: tuple[int | None, ...]) -> ir.TensorProtocol:
        stored = self.checkpoint.tensor(self._name(name))
        found = stored.shape.numpy()
        pairs = zip(found, shape, strict=False)
        if len(found) != len(shape) or any(size not in (actual, None) for actual, size in pairs):
            raise ModelError(
                f"Expected {stored.name!r} to have shape {list(shape)}, but it has {list(found)}."
            )
        return stored
