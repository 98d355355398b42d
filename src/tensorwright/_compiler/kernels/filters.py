"""Choosing how a convolution is computed, and arranging its weights for that.

A convolution is a sum of dense layers, one for each tap of its window. Winograd's method is 36
dense layers between two transforms. Either way their weights are the columns of one matrix, in the
order `[group][panel][tap][column]`, which is packed as a dense layer's is.
"""

from __future__ import annotations

import math
from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tensorwright._base.mapping import release
from tensorwright._compiler.graph import building
from tensorwright._compiler.graph.nodes import Convolution
from tensorwright._compiler.kernels import transforms
from tensorwright._compiler.kernels.formats import Format, available, tile_vectors
from tensorwright._compiler.kernels.weights import Matrix
from tensorwright._compiler.llvm.processor import Processor
from tensorwright._compiler.llvm.types import CACHE_LINE, FLOAT32, INT8, INT32
from tensorwright._primitives.sizes import evaluate

_USUAL_SIZE = 224
"""Stands in for a picture's height or width, if only a call knows it."""
_FEWEST_INT8_INPUTS = 128
_BYTES_IN_A_STEP = 2.0
"""What memory delivers to a core while it multiplies one vector."""
_TRANSFORM_STEPS = 14
"""The cost of transforming one vector of one position, on either side of Winograd's products."""


