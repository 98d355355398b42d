"""Finding float32 weights that 16 bits hold exactly, as those of a model published in 16 bits.

They are packed in that type and widened as they are read. The results have the same bits, and a
call that is bound by reading its weights, such as a decoder's step, takes about half the time.
"""

from collections.abc import Hashable
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from tensorwright._base.mapping import release
from tensorwright._compiler.graph.nodes import Constant, Node
from tensorwright._compiler.llvm.processor import Processor
from tensorwright._compiler.llvm.types import BFLOAT16, FLOAT16, DType

_VALUES_AT_ONCE = 1 << 16
_FOUND: WeakKeyDictionary[Hashable, list[DType]] = WeakKeyDictionary()


def exact_half(weights: Node, processor: Processor) -> DType | None:
    """The 16-bit type that holds every weight, if the processor widens it quickly."""
    assert isinstance(weights, Constant)
    if weights.key not in _FOUND:
        values = weights.read().ravel("K")
        blocks = np.split(values, range(_VALUES_AT_ONCE, values.size, _VALUES_AT_ONCE))
        found = next(([x] for x, holds in _TESTS.items() if all(map(holds, blocks))), [])
        _FOUND[weights.key] = found
        release(values)
    usable = (x for x in _FOUND[weights.key] if x == BFLOAT16 or processor.converts_float16)
    return next(usable, None)


def _ends_in_zeros(block: NDArray[Any], bits: int) -> bool:
    return not np.bitwise_or.reduce(block.view(np.uint32)) % (1 << bits)


def _is_float16(block: NDArray[Any]) -> bool:
    """Converting there and back would take several times as long."""
    if not (_ends_in_zeros(block, 13) and np.abs(block).max() < 2.0**16):
        return False
    steps = block * np.float32(2.0**24)
    return np.array_equal(steps, np.rint(steps))


_TESTS = {BFLOAT16: lambda block: _ends_in_zeros(block, 16), FLOAT16: _is_float16}
