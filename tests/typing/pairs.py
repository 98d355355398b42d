"""Ill-typed expressions, each with a well-typed twin and the twin's type."""

PRELUDE = """\
from typing import assert_type

import numpy as np

import tensorwright as tw
from tensorwright import (
    Boolean, Complex64, Float32, Float64, Int8, Int32, Int64, Output, QInt8, String, UInt64,
)

f = tw.placeholder(Float32, [2, 2])
d = tw.placeholder(Float64, [2, 2])
i = tw.placeholder(Int32, [2, 2])
n = tw.placeholder(Int64, [])
u = tw.placeholder(UInt64, [2, 2])
b = tw.placeholder(Boolean, [2, 2])
c = tw.placeholder(Complex64, [2, 2])
s = tw.placeholder(String, [2, 2])
q = tw.placeholder(QInt8, [2, 2])
r = tw.placeholder(tw.Resource)
e = tw.placeholder(tw.Float8E5M2, [2, 2])
"""

PAIRS = [
    ("tw.gradients(f, i)", "tw.gradients(d, f)", "Float32"),
    ("tw.nn.cross_entropy(i, i[0])", "tw.nn.cross_entropy(f, i[0])", "Float32"),
    ("tw.Variable(0.0, Float32) + d", "tw.Variable(0.0, Float64) + d", "Float64"),
    ("f + d", "f + d.cast(Float32)", "Float32"),
    ("f * i", "f * i.to_float32()", "Float32"),
    ("i - u", "i.to_uint64() - u", "UInt64"),
    ("i + 0.5", "i + 5", "Int32"),
    ("0.5 * i", "0.5 * f", "Float32"),
    ("f + 1j", "c + 1j", "Complex64"),
    ("f - 'a'", "f - [0.5, 1.5]", "Float32"),
    ("i * [0.5, 1.5]", "i * np.int32(2)", "Int32"),
    ("f + tw.tensor(1, Int8)", "f + tw.tensor(1, Float32)", "Float32"),
    ("tw.tensor(1, Int8) * f", "tw.tensor(1, Float32) * f", "Float32"),
    ("b + b", "b | b", "Boolean"),
    ("s + s", "s == s", "Boolean"),
    ("q * q", "q < q", "Boolean"),
    ("e + e", "e.cast(Float32) + 1", "Float32"),
    ("i / i", "i // i", "Int32"),
    ("1 / i", "1 / f", "Float32"),
    ("c // c", "c / c", "Complex64"),
    ("c % 2", "f % 2.5", "Float32"),
    ("i ** 0.5", "f ** 0.5", "Float32"),
    ("f ^ f", "f ** f", "Float32"),
    ("f & f", "u & 255", "UInt64"),
    ("b & i", "b & (i > 0)", "Boolean"),
    ("b ^ 2", "b ^ True", "Boolean"),
    ("~f", "~i", "Int32"),
    ("-b", "~b", "Boolean"),
    ("abs(s)", "abs(c)", "Float32"),
    ("f << 1", "u << 1", "UInt64"),
    ("1 >> b", "1 >> i", "Int32"),
    ("i >> u", "i >> i", "Int32"),
    ("c < c", "abs(c) < abs(c)", "Boolean"),
    ("i <= 0.5", "f <= 0.5", "Boolean"),
    ("f > d", "d > d", "Boolean"),
    ("f == i", "f == f", "Boolean"),
    ("s != b", "s != 'a'", "Boolean"),
    ("f @ d", "f @ f.mT", "Float32"),
    ("f[f]", "f[i, ..., None]", "Float32"),
    ("f[0.5]", "f[b]", "Float32"),
    ("e[0]", "s[1:, ::-1]", "String"),
    ("f.cast(tw.Resource)", "r.cast(tw.Resource)", "tw.Resource"),
    ("r.cast(Float32)", "s.cast(Float32)", "Float32"),
    ("c.cast(String)", "f.cast(String)", "String"),
    ("f.to_variant()", "f.to_qint8()", "QInt8"),
    ("r.to_int8()", "e.to_int8()", "Int8"),
    ("s.bitcast(Int8)", "f.bitcast(Int8)", "Int8"),
    ("f.bitcast(Boolean)", "f.as_untyped().expect(Float32)", "Float32"),
    ("tw.add(f, d)", "tw.add(1.5, d)", "Float64"),
    ("tw.divide(i, 2)", "tw.truncate_divide(i, 2)", "Int32"),
    ("tw.maximum(i, 0.5)", "tw.maximum(f, 0.5)", "Float32"),
    ("tw.logical_and(i, i)", "tw.bitwise_and(i, i)", "Int32"),
    ("tw.atan2(i, i)", "tw.atan2(f, 1)", "Float32"),
    ("tw.less(c, c)", "tw.equal(c, c)", "Boolean"),
    ("tw.exp(i)", "tw.exp(c)", "Complex64"),
    ("tw.floor(c)", "tw.real(c)", "Float32"),
    ("tw.clip(i, 0.5, 2)", "tw.clip(f, 0.5, 2)", "Float32"),
    ("tw.sum(i)", "tw.sum(i, dtype=Int64)", "Int64"),
    ("tw.sum(b, axis=0)", "tw.sum(u, axis=0)", "UInt64"),
    ("tw.cumulative_sum(i, axis=0)", "tw.cumulative_sum(f, axis=0)", "Float32"),
    ("tw.mean(i)", "tw.mean(d)", "Float64"),
    ("tw.max(c)", "tw.max(q)", "QInt8"),
    ("tw.argmax(b)", "tw.argmax(f)", "Int64"),
    ("tw.any(s)", "tw.any(b)", "Boolean"),
    ("tw.where(i, f, f)", "tw.where(b, f, 0)", "Float32"),
    ("tw.where(b, f, d)", "tw.where(b, 0.5, d)", "Float64"),
    ("tw.where(b, i, 0.5)", "tw.where(b, 1, 0)", "Int64"),
    ("tw.concat([f, d])", "tw.concat([f, f])", "Float32"),
    ("tw.stack((s, i))", "tw.stack((s, s))", "String"),
    ("tw.reshape(f, [i[0, 0]])", "tw.reshape(f, [n, -1])", "Float32"),
    ("tw.zeros(f[0])", "tw.zeros(tw.shape(f), dtype=Int8)", "Int8"),
    ("tw.full_like(i, 0.5)", "tw.full_like(d, 0.5)", "Float64"),
    ("tw.ones([2], dtype=String)", "tw.full([2], 'a')", "String"),
    ("tw.arange(0.5, dtype=Int8)", "tw.arange(n)", "Int64"),
    ("tw.take(f, f, axis=0)", "tw.take(f, u, axis=0)", "Float32"),
    ("tw.pad(i, 1, value=0.5)", "tw.pad(f, 1, value=0.5)", "Float32"),
    ("tw.scatter(f, [0], d[0])", "tw.scatter(f, [0], f[0])", "Float32"),
    ("tw.one_hot(f, 3)", "tw.one_hot(i, 3)", "Float32"),
    ("tw.top_k(c, 1)", "tw.top_k(d, 1).values", "Float64"),
    ("tw.sort(b)", "tw.unique_all(s).counts", "Int64"),
    ("tw.einsum('ij,jk', f, d)", "tw.einsum('ij,jk', i, i)", "Int32"),
    ("tw.lookup(f, ['a'])", "tw.lookup(s, ['a'])", "Int64"),
    ("tw.lookup(i, ['a'], default=0)", "tw.lookup(i, ['a'], default='?')", "String"),
    ("tw.quantize(f, 0.1, dtype=Int8)", "tw.quantize(f, 0.1, dtype=QInt8)", "QInt8"),
    ("tw.dequantize(i, 0.1)", "tw.dequantize(q, d)", "Float64"),
    ("tw.linalg.vector_norm(i)", "tw.linalg.vector_norm(d)", "Float64"),
    ("tw.nn.softmax(i)", "tw.nn.softmax(f)", "Float32"),
    ("tw.nn.gelu(d)", "tw.nn.relu(d)", "Float64"),
    ("tw.image.resize(i[None], (4, 4))", "tw.image.resize(f[None], (4, n))", "Float32"),
    ("tw.cond(n, lambda: f, lambda: f)", "tw.cond(n > 0, lambda: f, lambda: -f)", "Float32"),
    (
        "tw.cond(n > 0, lambda: f, lambda: d)",
        "tw.cond(n > 0, lambda: (f, d), lambda: (f, d))[1]",
        "Float64",
    ),
    (
        "tw.while_loop(lambda k: k, lambda k: k, n)",
        "tw.while_loop(lambda k: k < 9, lambda k: k + 1, n)",
        "Int64",
    ),
    (
        "tw.while_loop(lambda k: n > 0, lambda k: f, n)",
        "tw.while_loop(lambda k: n > 0, lambda k: -k, f)",
        "Float32",
    ),
]

