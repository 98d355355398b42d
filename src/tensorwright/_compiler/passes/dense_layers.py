"""Recognising products with constant weights, and their biases."""

from tensorwright._compiler.graph.building import apply, number, reduced, split_operands, transposed
from tensorwright._compiler.graph.nodes import Constant, Dense, MatMul, Node, Number
from tensorwright._compiler.graph.traversal import (
    Outputs,
    ordered,
    rebuild,
    users_of,
    with_operands,
)


def recognize_dense_layers(outputs: Outputs) -> Outputs:
    users = users_of(ordered(outputs.values()))

    def make(original: Node, operands: tuple[Node, ...]) -> Node:
        node = with_operands(original, operands)
        match node:
            case MatMul(operands=[x, Constant(shape=[_, _]) as weights]):
                return Dense((x, weights, number(-0.0)), node.shape, node.dtype)
            case MatMul(operands=[x, column]) if column.dim(-1) == 1:  # It would not fill a panel.
                return reduced("Sum", apply("Multiply", x, transposed(column)), [-1])
        pairs = zip(split_operands(node, "Add"), split_operands(original, "Add"), strict=True)
        for (product, bias), (old_product, _) in pairs:
            is_bias = isinstance(bias, Constant) and bias.shape == (product.dim(-1),)
            is_own = len(users[old_product]) == 1 and old_product not in outputs.values()
            if is_bias and is_own and isinstance(product, Dense):
                x, matrix, earlier = product.operands
                if isinstance(earlier, Number):
                    return with_operands(product, (x, matrix, bias))
        return node

    return rebuild(outputs, make)
