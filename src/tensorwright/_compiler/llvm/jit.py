"""From LLVM assembly to machine code in this process."""

from __future__ import annotations

import ctypes
import hashlib
import os
import threading
import weakref
from collections.abc import Callable
from contextlib import ExitStack
from functools import cache, lru_cache, partial
from types import ModuleType
from typing import Any, TypeAlias

from numpy._core._multiarray_umath import __cpu_features__  # type: ignore[import-not-found]

from tensorwright._base.cache import kept
from tensorwright._base.errors import ModelError
from tensorwright._compiler.llvm.processor import Processor

NativeFunction: TypeAlias = Callable[..., None]
"""Takes integers and ctypes arrays, and releases the GIL while it runs."""

# Held around every use of LLVM, and across a fork, so that no child finds it half way through.
_llvm_lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_llvm_lock.acquire,
        after_in_parent=_llvm_lock.release,
        after_in_child=_llvm_lock.release,
    )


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
    with _llvm_lock:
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


_shared_machine = cache(target_machine)


def object_code(text: str, processor: Processor) -> bytes:
    """An object file. The text is already vectorised and hoisted, so no optimisation pass runs."""
    with _llvm_lock:
        llvm = _llvm()
        with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
            module.triple = processor.triple
            module.verify()
            return bytes(_shared_machine(processor).emit_object(module))


class MachineCode:
    """A module, given as assembly or as an object file. It is freed with this object."""

    def __init__(self, module: str | bytes, processor: Processor) -> None:
        code = shared_code(module, processor) if isinstance(module, str) else module
        resources = ExitStack()
        weakref.finalize(self, _free, resources).atexit = False
        with _llvm_lock:
            llvm = _llvm()
            # An engine that compiled would keep a megabyte of tables, so this one only loads.
            empty = llvm.parse_assembly("", resources.enter_context(llvm.create_context()))
            loader = llvm.create_mcjit_compiler(empty, target_machine(processor))
            self._loader = resources.enter_context(loader)
            loader.add_object_file(llvm.ObjectFileRef.from_data(code))
            loader.finalize_object()

    def address(self, name: str) -> int:
        """Where a function starts, for other machine code to call while this object lives."""
        with _llvm_lock:
            return int(self._loader.get_function_address(name))

    def function(self, name: str, parameters: int) -> NativeFunction:
        """A function for Python to call. It keeps the module alive."""
        function: Any = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * parameters)(self.address(name))
        function.module = self
        return function  # type: ignore[no-any-return]


@lru_cache(maxsize=256)
def shared_code(text: str, processor: Processor) -> bytes:
    """The object file. It is kept, also on disk, since similar models need the same kernels."""
    key = "code", hashlib.sha256(text.encode()).hexdigest(), processor
    return kept(key, partial(object_code, text, processor))


def _free(resources: ExitStack) -> None:
    with _llvm_lock:
        resources.close()
