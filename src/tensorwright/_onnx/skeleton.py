"""`Skeleton`: a model as a message without its weights."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

import onnx
import onnx_ir as ir

from tensorwright._base.errors import ModelError, root_cause
from tensorwright._onnx.protos import from_proto, to_proto
from tensorwright._onnx.raw_data import LARGE_BYTES


@dataclass(frozen=True, eq=False)
class Skeleton:
    """A model as a message, with its main graph's large initializers held beside it by name."""

    proto: onnx.ModelProto
    """Shared, so never changed."""
    weights: Mapping[str, ir.TensorProtocol] = field(default_factory=dict)
    origins: Mapping[str, str] = field(default_factory=dict)
    """The user's source line for each traced node. Errors quote it, and files never hold it."""
    is_loaded: bool = False
    """Whether another program wrote it, so that its nodes mean only what ONNX says."""
    at_opset: dict[int, onnx.ModelProto] = field(default_factory=dict)
    """A cache of `proto` converted to other opsets."""
    hoisted: dict[bytes, ir.TensorProtocol] = field(default_factory=dict)
    """A cache of the large tensors that the exporter found inside `proto`, by their hash."""

    @classmethod
    def of(cls, model: ir.Model) -> Skeleton:
        """Take a model apart, or raise `ModelError`."""
        weights = {
            name: tensor
            for name, value in model.graph.initializers.items()
            if (tensor := value.const_value) is not None
            and tensor.dtype != ir.DataType.STRING
            and tensor.nbytes >= LARGE_BYTES
        }
        try:
            return cls(to_proto(model, without=weights), weights)
        except Exception as error:  # onnx-ir wraps whatever a tensor or protobuf raised.
            raise ModelError(f"The model cannot be serialised: {root_cause(error)}") from error

    def copied_proto(self) -> onnx.ModelProto:
        """A message that may be changed."""
        proto = onnx.ModelProto()
        proto.CopyFrom(self.proto)
        return proto

    def with_weights_as_inputs(self) -> onnx.ModelProto:
        """A message that may be changed, and that ONNX's own tools take without the weights."""
        proto = self.copied_proto()
        declared = {value.name for value in proto.graph.input}
        proto.graph.input.extend(
            onnx.helper.make_tensor_value_info(name, tensor.dtype, tensor.shape.numpy())
            for name, tensor in self.weights.items()
            if name not in declared
        )
        return proto

    def to_ir(self) -> ir.Model:
        """The whole model, sharing the weights."""
        proto = self.copied_proto()
        proto.graph.initializer.extend(stub(*weight) for weight in self.weights.items())
        model = from_proto(proto)
        for name, tensor in self.weights.items():
            model.graph.initializers[name].const_value = tensor
        return model


def stub(name: str, tensor: ir.TensorProtocol) -> onnx.TensorProto:
    """A weight's message, without its data."""
    return onnx.TensorProto(name=name, data_type=int(tensor.dtype), dims=tensor.shape.numpy())
