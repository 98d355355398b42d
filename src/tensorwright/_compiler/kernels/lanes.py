"""Attention's inner loops, which work on queries that lie across the lanes of a few vectors.

An *area* of scratch memory holds `VECTORS` vectors for each of some features or keys.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache

from tensorwright._compiler.kernels.kernel import Routines
from tensorwright._compiler.kernels.product import choose_tile
from tensorwright._compiler.kernels.spans import Span, partial_span
from tensorwright._compiler.llvm.assembly import Assembly, Register, module_text, select
from tensorwright._compiler.llvm.processor import Processor
from tensorwright._compiler.llvm.types import FLOAT32

VECTORS = 3
KEYS_IN_A_BLOCK = 64
LOWEST = -3.4028234663852886e38
"""A running peak starts here and not at -inf, so that hidden keys get weights of 0, not NaN."""
TO_LANES, FROM_LANES, MULTIPLY = range(3)


def slot_bytes(processor: Processor) -> int:
    """The size of one feature or key in an area."""
    return VECTORS * processor.lanes * 4


@cache
def attention_routines(processor: Processor) -> Routines:
    """`TO_LANES` and `FROM_LANES` take `(lines, line bytes, count, width, area)`.

    `MULTIPLY` takes `(vectors, x, row bytes, step bytes, rows, area, depth, sums, resumes)`, and
    makes each row of the area `sums` the sum over `depth` steps of `x[row, step] * area[step]`.
    """
    tiles = {f"tile{n}": _tile(processor, n) for n in range(1, VECTORS + 1)}
    multiply = Assembly(processor, 9)
    vectors, *arguments = multiply.parameters
    multiply.call(choose_tile(vectors, VECTORS), *arguments)
    entries = {
        "to_lanes": _transposer(processor, to_lanes=True),
        "from_lanes": _transposer(processor, to_lanes=False),
        "multiply": multiply,
    }
    return Routines(module_text({**entries, **tiles}), tuple(entries))


def _tile(processor: Processor, vectors: int) -> Assembly:
    code, lanes, slot = Assembly(processor, 8), processor.lanes, slot_bytes(processor)
    x, row_bytes, step_bytes, rows, area, depth, sums, resumes = code.parameters
    together, zero = processor.vector_registers // 4, code.constant(0)
    with code.loop(0, rows, together) as first:
        # Rows past the last repeat it, and their sums land in the area's spare slots.
        starts = [x + (first + at).at_most(rows - 1) * row_bytes for at in range(together)]
        base = sums + first * slot
        places = [
            base + (r * slot + v * lanes * 4) for r in range(together) for v in range(vectors)
        ]

        def step(line: Register, state: Sequence[Register]) -> list[Register]:
            offset, *totals = state
            columns = [code.load(line + at * lanes * 4, FLOAT32, lanes) for at in range(vectors)]
            shared = offset.opaque()
            factors = (code.load(start + shared, FLOAT32).repeated(lanes) for start in starts)
            pairs = ((factor, column) for factor in factors for column in columns)
            updated = [
                a.intrinsic("fmuladd", b, c) for (a, b), c in zip(pairs, totals, strict=True)
            ]
            return [offset + step_bytes, *updated]

        def resume(_: Register, state: Sequence[Register]) -> list[Register]:
            return [code.load(place, FLOAT32, lanes) for place in places]

        zeros = [code.constant(0, FLOAT32, lanes)] * len(places)
        earlier = code.count(zero, resumes.at_most(1), 1, resume, zeros)
        totals = code.count(area, area + depth * slot, slot, step, [zero, *earlier])[1:]
        for place, total in zip(places, totals, strict=True):
            code.store(place, total)
    return code


def _transposer(processor: Processor, *, to_lanes: bool) -> Assembly:
    code, lanes, slot = Assembly(processor, 5), processor.lanes, slot_bytes(processor)
    lines, line_bytes, count, width, area = code.parameters
    with code.loop(0, count, lanes) as first, code.loop(0, width, lanes) as feature:
        span = Span(code.constant(0), lanes, partial_span(feature, width, lanes).mask)
        # Lanes past the last line repeat its address.
        line, last = (lines + at * line_bytes + feature.opaque() * 4 for at in (first, count - 1))
        addresses = [line]
        for _ in range(lanes - 1):
            addresses.append(select(addresses[-1].equals(last), last, addresses[-1] + line_bytes))
        corner = (area + feature * slot + first * 4).opaque()
        slots = [corner + at * slot for at in range(lanes)]
        if to_lanes:
            square = transposed([span.load(address, FLOAT32) for address in addresses])
            for place, vector in zip(slots, square, strict=True):
                code.store(place, vector)
        else:
            square = transposed([code.load(place, FLOAT32, lanes) for place in slots])
            # Backward, so that the last line's own values are written last.
            for address, vector in reversed(list(zip(addresses, square, strict=True))):
                span.store(address, vector)
    return code


def transposed(vectors: list[Register]) -> list[Register]:
    """A square of values, by one round of interleaving for each doubling of its side."""
    size, half = len(vectors), len(vectors) // 2
    orders = [[start + lane // 2 + lane % 2 * size for lane in range(size)] for start in (0, half)]
    for _ in range(size.bit_length() - 1):
        pairs = zip(vectors[:half], vectors[half:], strict=True)
        vectors = [low.shuffled(order, high).pinned() for low, high in pairs for order in orders]
    return vectors
