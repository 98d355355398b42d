"""Arithmetic, comparisons, logic and casts."""

import functools

from tensorwright._convert.importing.node import RULES, Node, Rule, Unsupported, Value, rule
from tensorwright._convert.importing.operands import onnx_dtype, scalar, widened
from tensorwright._graph.output import apply
from tensorwright._ops.arguments import combine
from tensorwright._ops.selection import where
from tensorwright._primitives import elementwise as e
from tensorwright._primitives.casts import Bitcast
from tensorwright._primitives.layers import Lookup
from tensorwright.dtypes import Boolean, DataType, Float64, Int64, RealDataType, String

_SAME_MEANING = {
    "Abs": e.ABS,
    "Acos": e.ACOS,
    "Acosh": e.ACOSH,
    "Add": e.ADD,
    "And": e.AND,
    "Asin": e.ASIN,
    "Asinh": e.ASINH,
    "Atan": e.ATAN,
    "Atanh": e.ATANH,
    "BitwiseAnd": e.AND,
    "BitwiseNot": e.INVERT,
    "BitwiseOr": e.OR,
    "BitwiseXor": e.XOR,
    "Ceil": e.CEIL,
    "Cos": e.COS,
    "Cosh": e.COSH,
    "Equal": e.EQUAL,
    "Erf": e.ERF,
    "Exp": e.EXP,
    "Expm1": e.EXPM1,
    "Floor": e.FLOOR,
    "Greater": e.GREATER,
    "GreaterOrEqual": e.GREATER_EQUAL,
    "IsNaN": e.ISNAN,
    "Less": e.LESS,
    "LessOrEqual": e.LESS_EQUAL,
    "Log": e.LOG,
    "Log1p": e.LOG1P,
    "Max": e.MAXIMUM,
    "Min": e.MINIMUM,
    "Mul": e.MULTIPLY,
    "Neg": e.NEGATIVE,
    "Not": e.INVERT,
    "Or": e.OR,
    "Round": e.ROUND,
    "Sigmoid": e.SIGMOID,
    "Sign": e.SIGN,
    "Sin": e.SIN,
    "Sinh": e.SINH,
    "Sqrt": e.SQRT,
    "Sub": e.SUBTRACT,
    "Sum": e.ADD,
    "Tan": e.TAN,
    "Tanh": e.TANH,
    "Xor": e.XOR,
}


def _rule_for(primitive: e.Elementwise, is_variadic: bool) -> Rule:
    if is_variadic:
        return lambda node, *operands: functools.reduce(
            functools.partial(apply, primitive), operands
        )
    return lambda node, *operands: apply(primitive, *operands)


RULES.update({k: _rule_for(x, k in ("Max", "Min", "Sum")) for k, x in _SAME_MEANING.items()})


@rule("Identity")
def identity(node: Node, x: Value) -> Value:
    return x


@rule("Dropout")
def dropout(node: Node, x: Value, ratio: Value = None, training: Value = None) -> Value:
    node.ignore("ratio", "seed")
    if training is not None and (training._spec.value is None or training._spec.value.any()):
        raise Unsupported("it may draw random numbers")
    return (x, (x == x) | True) if node.wants(1) and node.opset >= 10 else x


@rule("Mean")
def mean(node: Node, *operands: Value) -> Value:
    total = functools.reduce(functools.partial(apply, e.ADD), map(widened, operands))
    return (total / len(operands)).cast(operands[0].dtype)


@rule("Div")
def divide(node: Node, x: Value, y: Value) -> Value:
    return apply(e.TRUNCATE_DIVIDE if x.dtype.is_integer else e.DIVIDE, x, y)


@rule("Mod")
def modulo(node: Node, x: Value, y: Value) -> Value:
    return apply(e.FMOD if node["fmod"] else e.REMAINDER, x, y)


@rule("Pow")
def power(node: Node, x: Value, y: Value) -> Value:
    if x.dtype is y.dtype:
        return x**y
    wide = Int64 if x.dtype.is_integer and y.dtype.is_integer else Float64
    exponent = y._spec.value
    if exponent is not None and (exponent.astype(x.dtype.numpy) == exponent).all():
        wide = x.dtype
    return (x.cast(wide) ** y.cast(wide)).cast(x.dtype)


@rule("Reciprocal")
def reciprocal(node: Node, x: Value) -> Value:
    return 1 / x


@rule("BitShift")
def shift(node: Node, x: Value, count: Value) -> Value:
    return x << count if node["direction"] == "LEFT" else x >> count


@rule("IsInf")
def is_infinite(node: Node, x: Value) -> Value:
    found = apply(e.ISINF, x)
    found = found if node["detect_negative"] else found & (x > 0)
    return found if node["detect_positive"] else found & (x < 0)


@rule("Where")
def select(node: Node, condition: Value, x: Value, y: Value) -> Value:
    return where(condition, x, y)


@rule("Clip")
def clip(node: Node, x: Value, low: Value = None, high: Value = None) -> Value:
    if node.opset < 11:
        wide = widened(x)  # The default bounds are those of float32.
        return combine(e.CLIP, wide, node["min"], node["max"]).cast(x.dtype)
    if low is not None and high is not None:
        return apply(e.CLIP, x, scalar(low), scalar(high))
    x = x if low is None else apply(e.MAXIMUM, x, scalar(low))
    return x if high is None else apply(e.MINIMUM, x, scalar(high))


@rule("Cast", "CastLike")
def cast(node: Node, x: Value, like: Value = None) -> Value:
    dtype: type[DataType] = onnx_dtype(node["to"]) if like is None else like.dtype
    node.ignore("saturate", "round_mode")  # They apply only to the types that are refused here.
    if dtype is not x.dtype and (
        x.dtype is String or not issubclass(dtype, RealDataType | Boolean)
    ):
        raise Unsupported(f"ONNX has its own rules for a cast from {x.dtype} to {dtype}")
    return x.cast(dtype)


@rule("BitCast")
def bit_cast(node: Node, x: Value) -> Value:
    dtype = onnx_dtype(node["to"])
    if dtype._bits != x.dtype._bits or (dtype._bits or 0) < 8:
        raise Unsupported("it reinterprets only whole bytes, as a type of the same width")
    return apply(Bitcast(dtype), x)


@rule("ai.onnx.ml.LabelEncoder")
def encode_labels(node: Node, x: Value) -> Value:
    words, ids = node["keys_strings"], node["values_int64s"]
    node.ignore("default_float", "default_string")
    if not words or list(ids or ()) != list(range(len(words))) or len(set(words)) < len(words):
        raise Unsupported("it does not map each string to its position")
    spellings = tuple(word if isinstance(word, bytes) else word.encode() for word in words)
    return apply(Lookup(spellings, node["default_int64"]), x)
