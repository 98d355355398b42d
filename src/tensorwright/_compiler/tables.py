"""Holding a large lookup table once, and no wider than the precision asks.

A language model's output layer is often its table of embeddings, transposed. Such a table is read
out of that layer's packed weights. Any other is rounded, with a scale for each entry.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from tensorwright._base.mapping import release
from tensorwright._base.precision import PrecisionOrMixed
from tensorwright._compiler.graph import building, nodes
from tensorwright._compiler.graph.building import apply, converted, number, reshaped
from tensorwright._compiler.graph.nodes import Constant, Dense, Gather, Node
from tensorwright._compiler.graph.translation import transposition_key
from tensorwright._compiler.graph.traversal import ordered, rewrite, users_of
from tensorwright._compiler.kernels.formats import Format, choose_format, panel_width
from tensorwright._compiler.kernels.layouts import Buffer, Layout, contiguous_strides
from tensorwright._compiler.kernels.packing import Packed, rotation_matrix
from tensorwright._compiler.llvm.processor import Processor
from tensorwright._compiler.llvm.types import FLOAT32, INT8, INT16, INT64, DType
from tensorwright._compiler.network import Network
from tensorwright._compiler.runtime.background import share_out

_LEAST_VALUES = 1 << 20
_VALUES_AT_ONCE = 1 << 17
"""So that the passes over some entries stay in the cache."""


@dataclass(frozen=True, eq=False, repr=False)
class PackedPart(Node):
    """Memory that packing fills for the dense layer whose weights are `source`."""

    source: Node
    part: Literal["panels", "scales"]

    def within(self, packed: Packed) -> Layout:
        """The array is the layer's own and not a view, so that a stored binary has it once."""
        buffer = Buffer("constant", self.dtype, 0, array=getattr(packed, self.part))
        return Layout(buffer, self.shape, contiguous_strides(self.shape))


def with_narrow_tables(
    network: Network, precision: PrecisionOrMixed, processor: Processor, threads: int = 1
) -> Network:
    everything = ordered(network.roots.values())
    matrices = ((x.operands[1], x) for x in everything if isinstance(x, Dense))
    layers = {x.key: layer for x, layer in matrices if type(x) is Constant and x.dtype == FLOAT32}
    users = users_of(everything)
    tables = {
        x: layers.get(transposition_key(x))
        for x in everything
        if _is_large_table(x) and all(_looks_up_entries(user, x) for user in users[x])
    }
    tables = {x: tied for x, tied in tables.items() if tied or (precision != "float32" and layers)}

    def narrowed(node: Node) -> Node | None:
        if not (isinstance(node, Gather) and node.operands[0] in tables):
            return None
        if layer := tables[node.operands[0]]:
            form = choose_format(precision, processor, layer)
            return _from_panels(node, layer.operands[1], form, panel_width(processor))
        return _from_rounded(node, *rounded(node.operands[0]))

    rounded = cache(lambda table: _rounded(table, INT8 if precision == "int8" else INT16, threads))
    return replace(network, roots=rewrite(network.roots, narrowed)) if tables else network


def _is_large_table(node: Node) -> bool:
    is_matrix = type(node) is Constant and node.dtype == FLOAT32 and len(node.shape) == 2
    return is_matrix and math.prod(building.fixed_shape(node.shape)) >= _LEAST_VALUES


def _looks_up_entries(node: Node, table: Node) -> bool:
    is_lookup = isinstance(node, Gather) and node.sources == (None, -1)
    return is_lookup and node.operands[0] is table and node.operands[1].dim(-1) == 1


def _scales_of(scales: Node, ids: Node) -> Node:
    return Gather((scales, ids), ids.shape, FLOAT32, (None,))


def _from_rounded(lookup: Gather, values: Node, scales: Node) -> Node:
    ids = lookup.operands[1]
    found = Gather((values, ids), lookup.shape, values.dtype, lookup.sources)
    return apply("Multiply", converted(found, FLOAT32), _scales_of(scales, ids))


def _rounded(table: Node, dtype: DType, threads: int) -> tuple[Node, Node]:
    """A table of whole numbers, and what each of its entries is a multiple of."""

    @cache
    def read() -> tuple[NDArray[Any], NDArray[Any]]:
        floats = building.array_of(table)
        values, scales = np.empty(floats.shape, dtype), np.empty(len(floats), FLOAT32)
        step = max(_VALUES_AT_ONCE // floats.shape[1], 1)

        def fill(first: int) -> None:
            part = floats[entries := slice(first, first + step)]
            work = np.abs(part)
            largest = np.maximum(work.max(axis=1), np.float32(2.0**-100))
            scales[entries] = np.where(np.isfinite(largest), largest / np.iinfo(dtype).max, np.nan)
            with np.errstate(all="ignore"):
                values[entries] = np.rint(np.divide(part, scales[entries, None], work), work)
            release(part)

        share_out(fill, iter(range(0, len(floats), step)), threads)
        return values, scales

    def part(at: int, shape: nodes.Shape, kind: DType) -> Node:
        key = building.content_key("rounded table", table, dtype, at)
        return building.constant(shape, kind, lambda: read()[at], key)

    return part(0, table.shape, dtype), part(1, table.shape[:1], FLOAT32)


def _from_panels(lookup: Gather, weights: Node, form: Format, panel: int) -> Node:
    """An entry is one column of one panel."""
    (entries, width), ids = building.fixed_shape(lookup.operands[0].shape), lookup.operands[1]
    ids = building.from_start(ids, entries)
    outer, in_word = lookup.shape[:-1], form.depth // form.words
    places = [
        reshaped(apply(function, ids, number(panel, INT64)), (*ids.shape, 1))
        for function in ("FloorDivide", "Remainder")
    ]
    shape = -(-entries // panel), form.words, panel, in_word
    panels = PackedPart((), shape, form.dtype, weights, "panels")
    words = Gather(
        (panels, *places), (*outer, form.words, in_word), form.dtype, (None, -2, None, -1)
    )
    values = reshaped(converted(words, FLOAT32), (*outer, form.depth))
    if form.is_integer:
        scales = PackedPart((), (entries,), FLOAT32, weights, "scales")
        values = apply("Multiply", values, _scales_of(scales, ids))
    if form.is_rotated:
        groups = reshaped(values, (*outer, form.depth // form.rotation, 1, form.rotation))
        inverse = building.array_constant(rotation_matrix(form.rotation).T / form.rotation)
        sums = building.reduced("Sum", apply("Multiply", groups, inverse), [-1])
        values = reshaped(sums, (*outer, form.depth))
    return building.sliced(values, -1, 0, width)
