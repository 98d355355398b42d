"""`Binary`: a network's kernels and the plan of its memory, from which its image is made."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from numpy.typing import NDArray

from tensorwright._base import progress
from tensorwright._compiler.graph.nodes import times
from tensorwright._compiler.image import Functions, Image, KernelCall
from tensorwright._compiler.kernels.dense import DenseKernel
from tensorwright._compiler.kernels.formats import Format, Layer
from tensorwright._compiler.kernels.kernel import Kernel, Routines
from tensorwright._compiler.kernels.layouts import Buffer, factored
from tensorwright._compiler.kernels.lines import LinesKernel
from tensorwright._compiler.kernels.windows import SlidingKernel
from tensorwright._compiler.llvm import jit
from tensorwright._compiler.llvm.assembly import Assembly, module_text
from tensorwright._compiler.llvm.processor import Processor
from tensorwright._compiler.lowering import Lowering
from tensorwright._compiler.network import Network
from tensorwright._compiler.passes.memory import Need, plan_memory
from tensorwright._compiler.placements import Placement
from tensorwright._compiler.runtime.requests import WORD, Tables
from tensorwright._primitives.sizes import Size, symbols

_LINES_IN_A_MODULE = 1000
"""About 50 ms of LLVM's time. Each module costs 3 ms more, and threads compile one each."""


class Binary:
    """An input is contiguous, unless it has one of the `placements`. `threads` compile it."""

    def __init__(
        self,
        network: Network,
        processor: Processor,
        format_of: Callable[[Layer], Format],
        placements: Mapping[str, Placement] | None = None,
        threads: int = 1,
    ) -> None:
        self.network, self.processor, self.format_of = network, processor, format_of
        self.placements, self._threads = placements or {}, threads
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
        self._region_units = tuple(regions.get(extent, 0) for extent in self.tables.extents)
        callers = (x for used in uses for x in used if x.space in ("input", "output"))
        self.arrays = list({(x.space, x.name): None for x in callers})
        """The caller's arrays that some kernel reads or writes."""
        self._signatures = {kernel: kernel.signature() for kernel in self.kernels}
        self._distinct = {signature: kernel for kernel, signature in self._signatures.items()}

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

    def modules(self) -> Iterator[str]:
        """The assembly of the model's own kernels, a few at a time."""
        functions: dict[str, Assembly] = {}
        # A network spends its time in routines, and x86 adds a scaled counter to an address freely.
        may_hide = self.network.has_products and not self.processor.is_arm
        for at, kernel in enumerate(
            progress.counted("Writing kernels", [*self._distinct.values()])
        ):
            hides = may_hide and isinstance(kernel, DenseKernel | SlidingKernel | LinesKernel)
            functions[f"kernel{at}"] = kernel.assembly(self.tables, hides_counters=hides)
            if sum(x.line_count for x in functions.values()) >= _LINES_IN_A_MODULE:
                yield module_text(functions)
                functions = {}
        if functions:
            yield module_text(functions)

    def load(self) -> None:
        """Compile the kernels, and meanwhile pack the weights. The result is `image`."""

        def started(text: str) -> jit.Compilation:
            (compilation := jit.compilation(text, self.processor)).start(self._threads)
            return compilation

        shared = {routines: started(routines.text) for routines in self.routines}
        own = list(map(started, self.modules()))
        self._weights.pack(self._threads)
        code = tuple(x.object_file() for x in progress.counted("Compiling kernels", own))
        routines = {x: Functions((found.object_file(),), x.names) for x, found in shared.items()}
        names = tuple(f"kernel{at}" for at in range(len(self._distinct)))
        functions = {signature: at for at, signature in enumerate(self._distinct)}
        numbers: dict[object, int] = {array: at for at, array in enumerate(self.arrays)}

        def number(buffer: Buffer) -> int:
            key = (buffer.space, buffer.name) if buffer.space in ("input", "output") else buffer
            return numbers.setdefault(key, len(numbers))

        self.image = Image(
            self.network.interface,
            Functions(code, names),
            tuple(
                self._call(x, functions[signature], x.routines and routines[x.routines], number)
                for x, signature in self._signatures.items()
            ),
            self.tables,
            tuple(self.arrays),
            {name: _length_after(x) for name, x in self.placements.items()},
            self._region_units,
            max((kernel.scratch_bytes for kernel in self.kernels), default=0),
            self.tokens,
            tuple(self.operations),
        )

    def _call(
        self,
        kernel: Kernel,
        function: int,
        routines: Functions | None,
        number: Callable[[Buffer], int],
    ) -> KernelCall:
        units, *division = kernel.work
        count, extent = factored(units)
        coefficients = (number for x in kernel.layouts for number in x.open_terms.values())
        return KernelCall(
            function,
            (self.tables.total_column(extent) * WORD, count, *division),
            routines,
            next((check for check, x in self._checks.items() if x is kernel), 0),
            (*map(self._argument, kernel.buffers), *coefficients),
            frozenset(number(x.buffer) for x in kernel.targets),
            frozenset(map(number, kernel.buffers)),
        )

    def _argument(self, buffer: Buffer) -> int | NDArray[Any]:
        if buffer.array is not None:
            assert buffer.array.flags.c_contiguous  # Or storing it would move its elements.
            return buffer.array
        if buffer.space == "arena":
            return self._offsets[buffer]
        return self.tables.first_array + self.arrays.index((buffer.space, buffer.name))


def _length_after(placement: Placement) -> Size | None:
    return next((joined.dim(-2) for joined in placement.appends), None)


def _need(buffer: Buffer) -> Need:
    number, extent = factored(buffer.row_size)
    return Need(extent, number * buffer.dtype.itemsize)
