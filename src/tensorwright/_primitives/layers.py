"""The layers of networks, and other heavy operations that the engines have a kernel for."""

from __future__ import annotations

import itertools
import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorwright._base.errors import ShapeError
from tensorwright._primitives import arrays
from tensorwright._primitives.constraints import require
from tensorwright._primitives.lowering import HALVES, NARROW, Lowered, Pair, Value, packed, pick
from tensorwright._primitives.primitive import Primitive
from tensorwright._primitives.sizes import Dim, add, floor_divide
from tensorwright._primitives.spec import (
    FLOATS,
    NUMBERS,
    SHORT_FLOATS,
    Dims,
    Spec,
    agree,
    axis_of,
    broadcast,
)
from tensorwright._tensor.incoming import Array
from tensorwright.dtypes import BFloat16, Float32, Float64, Int32, Int64, UInt32, UInt64


def _kernel(op_type: str, x: Value, *others: Value, **attributes: Any) -> Value:
    first, *rest = (value.widened(BFloat16, *NARROW) for value in (x, *others))
    return first.op(op_type, *rest, **attributes).cast(x.dtype)


@dataclass(frozen=True)
class MatMul(Primitive):
    """The matrix product, of stacks that broadcast."""

    def infer(self, a: Spec, b: Spec) -> Spec:
        dtype = NUMBERS.check(a, b)
        if () in (a.dims, b.dims):
            raise ShapeError("a scalar has no matrix product. Use * instead.")
        if a.dims is None or b.dims is None:
            return Spec(dtype, None)
        agree([a.dims[-1], b.dims[-2:][0]], "the inner sizes")
        stack = broadcast(a.dims[:-2], b.dims[:-2]) or ()
        return Spec(dtype, (*stack, *a.dims[-2:-1], *b.dims[1:][-1:]))

    def compute(self, a: Array, b: Array) -> Any:
        return arrays.widened(a) @ arrays.widened(b)

    def lower(self, a: Value, b: Value) -> Value:
        if b.dims is not None and len(b.dims) == 1 and a.dims is not None and len(a.dims) > 1:
            # ONNX Runtime fuses a transpose into a product with a vector wrongly.
            last = [-1]
            return self.lower(a, b.op("Unsqueeze", last).shaped((*b.dims, 1))).op("Squeeze", last)
        # The unsigned kernels fail where the inner size is 0.
        return _kernel("MatMul", *(x.widened(UInt32, UInt64) for x in (a, b))).cast(a.dtype)

    def lower_complex(self, a: Pair, b: Pair) -> Pair:
        return a.product("MatMul", b)


@dataclass(frozen=True)
class Einsum(Primitive):
    """A sum of products of floats. The equation is explicit, and has no ellipsis."""

    equation: str
    _dims: Dims

    def infer(self, *operands: Spec) -> Spec:
        return Spec(FLOATS.check(*operands), self._dims)

    def compute(self, *operands: Array) -> Any:
        return np.einsum(self.equation, *(x.astype(np.float64) for x in operands), optimize=True)

    def lower(self, *operands: Value) -> Value:
        return _kernel("Einsum", *operands, equation=self.equation)


@dataclass(frozen=True)
class Softmax(Primitive):
    """Exponentials that sum to one along an axis, or their logarithms."""

    axis: int
    log: bool

    def infer(self, x: Spec) -> Spec:
        axis_of(self.axis, x.dims)
        return Spec(FLOATS.check(x), x.dims)

    def compute(self, x: Array) -> Any:
        shifted = x.astype(np.float64)
        shifted -= shifted.max(self.axis, keepdims=True, initial=-np.inf)
        logs = shifted - np.log(np.exp(shifted).sum(self.axis, keepdims=True))
        return logs if self.log else np.exp(logs)

    def lower(self, x: Value) -> Value:
        if self.log and x.dtype is Float64:  # That kernel hides a NaN in the sum.
            shifted = x - x.op("ReduceMax", [self.axis], exact=True)
            return shifted - shifted.op("Exp").op("ReduceSum", [self.axis]).op("Log")
        return _kernel("LogSoftmax" if self.log else "Softmax", x, axis=self.axis)


