"""ONNX operators beside their meaning in NumPy, and the values that engines get wrong."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import ml_dtypes
import numpy as np
import onnx
from onnx import helper

BOOL = [np.dtype(bool)]
SIGNED = [np.dtype(f"int{bits}") for bits in (8, 16, 32, 64)]
INTEGERS = SIGNED + [np.dtype(f"uint{bits}") for bits in (8, 16, 32, 64)]
HALVES = [np.dtype(np.float16), np.dtype(ml_dtypes.bfloat16)]
FLOATS = [*HALVES, np.dtype(np.float32), np.dtype(np.float64)]
NUMBERS = INTEGERS + FLOATS
OPSET = 28


@dataclass(frozen=True)
class Op:
    """`meaning` takes arrays of one shape [rows, columns], or of shapes that broadcast to it."""

    op_type: str
    arity: int
    meaning: Callable
    attributes: dict = field(default_factory=dict)
    constants: tuple = ()
    """Further inputs."""
    exact: bool = True
    defined: Callable = lambda *operands: True
    """Where the standard, or NumPy, defines the result."""

    def __str__(self):
        return "-".join(
            [self.op_type, *(f"{key}={value}" for key, value in self.attributes.items())]
        )

    def takes(self, dtype, opset=OPSET):
        """Whether the standard allows operands of this type."""
        schema = onnx.defs.get_schema(self.op_type, opset)
        variable = schema.inputs[self.arity == 3].type_str
        allowed = {c.type_param_str: c.allowed_type_strs for c in schema.type_constraints}
        return f"tensor({onnx.TensorProto.DataType.Name(code(dtype)).lower()})" in allowed[variable]

    def __call__(self, *operands):
        with np.errstate(all="ignore"):
            return np.asarray(self.meaning(*operands))


def code(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def edge_values(dtype):
    """Values at and around every limit that the type, or an engine's stand-in for it, has."""
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        sizes = [0, 1, 2, 3, 7, 41, 100, 200, 46341, *(2**bits + 1 for bits in (24, 29, 31, 53))]
        values = {limits.min, limits.max, *sizes, *(-size for size in sizes)}
        return np.array(sorted(v for v in values if limits.min <= v <= limits.max), dtype)
    limits = ml_dtypes.finfo(dtype)
    sizes = [0.0, 1e-3, 0.1, 0.5, 1, 1.5, 2.5, 3, 41, 88.4, 300.7, 60000, float(limits.max), np.inf]
    sizes += [float(limits.tiny)] + [2.0**24 + 1, 3e9] * (dtype.itemsize > 2)
    return np.array([np.nan, *sizes, *(-size for size in sizes)]).astype(dtype)


def _truncating_divide(a, b):
    if a.dtype not in INTEGERS:
        return a / b
    return a // b + ((a % b != 0) & ((a < 0) != (b < 0))).astype(a.dtype)


def _nonzero_divisor(a, b):
    return a.dtype not in INTEGERS or b != 0


def _wide(function):
    return lambda *xs: function(*(x.astype(np.float64) for x in xs)).astype(xs[0].dtype)


def _power(a, b):
    return np.power(a, b) if a.dtype in INTEGERS else _wide(np.power)(a, b)


def _in_range(target):
    def defined(x):
        if x.dtype not in FLOATS or target not in INTEGERS:
            return True
        limits, wide = np.iinfo(target), x.astype(np.float64)
        return (wide > (limits.min or -1)) & (wide < limits.max)

    return defined


def _cast(target):
    exact = target != HALVES[1]  # Through float32, a wider value is rounded twice.
    to = {"to": code(target)}
    return Op("Cast", 1, lambda x: x.astype(target), to, exact=exact, defined=_in_range(target))


def _along_rows(op_type, function, **options):
    return Op(op_type, 1, lambda x: function(x, 1, keepdims=True), constants=([1],), **options)


def _typed(reduce):
    return lambda x, axis, keepdims: reduce(x, axis, x.dtype, keepdims=keepdims)


def _softmax(x):
    powers = np.exp(x - x.max(1, keepdims=True))
    return powers / powers.sum(1, keepdims=True)


def _smooth(op_type, function, **options):
    return Op(op_type, 1, _wide(function), exact=False, **options)


