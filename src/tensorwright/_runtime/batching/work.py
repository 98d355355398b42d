"""How much work a row is, and how much of it makes a good batch.

Work is an estimate of the bytes in a batch's widest activation. A batch is fastest when that
stays near the cache, yet has enough positions for a matrix product to reuse its weights. The
estimate uses shapes alone, so the same rows always make the same batches.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tensorwright._model.footprint import Footprint
from tensorwright._tensor import Field
from tensorwright._tensor.incoming import Array
from tensorwright.dtypes import Int32OrInt64

_FLOAT_BYTES = 4
_CACHE_BYTES = 2 << 20
_POSITIONS_FOR_REUSE = 384
_MOST_ROWS = 16384
_PEAK_PER_WORK = 32
"""All of a batch's values together may take this many times its budget."""


@dataclass(frozen=True)
class WorkModel:
    """Sizes batches for one model."""

    width: int = 1
    """The number of values that the model keeps for each position, such as a token."""
    scale: float = 1.0
    """Tuning's correction to the size of a batch."""
    footprint: Footprint | None = None

    @property
    def budget(self) -> float:
        """The work in one batch."""
        return self.scale * max(_CACHE_BYTES, _POSITIONS_FOR_REUSE * self.width * _FLOAT_BYTES)

    def of_row(self, fields: Mapping[str, Field], shapes: Mapping[str, tuple[int, ...]]) -> float:
        """The work in a row whose inputs have these shapes."""
        values = sum(map(math.prod, shapes.values()))
        positions = max((_positions(fields[name], shapes[name]) for name in shapes), default=1)
        work = max(_FLOAT_BYTES * max(values, positions * self.width), self.budget / _MOST_ROWS)
        if work <= self.budget or not (self.footprint and self.footprint.knows_outputs):
            return work
        # Pictures and sound shrink before their widest layer, which has far fewer positions.
        need = self.footprint.of({name: (1, *shape) for name, shape in shapes.items()})
        return min(work, max(need.peak, self.budget))

    def of_memory(self, shapes: Mapping[str, tuple[int, ...]]) -> float:
        """The least work that a call for one row counts as, so that batches fit in memory."""
        if self.footprint is None:
            return 0
        need = self.footprint.of(shapes)
        return max(sum(need.outputs.values()), need.peak / _PEAK_PER_WORK)


def _positions(field: Field, shape: tuple[int, ...]) -> int:
    """Each id is looked up as a position of its own; other inputs have one for each open index."""
    if issubclass(field.dtype, Int32OrInt64):
        return math.prod(shape)
    dims = reversed(field.shape.dims or ())
    sizes = zip(reversed(shape), dims, strict=False)
    return math.prod(size for size, dim in sizes if not isinstance(dim, int))


def string_bytes(arrays: Mapping[Any, Array]) -> int:
    """The bytes in the strings of some arrays."""
    elements = (x for array in arrays.values() if array.dtype.hasobject for x in array.flat)
    return sum(len(x) for x in elements if isinstance(x, bytes))