@dataclass(frozen=True)
class LayerNorm(Primitive):
    """Zero mean and unit variance over the axes from `axis` on, then a scale and a bias."""

    axis: int
    epsilon: float
    folds = False

    def infer(self, x: Spec, *parameters: Spec) -> Spec:
        for parameter in parameters:
            broadcast(x.dims, parameter.dims)
        return Spec(SHORT_FLOATS.check(x, *parameters), x.dims)

    def compute(self, x: Array, scale: Array, bias: Array | float = 0.0) -> Any:
        axes = tuple(range(self.axis % x.ndim, x.ndim))
        count = math.prod(x.shape[self.axis :])
        centred = x - arrays.widened(x).sum(axes, keepdims=True) / count
        variance = np.square(centred).sum(axes, keepdims=True) / count
        return centred / np.sqrt(variance + self.epsilon) * scale + bias

    def lower(self, *operands: Value) -> Value:
        return _kernel("LayerNormalization", *operands, axis=self.axis, epsilon=self.epsilon)


@dataclass(frozen=True)
class _Sliding(Primitive):
    """A window that slides over the axes after batch and channels."""

    strides: tuple[int, ...]
    pads: tuple[int, ...]
    """All the widths before, and then all those after."""
    folds = False

    def _positions(self, dims: Dims, window: Sequence[Dim]) -> Dims:
        positions: list[Dim] = []
        for axis, (dim, size, stride) in enumerate(zip(dims, window, self.strides, strict=True)):
            spare = sum(self.pads[axis :: len(dims)]) - size if isinstance(size, int) else None
            room = add(dim, spare)
            if isinstance(room, int) and room < 0:
                raise ShapeError(f"a window of {size} does not fit axis {axis + 2}. Add padding.")
            require(room, ">=", 0)
            positions.append(add(floor_divide(room, stride), 1))
        return tuple(positions)


@dataclass(frozen=True)
class Conv(_Sliding):
    """Cross-correlation with weights of shape [out, in / groups, *window], and perhaps a bias."""

    dilations: tuple[int, ...]
    groups: int

    def infer(self, x: Spec, weights: Spec, *bias: Spec) -> Spec:
        dtype = (NUMBERS if x.dtype is Int32 else SHORT_FLOATS).check(x, weights, *bias)
        agree([len(x.known_dims), len(weights.known_dims)], "the ranks of x and the weights")
        batch, channels, *space = x.known_dims
        filters, each, *window = weights.known_dims
        taken = each * self.groups if isinstance(each, int) else None
        agree([channels, taken], "the channels of x and the weights' second axis times groups")
        if isinstance(filters, int) and filters % self.groups:
            raise ShapeError(f"{filters} filters do not make {self.groups} equal groups.")
        for spec in bias:
            agree([len(spec.known_dims), 1], "the bias's rank and 1")
            agree([spec.known_dims[0], filters], "the lengths of the bias and the weights")
        reach = [
            (size - 1) * dilation + 1 if isinstance(size, int) else None
            for size, dilation in zip(window, self.dilations, strict=True)
        ]
        return Spec(dtype, (batch, filters, *self._positions(tuple(space), reach)))

    def compute(self, x: Array, weights: Array, *bias: Array) -> Array:
        x, weights = arrays.widened(x), arrays.widened(weights)
        taps = arrays.windows(x, weights.shape[2:], self.strides, self.pads, self.dilations, 0)
        result = arrays.correlate(taps, weights, self.groups)
        return result + bias[0].reshape(-1, *[1] * (x.ndim - 2)) if bias else result

    def lower(self, *operands: Value) -> Value:
        if operands[0].dtype is Int32:
            return self._as_product(*operands)
        layout: dict[str, Any] = {
            "strides": self.strides,
            "pads": self.pads,
            "dilations": self.dilations,
        }
        return _kernel("Conv", *operands, group=self.groups, **layout)

    def _as_product(self, x: Value, weights: Value, *bias: Value) -> Value:
        """No kernel convolves int32, so the weights multiply the slices that the taps read."""
        count, groups = len(self.strides), self.groups
        sizes: Any = weights.dims
        padded = x.op("Pad", [0, 0, *self.pads[:count], 0, 0, *self.pads[count:]])
        taps = [range(0, n * gap, gap) for n, gap in zip(sizes[2:], self.dilations, strict=True)]
        slices = []
        for tap in itertools.product(*taps):
            ends = [at - along[-1] or sys.maxsize for at, along in zip(tap, taps, strict=True)]
            slices.append(padded.op("Slice", tap, ends, [*range(2, 2 + count)], self.strides))
        first, *rest = (part.op("Unsqueeze", [2]) for part in slices)
        rows, positions = x.shape(end=1), slices[0].shape(start=2)
        filters, depth = weights.shape(end=1), weights.shape(start=1).op("ReduceProd")
        stack = x.constant([groups], Int64)
        grid = rows.op("Concat", stack, depth, positions.op("ReduceProd"), axis=0)
        matrices = weights.reshape(stack.op("Concat", filters / groups, depth, axis=0))
        sums = matrices.op("MatMul", first.op("Concat", *rest, axis=2).reshape(grid))
        result = sums.reshape(rows.op("Concat", filters, positions, axis=0))
        return result + bias[0].op("Unsqueeze", [*range(1, 1 + count)]) if bias else result