class Plan(NamedTuple):
    """One convolution as products."""

    form: Format
    width: int
    """The columns in a panel."""
    taps: int
    """How many dense layers there are."""
    is_winograd: bool = False
    has_zero_points: bool = False

    @property
    def tap_bytes(self) -> int:
        """The size of one tap's weights in one panel."""
        return self.form.column_bytes * self.width

    def panels(self, layer: Convolution) -> int:
        """How many there are in each group."""
        return -(-layer.channels // layer.groups // self.width)


def is_depthwise(layer: Convolution, processor: Processor) -> bool:
    """Whether the inputs of each channel lie in its own vector, and fill at most half of it."""
    is_square = layer.inputs * layer.groups == layer.channels
    return layer.groups > 1 and is_square and processor.lanes // 2 % layer.inputs == 0


def arranged(layer: Convolution, form: Format, processor: Processor) -> tuple[Plan, list[Matrix]]:
    """A plan and its weights. `form` is what a dense layer of the same widths would get.

    Winograd's method needs the direct one's weights too, for the tiles that it cannot compute.
    """
    plans = [_cheapest_plan(layer, form, processor)]
    if plans[0].is_winograd:
        plans.append(_direct_plan(layer, Format("float32", layer.inputs), processor))
    return plans[0], [_matrix(layer, plan) for plan in plans]


def _cheapest_plan(layer: Convolution, form: Format, processor: Processor) -> Plan:
    direct = _direct_plan(layer, form, processor)
    is_usual = [window[:3] for window in layer.windows] == [(3, 1, 1)] * 2
    if not is_usual or layer.groups > 1 or layer.has_few_inputs or layer.has_byte_weights:
        return direct
    # The transforms magnify rounding errors too much for int8.
    precision = available("int16", processor) if direct.form.is_integer else "float32"
    winograd = Plan(Format(precision, layer.inputs), direct.width, transforms.POSITIONS, True)
    return min(direct, winograd, key=lambda plan: _cost(layer, plan, processor))


def _direct_plan(layer: Convolution, form: Format, processor: Processor) -> Plan:
    vectors, most = -(-layer.channels // layer.groups // processor.lanes), tile_vectors(processor)
    widths = range(most, 1, -1) if vectors > 1 else [1]
    width = min(widths, key=lambda width: -vectors % width) * processor.lanes
    run = layer.windows[-1].taps if layer.has_few_inputs else 1
    if layer.has_byte_weights:
        form = form._replace(inputs=layer.inputs * run)
        return Plan(form, width, layer.taps // run, has_zero_points=layer.has_zero_points)
    if layer.has_few_inputs:
        return Plan(Format("float32", layer.inputs * run), width, layer.taps // run)
    precision = form.precision
    if precision == "bfloat16" or (precision == "int8" and not _bears_int8(layer)):
        precision = available("int16", processor)
    return Plan(
        Format(precision if layer.groups == 1 else "float32", layer.inputs), width, layer.taps
    )


def _bears_int8(layer: Convolution) -> bool:
    """Two kinds of layer cause nearly all of int8's error in a ResNet, and gain least from it.

    They are the narrow ones behind the stem, and the pointwise ones that write the residual stream.
    """
    return layer.inputs >= _FEWEST_INT8_INPUTS and (layer.taps > 1 or layer.inputs > layer.channels)


def _cost(layer: Convolution, plan: Plan, processor: Processor) -> float:
    """Roughly how many multiplications of vectors one picture is worth."""
    usual: dict[str, int] = defaultdict(lambda: _USUAL_SIZE)
    side = transforms.SIDE if plan.is_winograd else 1
    sides = (max(evaluate(layer.dim(axis), usual), 1) for axis in layer.window_axes)
    tokens = math.prod(-(-length // side) for length in sides)
    weights = plan.panels(layer) * plan.taps * plan.tap_bytes
    cost = max(tokens * weights / (4 * processor.lanes), weights / _BYTES_IN_A_STEP)
    vectors = tokens * plan.taps * (layer.inputs + layer.channels) / processor.lanes
    return cost + plan.is_winograd * vectors * _TRANSFORM_STEPS


def _matrix(layer: Convolution, plan: Plan) -> Matrix:
    groups, panels, inputs = layer.groups, plan.panels(layer), plan.form.inputs

    def read() -> NDArray[Any]:
        weights = stored = _by_tap(layer)
        if plan.is_winograd:
            weights = transforms.of_filters(weights)
        weights = weights.reshape(groups, -1, plan.taps, inputs)
        if missing := panels * plan.width - weights.shape[1]:
            weights = np.pad(weights, [(0, 0), (0, missing), (0, 0), (0, 0)])
        columns = weights.reshape(-1, plan.width, plan.taps, inputs).transpose(0, 2, 1, 3)
        matrix = columns.reshape(-1, inputs).T
        release(stored)
        return matrix

    shape = inputs, groups * panels * plan.taps * plan.width
    key = building.content_key("filters", layer.operands[1], layer.channels, groups, plan)
    return Matrix(key, read, shape[1], plan.form, plan.width)


def padding_bytes(layer: Convolution, plan: Plan) -> int:
    """So many zeros stand for a pixel, as floats or narrowed with its scale, or for a bias."""
    pixel = max(layer.groups * plan.form.inputs * 4, plan.form.scale_offset + CACHE_LINE)
    return max(pixel, plan.width * 4)


def column_constants(layer: Convolution, plan: Plan, processor: Processor) -> list[NDArray[Any]]:
    """The bias, and then any zero points, for each column of each panel."""
    bias, *zeros = _of_channels(layer)
    if plan.form.is_exact and processor.is_arm:  # Its pixels were made signed.
        steps = _by_tap(layer).astype(INT32) - (zeros[0][:, None, None] if zeros else 0)
        bias = bias + 128 * steps.sum(axis=(1, 2), dtype=INT32)
    missing = plan.panels(layer) * plan.width - layer.channels // layer.groups
    grouped = (x.reshape(layer.groups, -1) for x in (bias, *zeros))
    return [np.pad(x, [(0, 0), (0, missing)]).ravel() for x in grouped]


def depthwise_constants(layer: Convolution, lanes: int) -> list[NDArray[Any]]:
    """The weights as `[vector][each tap's inputs][lane]`, the bias, and then any zero points."""
    missing = -layer.channels % lanes
    weights = _by_tap(layer).reshape(layer.channels, -1)
    vectors = np.pad(weights, [(0, missing), (0, 0)]).reshape(-1, lanes, weights.shape[1])
    ordered = vectors.transpose(0, 2, 1).astype(INT8 if layer.has_byte_weights else FLOAT32)
    return [ordered.ravel(), *(np.pad(x, (0, missing)) for x in _of_channels(layer))]


def _of_channels(layer: Convolution) -> list[NDArray[Any]]:
    """The bias and any zero points, in the type of the sums."""
    arrays = map(building.array_of, layer.operands[2 : 3 + layer.has_zero_points])
    return [np.broadcast_to(x, layer.channels).astype(layer.dtype) for x in arrays]


def _by_tap(layer: Convolution) -> NDArray[Any]:
    """The weights as `[outputs, taps, inputs]`."""
    weights = building.array_of(layer.operands[1])
    return weights.reshape(layer.channels, layer.inputs, layer.taps).transpose(0, 2, 1)