ELEMENTWISE = [
    Op("Identity", 1, np.copy),
    Op("Add", 2, np.add),
    Op("Sub", 2, np.subtract),
    Op("Mul", 2, np.multiply),
    Op("Div", 2, _truncating_divide, defined=_nonzero_divisor),
    Op("Mod", 2, np.mod, defined=_nonzero_divisor),
    Op("Mod", 2, np.fmod, {"fmod": 1}, defined=_nonzero_divisor),
    Op("Pow", 2, _power, exact=False, defined=lambda a, b: a.dtype not in INTEGERS or b >= 0),
    Op("Neg", 1, np.negative),
    Op("Abs", 1, np.abs),
    Op("Sign", 1, np.sign),
    Op("Sqrt", 1, np.sqrt),
    Op("Reciprocal", 1, np.reciprocal),
    Op("Floor", 1, np.floor),
    Op("Ceil", 1, np.ceil),
    Op("Round", 1, np.rint),
    Op("Relu", 1, lambda x: np.maximum(x, np.zeros_like(x))),
    Op("Less", 2, np.less),
    Op("GreaterOrEqual", 2, np.greater_equal),
    Op("Equal", 2, np.equal),
    Op("IsNaN", 1, np.isnan),
    Op("IsInf", 1, np.isinf),
    Op("Min", 2, np.minimum),
    Op("Max", 2, np.maximum),
    Op("BitShift", 2, np.left_shift, {"direction": "LEFT"}, defined=lambda a, b: b >= 0),
    Op("BitShift", 2, np.right_shift, {"direction": "RIGHT"}, defined=lambda a, b: b >= 0),
    Op("BitwiseAnd", 2, np.bitwise_and),
    Op("BitwiseXor", 2, np.bitwise_xor),
    Op("BitwiseNot", 1, np.invert),
    Op("And", 2, np.logical_and),
    Op("Xor", 2, np.logical_xor),
    Op("Not", 1, np.logical_not),
    Op("Where", 3, np.where),
    *map(_cast, BOOL + NUMBERS),
]
SMOOTH = [
    *(_smooth(name, getattr(np, name.lower())) for name in "Exp Log Sin Cos Tan".split()),  # noqa: SIM905
    *(_smooth(name, getattr(np, name.lower())) for name in ("Sinh", "Cosh", "Tanh")),
    *(
        _smooth(name, getattr(np, f"arc{name[1:]}"))
        for name in ("Asin", "Acos", "Atan", "Asinh", "Acosh", "Atanh")
    ),
    _smooth("Erf", np.vectorize(math.erf)),
    _smooth("Sigmoid", lambda x: 1 / (1 + np.exp(-x))),
    _smooth("Softplus", lambda x: np.logaddexp(x, 0)),
    _smooth("Softsign", lambda x: x / (1 + np.abs(x))),
    _smooth("Elu", lambda x: np.where(x < 0, np.expm1(x), x)),
    _smooth("LeakyRelu", lambda x: np.where(x < 0, np.float32(0.01) * x, x)),
    _smooth("HardSigmoid", lambda x: np.clip(np.float32(0.2) * x + 0.5, 0, 1)),
    _smooth("Gelu", lambda x: x / 2 * (1 + np.vectorize(math.erf)(x / 2**0.5))),
]
ALONG_ROWS = [
    _along_rows("ReduceSum", _typed(np.sum)),
    _along_rows("ReduceProd", _typed(np.prod)),
    _along_rows("ReduceMax", np.max),
    _along_rows("ReduceMin", np.min),
    Op("ArgMax", 1, lambda x: np.argmax(x, 1, keepdims=True), {"axis": 1}),
    Op("ArgMin", 1, lambda x: np.argmin(x, 1, keepdims=True), {"axis": 1}),
    Op("CumSum", 1, lambda x: np.cumsum(x, 1, x.dtype), constants=(1,)),
    Op("Gather", 1, lambda x: x[:, [-1, 0]], {"axis": 1}, constants=([-1, 0],)),
    _smooth("Softmax", _softmax),
]


def mismatch(got, wanted, *, exact):
    """Where two arrays of one shape and type differ. The sign of zero is not compared."""
    assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
    if got.dtype not in FLOATS:
        return got != wanted
    epsilon = float(ml_dtypes.finfo(got.dtype).eps)
    units = 2 if got.dtype in HALVES else 0 if exact else 64
    # An approximation is good to some units of 1, and bfloat16 arithmetic may flush subnormals.
    floor = float(ml_dtypes.finfo(got.dtype).tiny) * (got.dtype in HALVES) if exact else 8 * epsilon
    with np.errstate(all="ignore"):
        a, b = got.astype(np.float64), wanted.astype(np.float64)
        return ~np.isclose(a, b, units * epsilon, floor, equal_nan=True)
