"""What a Resize or Upsample node does to each axis, as far as the model settles it."""

import onnx_ir as ir

from tensorwright._onnx.nodes import attribute, constant, dims, operand
from tensorwright._onnx.operators import words

RESIZES = words("Resize Upsample")


def scales_operand(node: ir.Node) -> ir.Value | None:
    """The operand that holds the scales, unless the node goes by sizes or by an attribute."""
    if (node.version or 1) < 11:
        return operand(node, 1)
    return (
        None if operand(node, 3) is not None and dims(node.inputs[3]) != (0,) else operand(node, 2)
    )


def known_scales(node: ir.Node) -> dict[int, float]:
    """The ratio of new to old size, for each axis where it is known."""
    shape = dims(node.inputs[0]) or ()
    given = constant(scales_operand(node))
    ratios = attribute(node, "scales") if given is None else given.tolist()
    sizes = constant(operand(node, 3)) if scales_operand(node) is None else None
    stated = ratios or ([] if sizes is None else sizes.tolist())
    axes = [
        axis % len(shape) if shape else axis for axis in attribute(node, "axes", range(len(stated)))
    ]
    if ratios:
        return dict(zip(axes, ratios, strict=False))
    olds = dict(enumerate(shape))
    return {
        axis: new / old for axis, new in zip(axes, stated, strict=False) if (old := olds.get(axis))
    }
