"""What an export writes on a model and its nodes for our own runtime. Files keep these for good."""

from typing import Literal, TypeAlias

OPSET = 21
"""The opset that an export is written in, unless it needs a later one."""

PRODUCER = "tensorwright"
"""The model's `producer_name`. In such a model, a node without `LOADED` has NumPy's meaning."""

HOST_DOMAIN = "tensorwright"
"""The domain of the operators that only our `host` engine runs."""
HOST_VERSION = 2
"""The version of that domain that is written. Each version only adds to the one before."""
LongText: TypeAlias = Literal["cut", "refuse", "windows"]
"""What a tokenizer does with a text that has more tokens than its model reads."""
SPAN_COLUMNS = 5
"""The numbers that give a token's place in its text."""

DEVICE = "tensorwright.device"
"""The node's device scope, such as `/device:GPU:0`."""

EXACT = "tensorwright.exact"
"""The nodes around this one allow for ONNX Runtime's fault in it, so it needs no repair."""

LOADED = "tensorwright.loaded"
"""The node came from someone else's model, and means only what ONNX says."""

PRIMITIVE = "tensorwright.primitive"
"""This node and some before it are one primitive. The value says which, and is only a hint."""

EXTREME = "tensorwright.extreme"
"""Set while planning, and never saved: why native kernels go wrong at this node's sizes."""

LONG_SUM = "its float32 sum drifts over so many terms"
"""The reason under `EXTREME` that float64 mends."""
