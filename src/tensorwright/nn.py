"""The layers of neural networks, on outputs."""

from tensorwright._ops.nn import (
    average_pool,
    conv,
    cross_entropy,
    gelu,
    layer_norm,
    log_softmax,
    max_pool,
    relu,
    sigmoid,
    softmax,
)

__all__ = [
    "average_pool",
    "conv",
    "cross_entropy",
    "gelu",
    "layer_norm",
    "log_softmax",
    "max_pool",
    "relu",
    "sigmoid",
    "softmax",
]
