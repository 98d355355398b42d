"""Shapes, constants, and operators that rearrange elements."""

import itertools
import math

import numpy as np
import onnx_ir as ir

from tensorwright._convert.importing.constants import stored
from tensorwright._convert.importing.node import Node, Unsupported, Value, rule
from tensorwright._convert.importing.operands import (
    cut,
    dim_of,
    elements,
    fixed,
    integer,
    onnx_dtype,
    rank,
    reduce,
    scalar,
    size,
    sizes,
    transposed,
)
from tensorwright._graph.output import apply
from tensorwright._ops import creation, manipulation, nn
from tensorwright._ops.arguments import as_output, checked, dims_of
from tensorwright._ops.binary import maximum
from tensorwright._ops.creation import arange, shape
from tensorwright._ops.manipulation import concat, expand_dims, reshape
from tensorwright._ops.selection import where
from tensorwright._ops.unary import ceil
from tensorwright._primitives.constraints import assume, at_least, require
from tensorwright._primitives.layers import Softmax
from tensorwright._primitives.movement import Expand, Range, Reshape
from tensorwright._primitives.spec import axes_of, axis_of
from tensorwright.dtypes import Float32, Float64, Int64, String

_CONSTANT_TYPES = {"float": Float32, "int": Int64, "string": String}


@rule("Constant")
def constant(node: Node) -> Value:
    [name] = node.unread
    if name == "value":
        return stored(node[name])
    return as_output(node[name], _CONSTANT_TYPES[name.removeprefix("value_").removesuffix("s")])


@rule("ConstantOfShape")
def filled(node: Node, target: Value) -> Value:
    fill = stored(node["value"] or ir.tensor(np.zeros(1, np.float32)))
    return apply(Expand(), scalar(fill), target)


@rule("Shape")
def shape_of(node: Node, x: Value) -> Value:
    start, end = node["start"], node["end"]
    return shape(x)[start:end] if start or end is not None else shape(x)


@rule("Size")
def element_count(node: Node, x: Value) -> Value:
    return reduce("Prod", shape(x), None, keepdims=False)


@rule("Range")
def number_range(node: Node, *operands: Value) -> Value:
    node.ignore("stash_type")
    start, stop, step = map(scalar, operands)
    if start.dtype.is_integer:
        return arange(*(x.cast(Int64) for x in (start, stop, step))).cast(start.dtype)
    first, end, stride = (x.cast(Float64) for x in (start, stop, step))
    steps = apply(Range(), ceil((end - first) / stride).cast(Int64))
    return (first + steps.cast(Float64) * stride).cast(start.dtype)


@rule("Reshape")
def reshaped(node: Node, x: Value, target: Value) -> Value:
    if (
        source := _flattened_for_softmax(x)
    ) is not None and source._spec.dims == target._spec.sizes:
        node.ignore("allowzero")
        return nn.softmax(source)
    if node["allowzero"]:
        return reshape(x, target)
    known = target._spec.sizes
    if known is None:
        raise Unsupported("the rank of its result is not known")
    dims = x._spec.dims
    copies = [  # A size of 0 stands for that of the operand's axis.
        at
        for at, dim in enumerate(known[: None if dims is None else len(dims)])
        if dim == 0 or not (isinstance(dim, int) or _is_kept(dim, dims and dims[at]))
    ]
    if not copies:
        return reshape(x, target)
    given = elements(target)
    for at in copies:
        own = shape(x)[at] if dims is not None or known[at] == 0 else concat([shape(x), target])[at]
        given[at] = own if known[at] == 0 else where(given[at] == 0, own, given[at])
    return reshape(x, given)


def _flattened_for_softmax(x: Value) -> Value:
    """`y`, if `x` is the softmax of its rows as a matrix. ONNX's opset converter writes that."""
    if x.op._primitive not in (Softmax(1, log=False), Softmax(-1, log=False)) or x.rank != 2:
        return None
    [matrix] = x.op.inputs
    source = matrix.op.inputs[0] if isinstance(matrix.op._primitive, Reshape) else None
    dims = source._spec.dims if source is not None else None
    return source if dims and None not in dims and dims[-1] == matrix._spec.dims[-1] else None


def _is_kept(wanted: Value, own: Value) -> bool:
    return wanted is not None and (wanted == own or assume(wanted, ">=", 1))


@rule("Flatten")
def flatten(node: Node, x: Value) -> Value:
    return as_matrix(x, node["axis"])


def as_matrix(x: Value, axis: int) -> Value:
    """`x` with the axes before `axis` as rows, and the others as columns."""
    return reshape(x, [math.prod(sizes(x)[:axis]), math.prod(sizes(x)[axis:])])


@rule("Squeeze")
def squeeze(node: Node, x: Value, axes: Value = None) -> Value:
    chosen = node["axes"] if axes is None else fixed(axes, "axes")
    if chosen is None or chosen == []:
        if not all(isinstance(dim, int) or at_least(dim, 2) for dim in dims_of(x)):
            raise Unsupported("only a run knows which of its axes have size 1")
        chosen = [axis for axis, dim in enumerate(dims_of(x)) if dim == 1]
    return manipulation.squeeze(x, chosen)


