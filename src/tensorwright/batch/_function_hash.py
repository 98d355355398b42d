"""A hash of everything that a Python function's answers visibly depend on.

It follows what the function can reach: its code, the globals that the code names, its closure and
defaults, and so on through helpers, classes, objects and the user's own modules. A library's code
counts only by its name. Comments, line numbers and code that is not reached do not count, so a
script can gain `errors=` and still resume. Files and variables that a call reads are out of sight.
"""

import dis
import hashlib
import importlib.util
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from types import CellType, CodeType, FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any

from tensorwright._base.forks import cached_property
from tensorwright._model import Model
from tensorwright._onnx.digest import digest
from tensorwright._runtime.session import Session, core_of

_PLAIN = (type(None), bool, int, float, complex, str, type(...))
# Python and pickle fill these in as a program runs, or from where its lines lie.
_BOOKKEEPING = {"__builtins__", "__cached__", "__file__", "__firstlineno__", "__loader__"}
_BOOKKEEPING |= {"__path__", "__slotnames__", "__spec__", "__warningregistry__"}


def function_hash(function: object) -> str:
    return _Hasher(function).hash(function).hex()


class _Hasher:
    def __init__(self, function: object) -> None:
        # The function's own package is the user's code, even if it is installed.
        inner = getattr(function, "func", function)
        names = getattr(inner, "__globals__", getattr(type(inner).__call__, "__globals__", {}))
        self._package = names.get("__name__", "").partition(".")[0]
        self._seen: dict[int, tuple[object, bytes]] = {}

    def hash(self, value: object) -> bytes:
        if type(value) in _PLAIN:
            return ascii(value).encode() + b"\0"
        if isinstance(value, bytes):
            return hashlib.sha256(value).digest()
        if id(value) not in self._seen:
            self._seen[id(value)] = value, b"cycle"  # Holding the value keeps its id its own.
            total = hashlib.sha256(type(value).__qualname__.encode())
            with suppress(Exception):  # A lock or a connection counts only by its type.
                for part in self._parts(value):
                    total.update(self.hash(part))
            self._seen[id(value)] = value, total.digest()
        return self._seen[id(value)][1]

    def _parts(self, value: Any) -> Iterator[object]:
        if type(value) in (list, tuple):
            yield from value
        elif isinstance(value, set | frozenset):
            yield from sorted(map(self.hash, value))
        elif type(value) in (dict, MappingProxyType):
            # In sorted order, since a dict that was made from a set has another in each process.
            yield from sorted(self.hash(key) + self.hash(item) for key, item in [*value.items()])
        elif isinstance(value, Model | Session):
            yield digest((core_of(value).step if isinstance(value, Session) else value)._ir)
        elif isinstance(value, FunctionType):
            yield from self._function_parts(value)
        elif isinstance(value, CodeType):
            yield from (value.co_code, value.co_consts, value.co_names)
        elif isinstance(value, CellType):
            yield value.cell_contents
        elif isinstance(value, MethodType):
            yield from (value.__func__, value.__self__)
        elif isinstance(value, property | cached_property):
            yield value.fget if isinstance(value, property) else value.func
        elif isinstance(value, ModuleType | type):
            yield value.__name__
            if self._is_users(value.__module__ if isinstance(value, type) else value.__name__):
                yield {name: x for name, x in vars(value).items() if name not in _BOOKKEEPING}
                yield getattr(value, "__bases__", ())
        else:
            yield from _object_parts(value)

    def _function_parts(self, function: FunctionType) -> Iterator[object]:
        yield function.__qualname__
        yield function.__closure__  # A library's decorator holds the user's function here.
        if not self._is_users(function.__globals__.get("__name__", "")):
            return
        yield from (function.__code__, function.__defaults__, function.__kwdefaults__)
        yield vars(function)
        for step in _instructions(function.__code__):
            if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
                yield function.__globals__.get(step.argval)
            elif step.opname == "IMPORT_NAME":
                yield self._imported(step.argval, function.__globals__.get("__package__"))

    def _imported(self, name: str, package: str | None) -> list[ModuleType]:
        """The user's modules that an import inside a function may mean."""
        modules = []
        for full in (name, f"{package}.{name}".rstrip(".")):
            with suppress(Exception):
                if self._is_users(full):
                    modules.append(importlib.import_module(full))
        return modules

    def _is_users(self, module: str) -> bool:
        package = module.partition(".")[0]
        if package in sys.stdlib_module_names or package == "tensorwright":
            return False
        if package in (self._package, "__main__", ""):
            return True
        loaded = sys.modules.get(package)
        spec = loaded.__spec__ if loaded else importlib.util.find_spec(package)
        place = spec and (spec.origin or next(iter(spec.submodule_search_locations or ()), None))
        folders = sysconfig.get_path("purelib"), sysconfig.get_path("platlib")
        return not (place and (place.startswith(folders) or "-packages" in place))


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _instructions(inner)


def _object_parts(value: Any) -> Iterator[object]:
    """An object's class, and the state that pickle would store."""
    yield type(value)
    if hasattr(type(value), "untyped_storage"):  # PyTorch pickles a tensor with its address.
        yield value.detach().cpu().double().numpy()
        return
    yield getattr(value, "__wrapped__", None)
    try:
        reduced = value.__reduce_ex__(4)
    except Exception:
        reduced = (getattr(value, "__dict__", None),)
    for part in [reduced] if isinstance(reduced, str) else reduced:
        yield [*part] if isinstance(part, Iterator) else part
