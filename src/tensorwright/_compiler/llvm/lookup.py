"""Looking bytes up in a table of 256 bytes."""

from __future__ import annotations

from tensorwright._compiler.llvm.assembly import Register, select
from tensorwright._compiler.llvm.conversion import cast
from tensorwright._compiler.llvm.types import INT32, INT64, UINT8


def look_up(table: Register, indices: Register) -> Register:
    """On x86, permutations fetch the word that holds each entry, from the table in registers."""
    code, lanes = table.code, table.code.processor.lanes
    if indices.lanes > lanes:
        half = indices.lanes // 2
        low, high = (look_up(table, indices.part(at, half)) for at in (0, half))
        return low.shuffled(range(2 * half), high)
    if indices.lanes < lanes or not code.processor.has("avx2"):
        return code.gather(table.repeated(indices.lanes) + cast(indices, INT64), UINT8)
    wide = cast(indices, INT32)
    words = wide >> 2
    vectors = [code.load(table + at, INT32, lanes) for at in range(0, 256, 4 * lanes)]
    if lanes == 16:
        pairs = zip(vectors[::2], vectors[1::2], strict=True)
        found = [code.intrinsic("x86.avx512.vpermi2var.d.512", a, a, words, b) for a, b in pairs]
    else:
        found = [code.intrinsic("x86.avx2.permd", x, x, words) for x in vectors]
    while found[1:]:  # Each of an index's upper bits is moved to the sign, and picks half of them.
        is_odd = wide * (len(found) << 23) < 0
        found = [select(is_odd, *pair) for pair in zip(found[1::2], found[::2], strict=True)]
    return cast(found[0] >> ((wide & 3) << 3), UINT8)
