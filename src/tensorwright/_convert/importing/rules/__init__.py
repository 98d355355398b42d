"""ONNX's operators as short functions of the library's own ops, one file a family.

    @rule("Softsign")
    def softsign(node: Node, x: Value) -> Value:
        return x / (1 + abs(x))

A rule means what the specification says, corners included, or raises `Unsupported`.
"""

from tensorwright._convert.importing.rules import (
    activations,
    attention,
    control,
    elementwise,
    indexing,
    microsoft,
    movement,
    normalization,
    products,
    qlinear,
    quantization,
    recurrent,
    reductions,
    resizing,
    windows,
)

__all__ = [
    "activations",
    "attention",
    "control",
    "elementwise",
    "indexing",
    "microsoft",
    "movement",
    "normalization",
    "products",
    "qlinear",
    "quantization",
    "recurrent",
    "reductions",
    "resizing",
    "windows",
]
