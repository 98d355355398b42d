"""The element-wise functions that are compiled, and the instructions for each."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tensorwright._compiler.graph.building import unbroadcast
from tensorwright._compiler.graph.nodes import Node, Number, Unsupported
from tensorwright._compiler.llvm import activations
from tensorwright._compiler.llvm.arithmetic import compute
from tensorwright._compiler.llvm.assembly import Register, select
from tensorwright._compiler.llvm.types import BOOL, FLOAT32, DType

_OPERATIONS = {
    "Add": "add",
    "Subtract": "sub",
    "Multiply": "mul",
    "Divide": "div",
    "Negative": "neg",
    "Abs": "abs",
    "Minimum": "min",
    "Maximum": "max",
    "Cast": "cast",
    "Where": "select",
    "Equal": "eq",
    "Less": "lt",
    "LessEqual": "le",
    "TruncateDivide": "div",
    "Fmod": "rem",
    "And": "and",
    "Or": "or",
    "Xor": "xor",
    "Invert": "not",
    "LogicalAnd": "and",
    "LogicalOr": "or",
    "LogicalXor": "xor",
    "LogicalNot": "not",
    **{name: name.lower() for name in ("Sqrt", "Floor", "Ceil", "Round", "Exp", "Log", "Tanh")},
    "Sigmoid": "sigmoid",
    "Erf": "erf",
}


def _floor_divide(x: Register, y: Register) -> Register:
    return x / y - select(x % y < 0, x.like(1), 0)


def _extreme(op: str, x: Register, y: Register) -> Register:
    return compute(op, x.dtype, [x, y])


_FORMULAS: dict[str, Callable[..., Register]] = {
    "Positive": lambda x: x,
    "StopGradient": lambda x: x,
    "NotEqual": lambda x, y: ~x.equals(y),
    "Greater": lambda x, y: x > y,
    "GreaterEqual": lambda x, y: x >= y,
    "IsNan": Register.is_nan,
    "Relu": lambda x: x.at_least(0),
    "Clip": lambda x, low, high: _extreme("min", _extreme("max", x, low), high),
    "FloorDivide": _floor_divide,
    "Remainder": lambda x, y: x - _floor_divide(x, y) * y,
    "Pow": lambda x, y: x.intrinsic("pow", y),
    "Sin": lambda x: x.intrinsic("sin"),
    "Cos": lambda x: x.intrinsic("cos"),
    "Gelu": activations.gelu,
    "GeluTanh": activations.gelu_tanh,
    "Silu": activations.silu,
}
_DIVISIONS = ("FloorDivide", "Remainder", "TruncateDivide", "Fmod")
_ONLY_FLOATS = ("Pow", "IsNan", "Floor", "Ceil", "Round")


def check_function(name: str, operands: Sequence[Node]) -> None:
    """Raise `Unsupported` unless the function is compiled for these operands."""
    dtype, last = operands[0].dtype, unbroadcast(operands[-1])
    if name not in _OPERATIONS and name not in _FORMULAS:
        raise Unsupported(f"{name} is not compiled")
    if name in _DIVISIONS and not (
        dtype.kind != "f" and isinstance(last, Number) and last.value > 0
    ):
        raise Unsupported(f"{name} is compiled only for integers, by a positive constant")
    if (name in _ONLY_FLOATS and dtype.kind != "f") or ("Gelu" in name and dtype != FLOAT32):
        raise Unsupported(f"{name} is not compiled for {dtype}")
    if name.startswith("Logical") and dtype != BOOL:
        raise Unsupported(f"{name} is not compiled for {dtype}")


def emit(name: str, dtype: DType, operands: Sequence[Register]) -> Register:
    """Emit a function whose result has type `dtype`, on operands of equal width."""
    if name in _FORMULAS:
        return _FORMULAS[name](*operands)
    return compute(_OPERATIONS[name], dtype, operands)
