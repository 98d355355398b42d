"""`Binary`: a network's machine code and packed weights, with the steps for any set of outputs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import cache, lru_cache, partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tensorwright._compiler.graph.nodes import times
from tensorwright._compiler.kernels.dense import DenseKernel
from tensorwright._compiler.kernels.formats import Format, Layer
from tensorwright._compiler.kernels.frame import Tables
from tensorwright._compiler.kernels.kernel import Kernel, Routines
from tensorwright._compiler.kernels.layouts import Buffer, factored
from tensorwright._compiler.kernels.windows import SlidingKernel
from tensorwright._compiler.llvm import jit
from tensorwright._compiler.llvm.assembly import module_text
from tensorwright._compiler.llvm.processor import Processor
from tensorwright._compiler.lowering import Lowering
from tensorwright._compiler.network import Network
from tensorwright._compiler.passes.memory import Need, plan_memory
from tensorwright._compiler.placements import Placement
from tensorwright._compiler.runtime.background import in_background
from tensorwright._compiler.runtime.buffers import address_of
from tensorwright._compiler.runtime.records import WORD
from tensorwright._primitives.sizes import Size, symbols


class Steps(NamedTuple):
    """What computes some outputs."""

    records: NDArray[np.int64]
    words: tuple[int, int, int]
    """What a request says of the records: their address, count and size."""
    outputs: tuple[str, ...]
    """All that the steps write, which may be more than was asked for."""


class Binary:
    """An input is contiguous, unless it has one of the `placements`."""

    def __init__(
        self,
        network: Network,
        processor: Processor,
        format_of: Callable[[Layer], Format],
        placements: Mapping[str, Placement] | None = None,
    ) -> None:
        self.network, self.processor, self.format_of = network, processor, format_of
        self.placements = placements or {}
        lowering = Lowering(network, processor, format_of, self.placements)
        self.kernels, self._weights = lowering.kernels, lowering.weights
        self._checks = {n: lowering.checks[network.roots[n]] for n in network.failures}
        uses = [kernel.buffers for kernel in self.kernels]
        needs = {x: _need(x) for used in uses for x in used if x.space == "arena"}
        self._offsets, regions = plan_memory(uses, needs)
        extents = (factored(kernel.work.units)[1] for kernel in self.kernels)
        names = symbols(*(dim for shape in network.input_shapes.values() for dim in shape))
        self.tables = Tables(
            tuple(sorted(names - {network.batch})),
            tuple(dict.fromkeys([1, *extents, *(factored(x.row_size)[1] for x in needs)])),
            tuple(symbol for x in self.placements.values() for symbol in x.symbols),
        )
        self.region_units = [regions.get(extent, 0) for extent in self.tables.extents]
        """For each extent, the bytes of arena that a unit of it takes."""
        self.scratch_bytes = max((kernel.scratch_bytes for kernel in self.kernels), default=0)
        callers = (x for used in uses for x in used if x.space in ("input", "output"))
        self.arrays = list({(x.space, x.name): None for x in callers})
        """The caller's arrays that some kernel reads or writes."""
        self._signatures = {kernel: kernel.signature() for kernel in self.kernels}
        self._distinct = {signature: kernel for kernel, signature in self._signatures.items()}
        self.steps = lru_cache(maxsize=64)(self._steps)

    @property
    def tokens(self) -> tuple[int, Size]:
        """How many tokens a row has in most layers, as a number times an extent.

        Pixels count first, since the dense layers of a convolutional network see one token a row.
        """
        counts = [times(*x.layer.shape[:-1]) for x in self.kernels if isinstance(x, SlidingKernel)]
        counts = counts or [x.work.units for x in self.kernels if isinstance(x, DenseKernel)]
        return factored(max(counts, key=counts.count, default=1))

    @property
    def operations(self) -> list[Size]:
        """Terms that add up to a rough count of a row's arithmetic, products aside."""
        computed = (x for kernel in self.kernels for x in kernel.expression.nodes)
        return [times(n, *shape) for shape, n in Counter(x.shape for x in computed).items()]

    @property
    def routines(self) -> list[Routines]:
        return list(dict.fromkeys(x.routines for x in self.kernels if x.routines))

    def text(self) -> str:
        """The assembly of the model's own kernels."""
        kernels = enumerate(self._distinct.values())
        return module_text({f"kernel{at}": kernel.assembly(self.tables) for at, kernel in kernels})

    def load(self) -> None:
        """Compile the kernels into this process, and meanwhile pack the weights."""
        with in_background(partial(jit.shared_code, text := self.text(), self.processor)):
            self._weights.pack()
        self._code = jit.shared_code(text, self.processor)
        addresses = {
            key: self._code.address(f"kernel{at}") for at, key in enumerate(self._distinct)
        }
        records = [self._record(x, addresses[self._signatures[x]]) for x in self.kernels]
        self._records = np.zeros((len(records), max(map(len, records), default=0)), np.int64)
        for target, record in zip(self._records, records, strict=True):
            target[: len(record)] = record

    def _record(self, kernel: Kernel, address: int) -> list[int]:
        units, *division = kernel.work
        number, extent = factored(units)
        check = next((number for number, x in self._checks.items() if x is kernel), 0)
        head = [address, self.tables.total_column(extent) * WORD, number, *division]
        routines = address_of(loaded(kernel.routines, self.processor)[1]) if kernel.routines else 0
        return [*head, routines, check, *map(self._argument, kernel.buffers)]

    def _argument(self, buffer: Buffer) -> int:
        if buffer.array is not None:
            return address_of(buffer.array)
        if buffer.space == "arena":
            return self._offsets[buffer]
        return self.tables.first_array + self.arrays.index((buffer.space, buffer.name))

    def _steps(self, outputs: Sequence[str]) -> Steps:
        needed: set[Buffer] = set()
        failures, chosen = self.network.failures, []
        checks = {x for n, x in self._checks.items() if not failures[n].outputs.isdisjoint(outputs)}
        for position, kernel in reversed(list(enumerate(self.kernels))):
            target = kernel.target.buffer
            is_asked_for = target.space == "output" and target.name in outputs
            if is_asked_for or target in needed or kernel in checks:
                chosen.append(position)
                needed.update(kernel.buffers)
        written = {buffer.name for buffer in needed if buffer.space == "output"}
        records = self._records[chosen[::-1]]
        words = address_of(records), len(records), records.strides[0]
        return Steps(records, words, tuple(written.union(outputs)))


@cache
def loaded(routines: Routines, processor: Processor) -> tuple[jit.MachineCode, NDArray[np.int64]]:
    """The routines' code, and the table of their addresses."""
    code = jit.shared_code(routines.text, processor)
    return code, np.array([code.address(name) for name in routines.names], np.int64)


def _need(buffer: Buffer) -> Need:
    number, extent = factored(buffer.row_size)
    return Need(extent, number * buffer.dtype.itemsize)
