"""Any ONNX operator, on outputs."""

from tensorwright._ops.raw import op

__all__ = ["op"]