@dataclass(frozen=True)
class Pool(_Sliding):
    """The largest or the mean of each window. Padding takes no part."""

    window: tuple[int, ...]
    average: bool

    def infer(self, x: Spec) -> Spec:
        dims = x.known_dims
        if any(pad >= size for pad, size in zip(self.pads, self.window * 2, strict=True)):
            raise ShapeError("the padding must be smaller than the window.")
        return Spec(SHORT_FLOATS.check(x), (*dims[:2], *self._positions(dims[2:], self.window)))

    def compute(self, x: Array) -> Any:
        def windows(values: Array, fill: float) -> Array:
            dilations = (1,) * len(self.window)
            return arrays.windows(values, self.window, self.strides, self.pads, dilations, fill)

        x, axes = arrays.widened(x), tuple(range(-len(self.window), 0))
        if not self.average:
            return windows(x, -math.inf).max(axes)
        return windows(x, 0).sum(axes) / windows(np.ones((1, 1, *x.shape[2:]), x.dtype), 0).sum(
            axes
        )

    def lower(self, x: Value) -> Value:
        layout: dict[str, Any] = {
            "kernel_shape": self.window,
            "strides": self.strides,
            "pads": self.pads,
        }
        if self.average:
            return self._if_it_fits(_kernel("AveragePool", x, **layout), x)
        # The kernel skips NaN and starts from the lowest finite float, so those are found apart.
        wide = x.widened(*HALVES)
        kinds = wide.is_nan().where(wide.constant(2), (wide > -math.inf).cast(Float32))
        kind = kinds.op("MaxPool", **layout)
        special = (kind > 1).where(wide.constant(math.nan), -math.inf)
        largest = kind.eq(1).where(wide.op("MaxPool", **layout), special)
        return self._if_it_fits(largest.cast(x.dtype), x)

    def _if_it_fits(self, result: Value, x: Value) -> Value:
        """The kernels cut a window that is larger than its input, which `infer` would refuse."""
        if x.dims is not None and all(isinstance(dim, int) for dim in x.dims[2:]):
            return result
        count = len(self.window)
        least = [size - sum(self.pads[axis::count]) for axis, size in enumerate(self.window)]
        is_small = (x.shape(start=2) < x.constant(least, Int64)).any([0])
        checked = result.widened(BFloat16).checked(is_small, "a window must fit its padded input")
        return checked.cast(x.dtype)


@dataclass(frozen=True)
class Resize(Primitive):
    """Resamples the last two axes, with Pillow's filters."""

    method: str
    antialias: bool
    folds = False

    def infer(self, x: Spec, size: Spec) -> Spec:
        return Spec(SHORT_FLOATS.check(x), (*x.known_dims[:-2], *(size.sizes or ())))

    def compute(self, x: Array, size: Array) -> Any:
        for axis, length in zip((-2, -1), size.tolist(), strict=True):
            x = arrays.resample(x, axis, length, self.method, self.antialias)
        return x

    def lower(self, x: Value, size: Value) -> Value:
        assert x.dims is not None
        planes = x.widened(*HALVES)
        if len(x.dims) != 4:  # The kernel takes only some ranks.
            planes = planes.reshape(size.constant([1, -1]).op("Concat", x.shape(start=-2), axis=0))
        filters: dict[str, Any] = {"mode": self.method, "antialias": self.antialias}
        if self.method == "cubic":
            filters["cubic_coeff_a"] = -0.5
        filters["exclude_outside"] = self.method == "cubic" or self.antialias
        sizes = planes.shape(end=2).op("Concat", size, axis=0)
        resized = planes.op("Resize", None, None, sizes, **filters)
        if len(x.dims) != 4:
            resized = resized.reshape(x.shape(end=-2).op("Concat", size, axis=0))
        return resized.cast(x.dtype)


