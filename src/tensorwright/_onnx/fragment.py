"""An older name of `Skeleton`."""

from tensorwright._onnx.skeleton import Skeleton

Fragment = Skeleton
