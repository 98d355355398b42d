"""Compile blueprints with LLVM, and keep the most recent kernels for the whole process."""

from __future__ import annotations

import ctypes
import os
import threading
import weakref
from collections.abc import Callable
from contextlib import ExitStack
from functools import cache, lru_cache
from types import ModuleType
from typing import Any, NamedTuple

from tensorwright._base.errors import ModelError
from tensorwright._engines.fused.codegen.blueprint import Blueprint
from tensorwright._engines.fused.codegen.loops import KERNEL, assemble

_KERNELS_KEPT = 256
_SIGNATURE = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)  # Releases the GIL.

# Held around every use of LLVM, and across a fork, so that no child finds it half way through.
_llvm_lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_llvm_lock.acquire,
        after_in_parent=_llvm_lock.release,
        after_in_child=_llvm_lock.release,
    )


class Processor(NamedTuple):
    """What to compile for, in LLVM's words."""

    triple: str
    name: str
    features: str

    @property
    def converts_float16(self) -> bool:
        return self.triple.startswith(("aarch64", "arm64")) or "+f16c" in self.features

    def machine(self) -> Any:
        target = _llvm().Target.from_triple(self.triple)
        return target.create_target_machine(cpu=self.name, features=self.features, opt=2, jit=True)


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
        return Processor(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)


@cache
def _shared_machine(processor: Processor) -> Any:
    return processor.machine()


def _object_code(text: str, processor: Processor) -> bytes:
    """The text is already vectorised and hoisted, so it needs no optimisation passes."""
    llvm = _llvm()
    with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        module.triple = processor.triple
        module.verify()
        return bytes(_shared_machine(processor).emit_object(module))


class Kernel:
    """Machine code, which is freed with this object."""

    def __init__(self, blueprint: Blueprint, processor: Processor) -> None:
        resources = ExitStack()
        weakref.finalize(self, _free, resources).atexit = False
        text = assemble(blueprint, converts_float16=processor.converts_float16)
        with _llvm_lock:
            llvm = _llvm()
            # An engine that compiled would keep a megabyte of tables, so this one only loads.
            empty = llvm.parse_assembly("", resources.enter_context(llvm.create_context()))
            loader = resources.enter_context(llvm.create_mcjit_compiler(empty, processor.machine()))
            loader.add_object_file(llvm.ObjectFileRef.from_data(_object_code(text, processor)))
            loader.finalize_object()
            self.function: Callable[..., None] = _SIGNATURE(loader.get_function_address(KERNEL))


def _free(resources: ExitStack) -> None:
    with _llvm_lock:
        resources.close()


@lru_cache(_KERNELS_KEPT)
def kernel_for(blueprint: Blueprint, processor: Processor) -> Kernel:
    """Compile `blueprint`, unless that was done lately."""
    return Kernel(blueprint, processor)