@dataclass(frozen=True)
class Fourier(Primitive):
    """The discrete Fourier transform of complex numbers along the last axis, or its inverse."""

    inverse: bool

    def infer(self, z: Spec) -> Spec:
        if z.known_dims[-1] == 0:
            raise ShapeError("an empty axis has no transform.")
        return Spec(z.dtype, z.dims)

    def compute(self, z: Array) -> Any:
        return np.fft.ifft(z) if self.inverse else np.fft.fft(z)

    def lower_complex(self, z: Pair) -> Lowered:
        assert z.re.dims is not None
        z.re.builder.require(20, "a Fourier transform")
        size = z.re.dims[-1]
        # ONNX Runtime's method for other lengths loses several digits.
        is_power_of_2 = isinstance(size, int) and size.bit_count() == 1
        wide = packed(z if is_power_of_2 else z.cast(Float64))
        rows = wide.reshape(wide.constant([-1], Int64).op("Concat", wide.shape(start=-2), axis=0))
        result = rows.op("DFT", inverse=self.inverse).reshape(wide.shape()).cast(z.re.dtype)
        return Pair(pick(result, 0), pick(result, 1))


@dataclass(frozen=True)
class NonMaxSuppression(Primitive):
    """The positions of the best boxes that do not overlap better ones."""

    folds = False

    def infer(self, boxes: Spec, scores: Spec, count: Spec, *thresholds: Spec) -> Spec:
        SHORT_FLOATS.check(boxes, scores, *thresholds)
        if len(boxes.known_dims) != 2 or len(scores.known_dims) != 1:
            raise ShapeError("expected boxes of shape [n, 4] and scores of shape [n].")
        agree([boxes.known_dims[1], 4], "the boxes' last axis and 4")
        agree([boxes.known_dims[0], scores.known_dims[0]], "the numbers of boxes and scores")
        if any(threshold.dims != () for threshold in thresholds):
            raise ShapeError("a threshold is a scalar.")
        return Spec(Int64, (None,))

    def compute(self, boxes: Array, scores: Array, count: Array, *thresholds: Array) -> Array:
        limits = [float(threshold) for threshold in thresholds]
        return arrays.best_boxes(arrays.widened(boxes), scores, count.item(), *limits)

    def lower(self, boxes: Value, scores: Value, count: Value, *thresholds: Value) -> Value:
        boxes = boxes.cast(Float32).op("Unsqueeze", [0])
        scores = scores.cast(Float32).op("Unsqueeze", [0, 1])
        limits = [threshold.cast(Float32).reshape([1]) for threshold in thresholds]
        return pick(boxes.op("NonMaxSuppression", scores, count, *limits, to=Int64), 2)


@dataclass(frozen=True)
class Lookup(Primitive):
    """The position of each string in a vocabulary, or `default`."""

    _vocabulary: tuple[bytes, ...]
    default: int

    def infer(self, x: Spec) -> Spec:
        return Spec(Int64, x.dims)

    def compute(self, x: Array) -> Array:
        ids = {word: position for position, word in enumerate(self._vocabulary)}
        return np.array([ids.get(word, self.default) for word in x.flat]).reshape(x.shape)

    def lower(self, x: Value) -> Value:
        # Unlike LabelEncoder, this is the same in every version of its domain.
        return x.op(
            "ai.onnx.ml.CategoryMapper",
            to=Int64,
            cats_strings=self._vocabulary,
            cats_int64s=tuple(range(len(self._vocabulary))),
            default_int64=self.default,
        )
