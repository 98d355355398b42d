"""Recognising products with constant weights, and their biases."""

from tensorwright._compiler.graph.building import apply, number, reduced, split_operands, transposed
from tensorwright._compiler.graph.nodes import Constant, Dense, MatMul, Node, Number
from tensorwright._compiler.graph.traversal import Outputs, rebuild, sole_readers, with_operands


def recognize_dense_layers(outputs: Outputs) -> Outputs:
    read_once = sole_readers(outputs)

    def make(original: Node, node: Node) -> Node:
        match node:
            case MatMul(operands=[x, Constant(shape=[_, _]) as weights]):
                return Dense((x, weights, number(-0.0)), node.shape, node.dtype)
            case MatMul(operands=[x, column]) if column.dim(-1) == 1:  # It would not fill a panel.
                return reduced("Sum", apply("Multiply", x, transposed(column)), [-1])
        pairs = zip(split_operands(node, "Add"), split_operands(original, "Add"), strict=True)
        for (product, bias), (old_product, _) in pairs:
            is_bias = isinstance(bias, Constant) and bias.shape == (product.dim(-1),)
            if is_bias and old_product in read_once and isinstance(product, Dense):
                x, matrix, earlier = product.operands
                if isinstance(earlier, Number):
                    return with_operands(product, (x, matrix, bias))
        return node

    return rebuild(outputs, make)
