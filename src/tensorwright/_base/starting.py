"""Sparing a first start two costs that have nothing to do with its model."""

import builtins
import gc
import importlib
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any

from tensorwright._base.forks import ForkSafeLock

_OBJECTS_BETWEEN_COLLECTIONS = 200_000
_spared_at: dict[str, int] = {}
_import_lock = ForkSafeLock()


@contextmanager
def fewer_collections(stage: str) -> Iterator[None]:
    """Collect cycles rarely in a block that builds graphs, whose objects nearly all stay alive.

    That also puts off the collection that frees an earlier model. So one `stage` is spared again
    only after a full collection, and a program that opens many models does not pile them up.
    """
    usual, full_collections = gc.get_threshold(), gc.get_stats()[-1]["collections"]
    if _spared_at.get(stage) == full_collections or not 0 < usual[0] < _OBJECTS_BETWEEN_COLLECTIONS:
        yield
        return
    rare = (_OBJECTS_BETWEEN_COLLECTIONS, *usual[1:])
    gc.set_threshold(*rare)
    try:
        yield
    finally:
        _spared_at[stage] = gc.get_stats()[-1]["collections"]
        if gc.get_threshold() == rare:  # Or else the program has chosen its own meanwhile.
            gc.set_threshold(*usual)


class _Deferred(ModuleType):
    """Stands in for the module of its name, which is imported when something in it is used."""

    def __getattr__(self, name: str) -> Any:
        return getattr(importlib.import_module(self.__name__), name)


def import_onnx_ir() -> None:
    """Import onnx-ir, and leave SymPy until its arithmetic on sizes is used, which we never do.

    SymPy is nine tenths of that import. Only onnx-ir's own core gets a stand-in, and `sys.modules`
    gets none, so no other code can tell.
    """
    if "onnx_ir" in sys.modules:
        return
    importlib.import_module("onnx")

    def deferring(name: str, *arguments: Any, **keywords: Any) -> ModuleType:
        importer = name == "sympy" and arguments and arguments[0]
        if not importer or importer.get("__name__") != "onnx_ir._core":
            return usual(name, *arguments, **keywords)
        # The core's next import is this parser, which reads SymPy's functions as it loads.
        vars(sys.modules["onnx_ir"])["_symbolic_shapes"] = _Deferred("onnx_ir._symbolic_shapes")
        return _Deferred(name)

    with _import_lock:
        usual, builtins.__import__ = builtins.__import__, deferring
        try:
            importlib.import_module("onnx_ir")
        finally:
            if builtins.__import__ is deferring:
                builtins.__import__ = usual
