"""Matrix products."""

from tensorwright._convert.importing.node import Node, Unsupported, Value, rule
from tensorwright._convert.importing.operands import rank
from tensorwright._ops.products import einsum


@rule("MatMul")
def matmul(node: Node, a: Value, b: Value) -> Value:
    return a @ b


def scaled(x: Value, factor: float) -> Value:
    if factor != 1 and x.dtype.is_integer:
        raise Unsupported("it scales integers by a float")
    return x if factor == 1 else x * factor


@rule("Gemm")
def gemm(node: Node, a: Value, b: Value, c: Value = None) -> Value:
    for matrix in (a, b) if node.opset < 29 else [b]:
        matrix._refine_shape([None, None])
    product = (a.mT if node["transA"] and rank(a) > 1 else a) @ (b.mT if node["transB"] else b)
    product, beta = scaled(product, node["alpha"]), node["beta"]
    return product if c is None or beta == 0 else product + scaled(c, beta)


@rule("Einsum")
def sum_of_products(node: Node, *operands: Value) -> Value:
    return einsum(node["equation"], *operands)


@rule("com.microsoft.FusedMatMul")
def fused_matmul(node: Node, a: Value, b: Value) -> Value:
    if node["transBatchA"] or node["transBatchB"]:
        raise Unsupported("it moves its operands' batch axes")
    if any([node["transA"], node["transB"]]) and min(rank(a), rank(b)) < 2:
        raise Unsupported("it transposes, and has a vector as an operand")
    a, b = a.mT if node["transA"] else a, b.mT if node["transB"] else b
    return scaled(a @ b, node.get("alpha", 1))
