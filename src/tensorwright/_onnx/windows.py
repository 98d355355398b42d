"""The geometry of convolutions and pools, as far as a node's attributes settle it."""

from typing import NamedTuple

import onnx_ir as ir

from tensorwright._onnx.nodes import attribute, dims, operand, operator
from tensorwright._onnx.operators import words

POOLS = words("MaxPool AveragePool LpPool")
CONVOLUTIONS = words("Conv ConvInteger QLinearConv")


class Window(NamedTuple):
    """How a window moves along one axis, which is padded `before` and `after`."""

    taps: int
    stride: int
    dilation: int
    before: int
    after: int

    @property
    def reach(self) -> int:
        """The distance from its first tap to its last, both included."""
        return (self.taps - 1) * self.dilation + 1

    @property
    def least_length(self) -> int:
        """The shortest axis that it fits, once that is padded."""
        return self.reach - self.before - self.after


def has_same_padding(node: ir.Node) -> bool:
    """Whether the padding depends on the input's size."""
    return bool(attribute(node, "auto_pad", "").startswith("SAME"))


def windows(node: ir.Node) -> list[Window]:
    """One for each spatial axis. There are none if the node has no window of a known size."""
    kernel = attribute(node, "kernel_shape")
    if kernel is None and "Conv" in operator(node):
        kernel = (dims(operand(node, 3 if node.op_type == "QLinearConv" else 1)) or ())[2:]
    if not kernel or None in kernel:
        return []
    count = len(kernel)
    strides, dilations = (attribute(node, name) or [1] * count for name in ("strides", "dilations"))
    pads = attribute(node, "pads") or [0] * 2 * count
    return list(map(Window, kernel, strides, dilations, pads, pads[count:]))


def may_drop_a_window(node: ir.Node) -> bool:
    """Whether `ceil_mode` could count a window that the specification leaves out."""
    if not attribute(node, "ceil_mode"):
        return False
    if attribute(node, "auto_pad", "NOTSET") != "NOTSET":
        return any(window.stride > 1 for window in windows(node))
    return any(window.after + window.stride > window.reach for window in windows(node))


def may_hold_only_padding(node: ir.Node) -> bool:
    """Whether some window of a pool could miss every element."""
    sizes = dims(node.inputs[0]) or ()
    for axis, window in enumerate(windows(node), 2):
        length = sizes[axis] if axis < len(sizes) else None
        is_padded = has_same_padding(node) or window.before or window.after
        straddles = window.dilation > (length or 1) and window.taps > 1 and is_padded
        if straddles or max(window.before, window.after) >= window.reach:
            return True
    return False


def misleads_inference(node: ir.Node) -> bool:
    """Whether ONNX's shape inference may count the node's windows wrongly."""
    if operator(node) not in POOLS | CONVOLUTIONS | {"ConvTranspose"}:
        return False
    sizes = dict(enumerate(dims(node.inputs[0]) or ()))
    if node.op_type == "ConvTranspose":
        stated = enumerate(attribute(node, "output_shape", ()), 2)
        leaves_gaps = any(window.reach < window.stride for window in windows(node))
        is_uneven = leaves_gaps or any(attribute(node, "output_padding", ()))
        shrinks = any(size < (sizes.get(axis) or 0) for axis, size in stated)
        return shrinks or (has_same_padding(node) and is_uneven)
    is_too_short = any(
        (length := sizes.get(axis)) is not None and length < window.least_length
        for axis, window in enumerate(windows(node), 2)
    )
    return may_drop_a_window(node) or (is_too_short and not has_same_padding(node))
