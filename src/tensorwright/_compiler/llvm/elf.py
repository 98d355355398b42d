"""Loading object files on x86-64 Linux, where importing LLVM for it would be a sixth of a start.

Our code has no variables, and its only relocations are whole addresses. So an object file runs as
it lies, once those are filled in. Any other file, and any other system, is left to LLVM's loader.
"""

import ctypes
import mmap
import os
import struct
import sys
from typing import NamedTuple

IS_NATIVE = sys.platform == "linux" and os.uname().machine == "x86_64" and sys.maxsize > 1 << 32

_SECTION, _SYMBOL, _RELOCATION = map(struct.Struct, ("<IIQQQQIIQQ", "<IBBHQQ", "<QIIq"))
_SECTION_TABLE = struct.Struct("<40xQ12xH")
_SYMBOL_TABLE, _RELOCATIONS, _WRITABLE, _WHOLE_ADDRESS = 2, 4, 1, 1


class _Section(NamedTuple):
    name: int
    kind: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    """For symbols, the section that holds their names."""
    info: int
    """For relocations, the section that they apply to."""
    alignment: int
    entry_size: int

    def of(self, code: bytes) -> bytes:
        return code[self.offset : self.offset + self.size]


class Loaded(NamedTuple):
    """The addresses hold for as long as the memory lives."""

    memory: mmap.mmap
    addresses: dict[str, int]


def load(code: bytes) -> Loaded | None:
    """An object file in executable memory, or `None` if it needs LLVM's loader."""
    if not IS_NATIVE:
        return None
    at, count = _SECTION_TABLE.unpack_from(code)
    sections = [_Section(*x) for x in _SECTION.iter_unpack(code[at : at + count * _SECTION.size])]
    if any(x.flags & _WRITABLE or x.offset % (x.alignment or 1) for x in sections):
        return None
    memory, start = _allocated(code)
    [symbols] = (x for x in sections if x.kind == _SYMBOL_TABLE)
    names, own, addresses = sections[symbols.link].of(code), {}, list[int | None]()
    for at, _, _, section, offset, _ in _SYMBOL.iter_unpack(symbols.of(code)):
        name = names[at : names.index(0, at)].decode()
        if 0 < section < count:
            own[name] = start + sections[section].offset + offset
        addresses.append(own[name] if 0 < section < count else _in_this_process(name))
    for table in (x for x in sections if x.kind == _RELOCATIONS):
        for offset, kind, symbol, addend in _RELOCATION.iter_unpack(table.of(code)):
            if kind != _WHOLE_ADDRESS or (address := addresses[symbol]) is None:
                return None
            struct.pack_into("<Q", memory, sections[table.info].offset + offset, address + addend)
    return Loaded(memory, own) if _make_executable(start, len(code)) else None


def may_execute() -> bool:
    """Whether `load` is for this system, and the system lets it run what it has written."""
    if not IS_NATIVE:
        return False
    memory, start = _allocated(b"\0")
    return _make_executable(start, len(memory))


def _allocated(content: bytes) -> tuple[mmap.mmap, int]:
    memory = mmap.mmap(-1, len(content), mmap.MAP_PRIVATE)
    memory[:] = content
    return memory, ctypes.addressof(ctypes.c_char.from_buffer(memory))


def _make_executable(start: int, size: int) -> bool:
    rights = mmap.PROT_READ | mmap.PROT_EXEC
    return not ctypes.pythonapi.mprotect(ctypes.c_void_p(start), ctypes.c_size_t(size), rights)


def _in_this_process(name: str) -> int | None:
    """The address of a function such as the C library's `sched_yield`."""
    return ctypes.cast(getattr(ctypes.pythonapi, name, 0), ctypes.c_void_p).value
