"""The number formats of dense layers, and which of them a processor has instructions for."""

from __future__ import annotations

from functools import cache
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tensorwright._base.precision import Precision, PrecisionOrMixed
from tensorwright._compiler.graph.block_weights import BlockLayout, BlockWeights
from tensorwright._compiler.graph.building import array_of, fixed_shape
from tensorwright._compiler.graph.nodes import Convolution, Dense, NotCompilable
from tensorwright._compiler.kernels.halves import exact_half
from tensorwright._compiler.llvm.processor import Processor
from tensorwright._compiler.llvm.types import BFLOAT16, FLOAT16, FLOAT32, INT8, INT16, INT32, DType

Layer: TypeAlias = Dense | Convolution

LONGEST_INT16_VECTOR = 46_000
"""Rows and columns are scaled to at most this length, and rounding adds at most half the root of
their size. While both stay under 46,340, no sum of their products can reach 2^31."""
DEEPEST_NARROW_LAYER = 32_768
"""With no more inputs than this, rounding adds 91 to a length, and int8 sums stay under 2^29."""
TILE_ROWS = 6
BLOCK_RECORD_BYTES = 12

Operands: TypeAlias = (
    Precision | Literal["int7", "int16 by int8", "float32 by float16", "float32 by bfloat16"]
)
"""What the product multiplies. Without VNNI, only weights of 7 bits can meet bytes without
saturating. Any others are widened as they are read, and meet int16 tokens."""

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
    method: Literal["int7", "int16 by int8"] | None = None
    """How int8 weights are multiplied on a processor that has no instruction for it."""
    is_exact: bool = False
    """Whether both operands are the file's own integers, so that nothing is rounded or scaled."""
    blocks: BlockLayout | None = None
    """For a file's blocks of weights. `precision` is then that of the tokens alone."""
    held: DType | None = None
    """The narrower type that holds a float32 layer's weights exactly."""

    @property
    def description(self) -> str:
        if self.blocks:
            return f"the file's {self.blocks.bits}-bit blocks with {self.precision} tokens"
        if self.is_exact:
            return "the file's int8"
        if self.held and self.held == INT8:
            return "the file's int8 with float32 pixels"
        return "int8 with int16 tokens" if self.method else self.precision

    @property
    def operands(self) -> Operands:
        if self.held and self.held != INT8:
            return "float32 by float16" if self.held == FLOAT16 else "float32 by bfloat16"
        return self.method or self.precision

    @property
    def dtype(self) -> DType:
        return self.held or _TYPES[self.precision]

    @property
    def token_dtype(self) -> DType:
        return INT16 if self.method == "int16 by int8" else _TYPES[self.precision]

    @property
    def is_integer(self) -> bool:
        """Whether the product gives its sums as integers."""
        return self.precision in ("int16", "int8") and not self.blocks

    @property
    def is_rotated(self) -> bool:
        return self.precision == "int8" and not (self.is_exact or self.blocks)

    @property
    def rotation(self) -> int:
        """How many inputs are mixed before they are rounded to int8, so that none stands out."""
        return 128 if self.inputs % 128 == 0 else 64

    @property
    def depth(self) -> int:
        """The number of inputs, with the zeros that fill the last word or rotation."""
        multiple = self.rotation if self.is_rotated else 4 // self.token_dtype.itemsize
        multiple = self.blocks.size if self.blocks else multiple
        return -(-self.inputs // multiple) * multiple

    @property
    def words(self) -> int:
        return self.depth * self.token_dtype.itemsize // 4

    @property
    def column_bytes(self) -> int:
        """What one column of packed weights takes."""
        if self.blocks:
            return self.depth // self.blocks.size * block_bytes(self.blocks)
        return self.depth * self.dtype.itemsize

    @property
    def scale_offset(self) -> int:
        """Where a narrowed token's scale lies, in bytes after its first value."""
        if self.blocks:  # Each block has a scale of its own, and none lies past this.
            return self.depth + -(-self.depth // self.blocks.size * BLOCK_RECORD_BYTES // 64) * 64
        return -(-self.depth // 64) * 64 * self.token_dtype.itemsize


def block_bytes(layout: BlockLayout) -> int:
    """What one block of one column takes, with its scale and its zero point."""
    return 4 * layout.words + 4 + (0 if layout.zero_type is None else layout.zero_type.itemsize)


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
    if layer.dtype == INT32:
        return _exact_format(processor, layer, inputs)
    if isinstance(layer, Convolution) and layer.has_byte_weights:
        return Format("float32", inputs, held=INT8)
    if isinstance(weights := layer.operands[1], BlockWeights):
        is_allowed = weights.allows_int8 or wanted in ("int8", "mixed")
        is_fast = has_vnni(processor) or (processor.has("avx2") and weights.layout.bits == 4)
        tokens: Precision = "int8" if is_allowed and is_fast else "float32"
        return Format(tokens, inputs, blocks=weights.layout)
    if min(inputs, outputs) < _SMALLEST_NARROW_LAYER or inputs > DEEPEST_NARROW_LAYER:
        return Format("float32", inputs)
    if wanted == "mixed":
        return Format(available("int16" if inputs > outputs else "int8", processor), inputs)
    precision = available(wanted, processor)
    if wanted == "int8" and precision == "int16" and isinstance(layer, Dense):
        return Format("int8", inputs, "int16 by int8")
    if precision == "float32" and isinstance(layer, Dense):
        return Format(precision, inputs, held=exact_half(weights, processor))
    return Format(precision, inputs)


def _exact_format(processor: Processor, layer: Layer, inputs: int) -> Format:
    if available("int8", processor) == "int8":
        return Format("int8", inputs, is_exact=True)
    if processor.is_arm:
        raise NotCompilable("this CPU has no instruction for products of bytes")
    weights = array_of(layer.operands[1])
    is_small = processor.has("avx2") and weights.min() >= -64 and weights.max() <= 64
    return Format("int8", inputs, "int7" if is_small else "int16 by int8", is_exact=True)
