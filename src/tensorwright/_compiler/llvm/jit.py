"""From LLVM assembly to machine code in this process."""

from __future__ import annotations

import ctypes
import hashlib
import weakref
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from functools import cache, lru_cache, partial
from itertools import takewhile
from pathlib import Path
from types import ModuleType
from typing import Any, TypeAlias

from numpy._core._multiarray_umath import __cpu_features__  # type: ignore[import-not-found]

from tensorwright._base.cache import keep, kept, recall
from tensorwright._base.errors import ModelError
from tensorwright._compiler.llvm import elf, jobs
from tensorwright._compiler.llvm.processor import Processor

NativeFunction: TypeAlias = Callable[..., None]
"""Takes integers and ctypes arrays, and releases the GIL while it runs."""

_CPU_FACTS = ("vendor_id", "cpu family", "model", "stepping", "flags")
_MOST_HELPERS = 7
"""One thread writes assembly about as fast as this many compile it."""


@cache
def _llvm() -> ModuleType:
    from llvmlite import binding

    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    module: ModuleType = binding
    return module


@cache
def host() -> Processor:
    """This machine's processor. Raises `ModelError` if it may not run compiled code."""
    identity = elf.may_execute() and _cpu_identity()
    return kept(("processor", identity), _detected) if identity else _detected()


def _cpu_identity() -> list[object]:
    """What the kernel says of an x86 CPU, and what NumPy found by asking the CPU itself."""
    with suppress(OSError), Path("/proc/cpuinfo").open() as file:
        lines: list[object] = [x for x in takewhile(str.strip, file) if x.startswith(_CPU_FACTS)]
        return lines and [*lines, __cpu_features__]
    return []


def _detected() -> Processor:
    with jobs.lock:
        try:
            llvm = _llvm()
            llvm.check_jit_execution()
        except (ImportError, OSError) as error:
            raise ModelError(f"The fused engine cannot compile code here: {error}") from error
        try:
            features = llvm.get_host_cpu_features().flatten()
        except RuntimeError:  # Some systems do not say, and then the name implies them.
            features = ""
        if __cpu_features__.get("ASIMDDP"):  # LLVM does not look for Arm's dot product.
            features = f"{features},+dotprod".lstrip(",")
        return Processor(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)


def target_machine(processor: Processor) -> Any:
    """LLVM's code generator for a processor."""
    target = _llvm().Target.from_triple(processor.triple)
    return target.create_target_machine(
        cpu=processor.name, features=processor.features, opt=2, jit=True
    )


class Compilation:
    """A module on its way to an object file, which the start-up cache keeps.

    The text is already vectorised and hoisted, so no optimisation pass runs.
    """

    def __init__(self, text: str, processor: Processor) -> None:
        self._key = "code", hashlib.sha256(text.encode()).hexdigest(), processor
        self._code: bytes | None = recall(self._key)
        if self._code is not None:
            return
        with jobs.lock, ExitStack() as resources:
            llvm = _llvm()
            context = resources.enter_context(llvm.create_context())
            module = resources.enter_context(llvm.parse_assembly(text, context))
            module.triple = processor.triple
            module.verify()
            machine = resources.enter_context(target_machine(processor))
            self._error = resources.enter_context(llvm.ffi.OutputString())
            # llvmlite makes all calls under one lock. LLVM needs none where a context and a target
            # machine serve one thread, so this is `machine.emit_object` without it.
            emit = llvm.ffi.lib.LLVMPY_TargetMachineEmitToMemory._cfn
            self._job: jobs.Job[Any] = jobs.Job(partial(emit, machine, module, 1, self._error))
            self._free = weakref.finalize(self._job, _free, resources.pop_all())
            self._free.atexit = False

    def start(self, threads: int) -> None:
        """Go ahead on another thread, as one of `threads` that include the caller's."""
        if self._code is None:
            self._job.start(helpers=min(max(threads - 1, 1), _MOST_HELPERS))

    def object_file(self) -> bytes:
        """Wait for the code, or generate it now."""
        if self._code is not None:
            return self._code
        buffer = self._job.result()
        with jobs.lock:
            if self._code is not None:  # Another thread waited too.
                return self._code
            if not buffer:
                raise RuntimeError(str(self._error))
            native = _llvm().ffi.lib
            start, size = native.LLVMPY_GetBufferStart(buffer), native.LLVMPY_GetBufferSize(buffer)
            self._code = ctypes.string_at(start, size)
            native.LLVMPY_DisposeMemoryBuffer(buffer)
            self._free()
        keep(self._key, self._code)
        return self._code


compilation = lru_cache(maxsize=256)(Compilation)
"""The process's one compilation of a text, since similar models need the same kernels."""


class MachineCode:
    """A module's assembly, or some object files, ready to call. It is freed with this object."""

    def __init__(self, source: str | Sequence[bytes], processor: Processor) -> None:
        files = (
            [compilation(source, processor).object_file()] if isinstance(source, str) else source
        )
        self._loaded = [*filter(None, map(elf.load, files))]
        if len(self._loaded) < len(files):
            self._loaded = []
            self._load_with_llvm(files, processor)

    def _load_with_llvm(self, files: Sequence[bytes], processor: Processor) -> None:
        resources = ExitStack()
        weakref.finalize(self, _free, resources).atexit = False
        with jobs.lock:
            llvm = _llvm()
            # An engine that compiled would keep a megabyte of tables, so this one only loads.
            empty = llvm.parse_assembly("", resources.enter_context(llvm.create_context()))
            loader = llvm.create_mcjit_compiler(empty, target_machine(processor))
            self._loader = resources.enter_context(loader)
            for code in files:
                loader.add_object_file(llvm.ObjectFileRef.from_data(code))
            loader.finalize_object()

    def address(self, name: str) -> int:
        """Where a function starts, for other machine code to call while this object lives."""
        if self._loaded:
            return next(x.addresses[name] for x in self._loaded if name in x.addresses)
        with jobs.lock:
            return int(self._loader.get_function_address(name))

    def function(self, name: str, parameters: int) -> NativeFunction:
        """A function for Python to call. It keeps the module alive."""
        function: Any = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * parameters)(self.address(name))
        function.module = self
        return function  # type: ignore[no-any-return]


def _free(resources: ExitStack) -> None:
    with jobs.lock:
        resources.close()
