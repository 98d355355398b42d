"""The number formats of dense layers, and which of them a processor has instructions for."""

from __future__ import annotations

from functools import cache
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tensorwright._base.precision import Precision, PrecisionOrMixed
from tensorwright._compiler.graph.building import fixed_shape
from tensorwright._compiler.graph.nodes import Convolution, Dense
from tensorwright._compiler.llvm.processor import Processor
from tensorwright._compiler.llvm.types import BFLOAT16, FLOAT32, INT8, INT16, DType

Layer: TypeAlias = Dense | Convolution

LONGEST_INT16_VECTOR = 46_000
"""Rows and columns are scaled to at most this length, and rounding adds at most half the root of
their size. While both stay under 46,340, no sum of their products can reach 2^31."""
DEEPEST_NARROW_LAYER = 32_768
"""With no more inputs than this, rounding adds 91 to a length, and int8 sums stay under 2^29."""
TILE_ROWS = 6

_SMALLEST_NARROW_LAYER = 32
_TYPES: dict[Precision, DType] = {
    "float32": FLOAT32,
    "int16": INT16,
    "bfloat16": BFLOAT16,
    "int8": INT8,
}


class Format(NamedTuple):
    """How one dense layer's operands are stored. Values are multiplied in 32-bit words."""

    precision: Precision
    inputs: int

    @property
    def dtype(self) -> DType:
        return _TYPES[self.precision]

    @property
    def is_integer(self) -> bool:
        return self.precision in ("int16", "int8")

    @property
    def rotation(self) -> int:
        """How many inputs are mixed before they are rounded to int8, so that none stands out."""
        return 128 if self.inputs % 128 == 0 else 64

    @property
    def depth(self) -> int:
        """The number of inputs, with the zeros that fill the last word or rotation."""
        multiple = self.rotation if self.precision == "int8" else 4 // self.dtype.itemsize
        return -(-self.inputs // multiple) * multiple

    @property
    def words(self) -> int:
        return self.depth * self.dtype.itemsize // 4

    @property
    def scale_offset(self) -> int:
        """Where a narrowed token's scale lies, in bytes after its first value."""
        return -(-self.depth // 64) * 64 * self.dtype.itemsize


@cache
def rotation_signs(size: int) -> NDArray[np.float32]:
    """Sign flips keep same-signed inputs, like GELU's results, out of one Hadamard coefficient."""
    residues = np.arange(1, size + 1) ** 2 % 257
    return np.where(np.isin(np.arange(3, size + 3), residues), 1, -1).astype(np.float32)


def tile_vectors(processor: Processor) -> int:
    """How many vectors wide a tile of sums is. With the operands, it fills the registers."""
    return 4 if processor.vector_registers == 32 else 2


def panel_width(processor: Processor) -> int:
    return tile_vectors(processor) * processor.lanes


def has_vnni(processor: Processor) -> bool:
    return processor.has("avx512vnni" if processor.lanes == 16 else "avxvnni")


def available(wanted: Precision, processor: Processor) -> Precision:
    """`wanted`, or the next more precise format that the processor computes quickly."""
    if wanted == "int8" and (has_vnni(processor) or processor.has("dotprod")):
        return wanted
    if wanted == "bfloat16" and processor.has("avx512bf16") and processor.lanes == 16:
        return wanted
    return "int16" if wanted != "float32" and processor.has("avx2") else "float32"


def int8_offset(processor: Processor) -> int:
    """What is added to int8 activations, since x86 multiplies unsigned by signed bytes."""
    return 0 if processor.is_arm else 128


def choose_format(wanted: PrecisionOrMixed, processor: Processor, layer: Layer) -> Format:
    """A small layer, such as a classifier's last, gains nothing from a narrow format."""
    inputs, outputs = fixed_shape([layer.operands[0].dim(-1), layer.dim(-1)])
    if min(inputs, outputs) < _SMALLEST_NARROW_LAYER or inputs > DEEPEST_NARROW_LAYER:
        return Format("float32", inputs)
    if wanted == "mixed":
        return Format(available("int16" if inputs > outputs else "int8", processor), inputs)
    return Format(available(wanted, processor), inputs)