@rule("Unsqueeze")
def unsqueeze(node: Node, x: Value, axes: Value = None) -> Value:
    chosen = node["axes"] if axes is None else fixed(axes, "axes")
    return expand_dims(x, chosen if isinstance(chosen, int) or len(chosen) != 1 else chosen[0])


@rule("Transpose")
def transpose(node: Node, x: Value) -> Value:
    order = node["perm"] or range(rank(x))[::-1]
    if x.rank is None:
        x._refine_shape([None] * len(order))
    return transposed(x, *order)


@rule("Expand")
def expand(node: Node, x: Value, target: Value) -> Value:
    return apply(Expand(), x, target)


@rule("Concat")
def concatenate(node: Node, *parts: Value) -> Value:
    axis = node["axis"]
    return concat(parts, axis=axis) if parts[1:] else parts[0]


@rule("Split")
def split(node: Node, x: Value, lengths: Value = None) -> Value:
    axis, count = axis_of(node["axis"], dims_of(x)), node.output_count
    total, given = size(x, axis), node["split"] if lengths is None else elements(lengths)
    if node["num_outputs"] not in (None, count) or (given and len(given) != count):
        raise Unsupported("it does not have one result for each part")
    if not given:
        each = (total + count - 1) // count if node.opset >= 18 else total // count
        given = [each] * (count - 1) + [total - each * (count - 1) if node.opset >= 18 else each]
    ends = list(itertools.accumulate(given))
    if not (require(dim_of(ends[-1]), "==", dim_of(total)) and assume(dim_of(given[-1]), ">=", 0)):
        fails = (integer(ends[-1]) != total) | (integer(given[-1]) < 0)
        ends = [checked(integer(end), fails, "the parts must make up the axis") for end in ends]
    return [cut(x, axis, start, end) for start, end in itertools.pairwise([0, *ends])]


@rule("Tile")
def tile(node: Node, x: Value, repeats: Value) -> Value:
    counts, dims = elements(repeats), sizes(x)
    spread = x[(None, slice(None)) * len(dims)]
    pairs = list(zip(counts, dims, strict=True))
    copies = manipulation.broadcast_to(spread, [number for pair in pairs for number in pair])
    return reshape(copies, [count * dim for count, dim in pairs])


@rule("Pad")
def pad(node: Node, x: Value, pads: Value = None, value: Value = None, axes: Value = None) -> Value:
    widths = node["pads"] if pads is None else elements(pads)
    chosen = range(rank(x)) if axes is None else axes_of(fixed(axes, "axes"), dims_of(x))
    pairs: list[Value] = [(0, 0)] * rank(x)
    crops = []
    for axis, *pair in zip(chosen, widths[: len(chosen)], widths[len(chosen) :], strict=True):
        if not all(assume(dim_of(width), ">=", 0) for width in pair):  # A negative width crops.
            crops.append((axis, *(maximum(-integer(width), 0) for width in pair)))
            pair = [maximum(integer(width), 0) for width in pair]
        pairs[axis] = tuple(pair)
    if node["mode"] != "constant":
        node.ignore("value")
        return manipulation.pad(_cropped(x, crops), pairs, mode=node["mode"])
    fill = node["value"] if value is None else scalar(value)
    return _cropped(manipulation.pad(x, pairs, value=fill), crops)


def _cropped(x: Value, crops: list[tuple[Value, ...]]) -> Value:
    for axis, before, after in crops:
        x = cut(x, axis, before, maximum(size(x, axis) - after, 0))
    return x


@rule("DepthToSpace")
def depth_to_space(node: Node, x: Value) -> Value:
    (batch, channels, height, width), side = sizes(x), node["blocksize"]
    depth = channels // side**2
    if node.get("mode", "DCR") == "DCR":
        x = transposed(reshape(x, [batch, side, side, depth, height, width]), 0, 3, 4, 1, 5, 2)
    else:
        x = transposed(reshape(x, [batch, depth, side, side, height, width]), 0, 1, 4, 2, 5, 3)
    return reshape(x, [batch, depth, height * side, width * side])


@rule("SpaceToDepth")
def space_to_depth(node: Node, x: Value) -> Value:
    (batch, channels, height, width), side = sizes(x), node["blocksize"]
    blocks = reshape(x, [batch, channels, height // side, side, width // side, side])
    order = (0, 3, 5, 1, 2, 4) if node.get("mode", "DCR") == "DCR" else (0, 1, 3, 5, 2, 4)
    target = [batch, channels * side**2, height // side, width // side]
    return reshape(transposed(blocks, *order), target)


@rule("Trilu")
def triangle(node: Node, x: Value, offset: Value = None) -> Value:
    diagonal = arange(size(x, -1)) - arange(size(x, -2))[:, None]
    edge = 0 if offset is None else scalar(offset)
    return where(diagonal >= edge if node["upper"] else diagonal <= edge, x, x.dtype.zero)


@rule("EyeLike")
def eye(node: Node, x: Value) -> Value:
    dtype: Value = x.dtype if node["dtype"] is None else onnx_dtype(node["dtype"])
    rows, columns = sizes(x)
    return creation.eye(rows, columns, k=node["k"], dtype=dtype)
