"""`Image`: all that calls need of a compiled network, as plain data that can be stored.

Importing this loads nothing of the compiler proper, and nothing of ONNX.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tensorwright._base.forks import cached_property
from tensorwright._compiler.llvm import jit
from tensorwright._compiler.llvm.types import DType
from tensorwright._compiler.runtime.buffers import address_of

if TYPE_CHECKING:
    from tensorwright._compiler.runtime.requests import Tables
    from tensorwright._primitives.input_sizes import InputSizes
    from tensorwright._primitives.sizes import Size


class Padding(NamedTuple):
    """Where a row ends, and the outputs that nothing after that can reach."""

    mask: str
    length: str
    outputs: frozenset[str]


class Failure(NamedTuple):
    """What a check reports, and the outputs that cannot be computed without it."""

    message: str
    outputs: frozenset[str]


@dataclass(frozen=True, eq=False)
class Interface:
    """A network as its callers see it."""

    input_sizes: InputSizes
    input_types: Mapping[str, DType]
    input_shapes: Mapping[str, tuple[Size, ...]]
    """Of some inputs, nothing but the shape is read."""
    output_types: Mapping[str, DType]
    output_shapes: Mapping[str, tuple[Size, ...]]
    failures: Mapping[int, Failure]
    requirements: tuple[Size, ...]
    """Sizes that must not be negative."""
    has_products: bool
    batch: str | None
    """The symbol that counts independent rows."""
    padding: Padding | None


class Functions(NamedTuple):
    """Some functions of some object files."""

    code: tuple[bytes, ...]
    names: tuple[str, ...]


class KernelCall(NamedTuple):
    """A step, before the addresses of this process are known."""

    function: int
    """Its position among the image's `kernels`."""
    work: tuple[int, ...]
    routines: Functions | None
    check: int
    arguments: tuple[int | NDArray[Any], ...]
    """An array stands for its address."""
    targets: frozenset[int]
    buffers: frozenset[int]
    """Those that it reads or writes. The first numbers are positions in the image's `arrays`."""


class Steps(NamedTuple):
    """What computes some outputs."""

    records: NDArray[np.int64]
    words: tuple[int, int, int]
    """What a request says of the records: their address, count and size."""
    outputs: tuple[str, ...]
    """All that the steps write, which may be more than was asked for."""


@dataclass(frozen=True, eq=False)
class Image:
    """Machine code, packed weights and steps. They are linked into a process on first use."""

    interface: Interface
    kernels: Functions
    calls: tuple[KernelCall, ...]
    tables: Tables
    arrays: tuple[tuple[str, str], ...]
    """The caller's arrays that some kernel reads or writes, each as its side and its name."""
    placed: Mapping[str, Size | None]
    """The inputs that are not contiguous, with the length that a call's appending leaves each."""
    region_units: tuple[int, ...]
    """For each extent, the bytes of arena that a unit of it takes."""
    scratch_bytes: int
    tokens: tuple[int, Size]
    """How many tokens a row has in most layers, as a number times an extent."""
    operations: tuple[Size, ...]
    """Terms that add up to a rough count of a row's arithmetic, products aside."""

    def __getstate__(self) -> dict[str, object]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @cached_property
    def steps(self) -> Callable[[tuple[str, ...]], Steps]:
        """The steps for a set of outputs."""
        return lru_cache(maxsize=64)(_Linked(self).steps)


class _Linked:
    """An image's records, with the code that they point into."""

    def __init__(self, image: Image) -> None:
        self._calls, self._arrays = image.calls, image.arrays
        self._failures = image.interface.failures
        self._loaded = {
            x: linked(x) for x in {image.kernels, *(x.routines for x in self._calls)} if x
        }
        kernels = self._loaded[image.kernels][1].tolist()
        records = [
            [
                kernels[call.function],
                *call.work,
                address_of(self._loaded[call.routines][1]) if call.routines else 0,
                call.check,
                *(address_of(x) if isinstance(x, np.ndarray) else x for x in call.arguments),
            ]
            for call in self._calls
        ]
        self._records = np.zeros((len(records), max(map(len, records), default=0)), np.int64)
        for target, record in zip(self._records, records, strict=True):
            target[: len(record)] = record

    def steps(self, outputs: Sequence[str]) -> Steps:
        results = {at: name for at, (side, name) in enumerate(self._arrays) if side == "output"}
        needed, chosen = {at for at, name in results.items() if name in outputs}, []
        for position, call in reversed(list(enumerate(self._calls))):
            is_checked = call.check and not self._failures[call.check].outputs.isdisjoint(outputs)
            if call.targets & needed or is_checked:
                chosen.append(position)
                needed |= call.buffers
        written = {name for at, name in results.items() if at in needed}
        records = self._records[chosen[::-1]]
        words = address_of(records), len(records), records.strides[0]
        return Steps(records, words, tuple(written.union(outputs)))


@lru_cache(maxsize=256)
def linked(functions: Functions) -> tuple[jit.MachineCode, NDArray[np.int64]]:
    """The code in this process, and the table of its functions' addresses."""
    code = jit.MachineCode(functions.code, jit.host())
    return code, np.array([code.address(name) for name in functions.names], np.int64)