GENERIC = """\
from typing import TypeVar

from tensorwright.dtypes import DecimalDataType, IntOrUInt, NonQuantizedDataType, RealDataType

F = TypeVar("F", bound=DecimalDataType)
I = TypeVar("I", bound=IntOrUInt)
N = TypeVar("N", bound=NonQuantizedDataType)
R = TypeVar("R", bound=RealDataType)


def standardise(x: Output[F]) -> Output[F]:
    return (x - tw.mean(x, axis=0)) / (tw.sqrt(tw.sum(x**2)) + 1e-5) * 0.5


def mix(x: Output[I], y: Output[I]) -> Output[I]:
    return (x ^ (y >> 3)) * 31 % 7 | ~x


def square(x: Output[N]) -> Output[N]:
    return -tw.reshape(x * x + 1, [-1])[::2]


def larger(x: Output[R], dtype: type[F]) -> Output[F]:
    return tw.where(x > 0, abs(x), tw.maximum(x, 1)).cast(dtype)


assert_type(standardise(d), Output[Float64])
assert_type(mix(u, u), Output[UInt64])
assert_type(square(c), Output[Complex64])
assert_type(larger(i, Float32), Output[Float32])
assert_type(tw.onnx.op("Relu", f)[0].cast(Int8), Output[Int8])
assert_type(tw.evaluate(tw.constant(1, Int8) + 1), tw.Tensor[Int8])
"""
