"""`Fragment`: ONNX that an export copies in."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True, eq=False)
class Fragment:
    """Ready-made ONNX: a whole model, or one operator."""

    proto: Any
    """A `ModelProto` without its large initializers."""
    weights: Mapping[str, Any] = field(default_factory=dict)
    origins: Mapping[str, str] = field(default_factory=dict)
    is_loaded: bool = False
    """Whether someone else wrote it, so that its nodes mean only what ONNX says."""
    at_opset: dict[int, Any] = field(default_factory=dict)
    """The exporter's conversions of `proto`."""
    hoisted: dict[bytes, Any] = field(default_factory=dict)
    """The large tensors that the exporter found inside `proto`, by a digest of their content."""
