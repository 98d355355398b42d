"""Write LLVM assembly, with Python operators on typed vectors.

llvmlite's own builder has neither signedness nor vector intrinsics, and builds an object tree only
to print it, which would take as long as LLVM takes to compile the result.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from tensorwright._compiler.llvm.processor import Processor
from tensorwright._compiler.llvm.types import BOOL, FLOAT32, FLOAT64, HALVES, INT64, DType

Operand: TypeAlias = "Register | float"

_ELEMENTS = {BOOL: "i1", FLOAT32: "float", FLOAT64: "double"}


def element_type(dtype: DType) -> str:
    """LLVM's name for a type. The 16-bit floats are held as their bits."""
    return _ELEMENTS.get(dtype) or f"i{dtype.itemsize * 8}"


def vector_type(element: str, lanes: int) -> str:
    return element if lanes == 1 else f"<{lanes} x {element}>"


def integer_like(dtype: DType, kind: str = "i") -> DType:
    """The integer type of the same width."""
    return np.dtype(f"{kind}{dtype.itemsize}")


@dataclass(frozen=True, slots=True)
class Register:
    """A register or a constant. With one lane it is a scalar."""

    code: Assembly
    dtype: DType
    lanes: int
    name: str

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    @property
    def type(self) -> str:
        return vector_type(element_type(self.dtype), self.lanes)

    @property
    def suffix(self) -> str:
        """The type as an intrinsic's name spells it, such as `v16f32`."""
        kind = "f" if self.dtype in (FLOAT32, FLOAT64) else "i"
        return f"{f'v{self.lanes}' if self.lanes > 1 else ''}{kind}{self.dtype.itemsize * 8}"

    @property
    def integer(self) -> int | None:
        """The number in each lane, if this is a constant integer."""
        text = self.name.rpartition(" ")[2].rstrip(")")
        return int(text) if text.lstrip("-").isdigit() else None

    def like(self, other: Operand) -> Register:
        """Make a plain number a constant of this type."""
        if isinstance(other, Register):
            return other
        return self.code.constant(other, self.dtype, self.lanes)

    def then(self, instruction: str, dtype: DType | None = None) -> Register:
        """Emit an instruction whose result has as many lanes as this value."""
        return self.code.value(instruction, self.dtype if dtype is None else dtype, self.lanes)

    def by_kind(self, signed: str, unsigned: str, floating: str) -> str:
        return {"i": signed, "f": floating}.get(self.dtype.kind, unsigned)

    def binary(self, opcode: str, other: Operand, dtype: DType | None = None) -> Register:
        return self.then(f"{opcode} {self}, {self.like(other).name}", dtype)

    def __add__(self, other: Operand) -> Register:
        return self.binary(self.by_kind("add", "add", "fadd"), other)

    def __sub__(self, other: Operand) -> Register:
        return self.binary(self.by_kind("sub", "sub", "fsub"), other)

    def __mul__(self, other: Operand) -> Register:
        return self.binary(self.by_kind("mul", "mul", "fmul"), other)

    def __truediv__(self, other: Operand) -> Register:
        """On integers this truncates, and must not overflow or divide by zero."""
        return self.binary(self.by_kind("sdiv", "udiv", "fdiv"), other)

    def __mod__(self, other: Operand) -> Register:
        return self.binary(self.by_kind("srem", "urem", "frem"), other)

    def __neg__(self) -> Register:
        return self.then(f"fneg {self}") if self.dtype.kind == "f" else self.like(0) - self

    def __and__(self, other: Operand) -> Register:
        return self.binary("and", other)

    def __or__(self, other: Operand) -> Register:
        return self.binary("or", other)

    def __xor__(self, other: Operand) -> Register:
        return self.binary("xor", other)

    def __invert__(self) -> Register:
        return self ^ -1

    def __lshift__(self, other: Operand) -> Register:
        return self.binary("shl", other)

    def __rshift__(self, other: Operand) -> Register:
        return self.binary("ashr" if self.dtype.kind == "i" else "lshr", other)

    def __lt__(self, other: Operand) -> Register:
        return self.binary(self.by_kind("icmp slt", "icmp ult", "fcmp olt"), other, BOOL)

    def __le__(self, other: Operand) -> Register:
        return self.binary(self.by_kind("icmp sle", "icmp ule", "fcmp ole"), other, BOOL)

    def __gt__(self, other: Operand) -> Register:
        return self.like(other) < self

    def __ge__(self, other: Operand) -> Register:
        return self.like(other) <= self

    def equals(self, other: Operand) -> Register:
        return self.binary(self.by_kind("icmp eq", "icmp eq", "fcmp oeq"), other, BOOL)

    def is_nan(self) -> Register:
        return self.binary("fcmp uno", self, BOOL)

    def at_most(self, limit: Operand) -> Register:
        """The lesser of the two; this value if either is NaN."""
        return select(self > limit, limit, self)

    def at_least(self, limit: Operand) -> Register:
        """The greater of the two; this value if either is NaN."""
        return select(self < limit, limit, self)

    def converted(self, opcode: str, dtype: DType) -> Register:
        return self.then(
            f"{opcode} {self} to {vector_type(element_type(dtype), self.lanes)}", dtype
        )

    def bitcast(self, dtype: DType) -> Register:
        return self.converted("bitcast", dtype)

    def intrinsic(self, name: str, *others: Operand) -> Register:
        """Call one of LLVM's float functions."""
        return self.code.intrinsic(f"{name}.{self.suffix}", self, self, *map(self.like, others))

    def any(self) -> Register:
        """Whether a condition holds in some lane."""
        if self.lanes == 1:
            return self
        packed = self.code.emit(f"bitcast {self} to i{self.lanes}")
        return self.code.value(f"icmp ne i{self.lanes} {packed}, 0", BOOL, 1)

    def lane(self, index: int) -> Register:
        if self.lanes == 1:
            return self
        return self.code.value(f"extractelement {self}, i32 {index}", self.dtype, 1)

    def part(self, start: int, lanes: int) -> Register:
        return self.lane(start) if lanes == 1 else self.shuffled(range(start, start + lanes))

    def shuffled(self, indices: Iterable[int], second: Register | None = None) -> Register:
        """Pick lanes, counting on into `second`."""
        picks = [f"i32 {index}" for index in indices]
        mask = f"<{len(picks)} x i32> <{', '.join(picks)}>"
        instruction = f"shufflevector {self}, {second or self}, {mask}"
        return self.code.value(instruction, self.dtype, len(picks))

    def opaque(self) -> Register:
        """The same integer, which LLVM will not turn into a counter for each of its uses."""
        return self.then(f"freeze {self}")

    def pinned(self) -> Register:
        """The same vector. It spares LLVM a long search for ways to merge shuffles."""
        return self.code.intrinsic(f"arithmetic.fence.{self.suffix}", self, self)

    def folded(self, combine: Callable[[Register, Register], Register]) -> Register:
        """All the lanes combined into a scalar, half with half."""
        if self.lanes == 1:
            return self
        half = self.lanes // 2
        return combine(self.part(0, half), self.part(half, half)).folded(combine)

    def reinterpreted(self, dtype: DType) -> Register:
        """The same bits, as more or fewer lanes of another type."""
        lanes = self.lanes * self.dtype.itemsize // dtype.itemsize
        target = vector_type(element_type(dtype), lanes)
        return self.code.value(f"bitcast {self} to {target}", dtype, lanes)

    def repeated(self, lanes: int) -> Register:
        """A scalar in every lane. A vector of that width stays as it is."""
        if lanes == self.lanes:
            return self
        if not self.name.startswith("%"):
            return Register(self.code, self.dtype, lanes, f"splat ({self})")
        return self.code.vector([self], lanes).shuffled([0] * lanes)


def select(condition: Register, chosen: Operand, otherwise: Operand) -> Register:
    """`chosen` in the lanes where `condition` holds. A plain number takes the other's type."""
    typed = otherwise if isinstance(otherwise, Register) else chosen
    assert isinstance(typed, Register)
    return typed.then(f"select {condition}, {typed.like(chosen)}, {typed.like(otherwise)}")


def module_text(functions: Mapping[str, Assembly]) -> str:
    """A module of the functions, by name."""
    declarations = sorted({line for code in functions.values() for line in code.declarations})
    return "\n".join([*declarations, *(code.definition(name) for name, code in functions.items())])


class Assembly:
    """A function, written in order. It takes 64-bit integers or addresses, and returns nothing.

    With `hides_counters`, LLVM does not look for cheaper ways to step through addresses. That
    search takes half of its time, and pays only in a loop that is bound by its instructions.
    """

    def __init__(self, processor: Processor, parameters: int, hides_counters: bool = False) -> None:
        self.processor, self._hides_counters = processor, hides_counters
        self.parameters = [Register(self, INT64, 1, f"%p{index}") for index in range(parameters)]
        self.declarations: set[str] = set()
        self._lines = ["entry:"]
        self._block = "entry"
        self._names = 0

    @property
    def line_count(self) -> int:
        return len(self._lines)

    def definition(self, name: str) -> str:
        """The finished text. Without the attribute, LLVM would halve 512-bit vectors."""
        parameters = ", ".join(map(str, self.parameters))
        head = f'define void @{name}({parameters}) nounwind "min-legal-vector-width"="512" {{'
        return "\n".join([head, *self._lines, "ret void", "}"])

    def do(self, instruction: str) -> None:
        self._lines.append(instruction)

    def emit(self, instruction: str) -> str:
        """Add an instruction, and return the name of its result."""
        name = f"%{self._fresh()}"
        self.do(f"{name} = {instruction}")
        return name

    def value(self, instruction: str, dtype: DType, lanes: int) -> Register:
        return Register(self, dtype, lanes, self.emit(instruction))

    def constant(self, number: float, dtype: DType = INT64, lanes: int = 1) -> Register:
        if dtype in (FLOAT32, FLOAT64):
            text = "0x" + struct.pack(">d", dtype.type(number)).hex()
        elif dtype in HALVES:
            text = str(np.array(number, dtype).view(np.uint16))
        else:
            text = str(bool(number)).lower() if dtype == BOOL else str(int(number))
        splat = f"splat ({element_type(dtype)} {text})"
        return Register(self, dtype, lanes, text if lanes == 1 else splat)

    def vector(self, scalars: Sequence[Register], lanes: int) -> Register:
        """A vector that starts with `scalars`."""
        if lanes == 1:
            return scalars[0]
        vector = self.constant(0, scalars[0].dtype, lanes)
        for index, scalar in enumerate(scalars):
            vector = vector.then(f"insertelement {vector}, {scalar}, i32 {index}")
        return vector

    def numbers(self, values: Sequence[float], dtype: DType) -> Register:
        """A constant vector."""
        elements = ", ".join(str(self.constant(value, dtype)) for value in values)
        return Register(self, dtype, len(values), f"<{elements}>")

    def lane_numbers(self, lanes: int, dtype: DType = INT64) -> Register:
        """The vector 0, 1, 2 and so on."""
        return self.constant(0, dtype) if lanes == 1 else self.numbers(range(lanes), dtype)

    def load(
        self, address: Register, dtype: DType, lanes: int = 1, mask: Register | None = None
    ) -> Register:
        """Read from an address of any alignment. Lanes outside `mask` are 0, and are not read."""
        zero, pointer = self.constant(0, dtype, lanes), self.pointer(address)
        if mask is None:
            return zero.then(f"load {zero.type}, {pointer}, align 1")
        return self.intrinsic(f"masked.load.{zero.suffix}.p0", zero, pointer, mask, zero)

    def gather(self, addresses: Register, dtype: DType, mask: Register | None = None) -> Register:
        """Read each lane from an address of its own."""
        lanes = addresses.lanes
        if mask is None:  # On most processors, single loads are faster than the instruction.
            return self.vector([self.load(addresses.lane(at), dtype) for at in range(lanes)], lanes)
        zero, pointers = self.constant(0, dtype, lanes), self.pointer(addresses)
        return self.intrinsic(f"masked.gather.{zero.suffix}.v{lanes}p0", zero, pointers, mask, zero)

    def store(self, address: Register, value: Register, mask: Register | None = None) -> None:
        """Write to an address of any alignment, leaving lanes outside `mask` alone."""
        if mask is None:
            self.do(f"store {value}, {self.pointer(address)}, align 1")
        else:
            name = f"masked.store.{value.suffix}.p0"
            self.effect(name, value, self.pointer(address), mask)

    def scatter(self, addresses: Register, value: Register, mask: Register | None = None) -> None:
        """Write each lane to an address of its own."""
        if (lanes := addresses.lanes) == 1:
            return self.store(addresses, value)
        mask = mask or self.constant(True, BOOL, lanes)
        name = f"masked.scatter.{value.suffix}.v{lanes}p0"
        return self.effect(name, value, self.pointer(addresses), mask)

    def fetch_add(self, address: Register, amount: Operand) -> Register:
        """Add to a 64-bit counter that threads share, and return what it held."""
        instruction = f"atomicrmw add {self.pointer(address)}, {address.like(amount)} acq_rel"
        return self.value(instruction, INT64, 1)

    def load_shared(self, address: Register) -> Register:
        """Read a 64-bit word that another thread writes, and see all that it wrote before."""
        return self.value(f"load atomic i64, {self.pointer(address)} acquire, align 8", INT64, 1)

    def store_shared(self, address: Register, value: Operand) -> None:
        """Write a 64-bit word, so that a thread which reads it sees all that was written before."""
        self.do(f"store atomic {address.like(value)}, {self.pointer(address)} release, align 8")

    def compare_and_swap(self, address: Register, expected: Operand, new: Operand) -> Register:
        """Replace a shared 64-bit word if it holds `expected`, and return whether it did."""
        operands = f"{self.pointer(address)}, {address.like(expected)}, {address.like(new)}"
        pair = self.emit(f"cmpxchg {operands} acq_rel acquire")
        return self.value(f"extractvalue {{i64, i1}} {pair}, 1", BOOL, 1)

    def pause(self) -> None:
        """Tell the processor that this is a waiting loop."""
        if self.processor.is_arm:
            self.effect("aarch64.isb", "i32 15")
        else:
            self.effect("x86.sse2.pause")

    def address_of(self, function: str) -> Register:
        """Where another function of this module starts."""
        return self.value(f"ptrtoint ptr @{function} to i64", INT64, 1)

    def prefetch(self, address: Register, level: int = 1) -> None:
        """Start fetching a line into the L1 or L2 cache. The address need not exist."""
        self.effect("prefetch.p0", self.pointer(address), "i32 0", f"i32 {4 - level}", "i32 1")

    def intrinsic(self, name: str, like: Register, *operands: Register | str) -> Register:
        """Call `llvm.NAME`, whose result is typed as `like`. A text operand is `type name`."""
        return like.then(self._intrinsic_call(name, like.type, operands))

    def effect(self, name: str, *operands: Register | str) -> None:
        """Call an intrinsic that has no result."""
        self.do(self._intrinsic_call(name, "void", operands))

    def _intrinsic_call(self, name: str, result: str, operands: Sequence[Register | str]) -> str:
        types = (x.rpartition(" ")[0] if isinstance(x, str) else x.type for x in operands)
        self.declarations.add(f"declare {result} @llvm.{name}({', '.join(types)})")
        return f"call {result} @llvm.{name}({', '.join(map(str, operands))})"

    def call(self, address: Register, *arguments: Operand) -> None:
        """Call the function at an address."""
        function = self.emit(f"inttoptr {address} to ptr")
        self.do(f"call void {function}({', '.join(str(address.like(x)) for x in arguments)})")

    def pointer(self, address: Register) -> str:
        kind = vector_type("ptr", address.lanes)
        return f"{kind} {self.emit(f'inttoptr {address} to {kind}')}"

    @contextmanager
    def when(self, condition: Register) -> Iterator[None]:
        """Run what the block emits only if `condition` holds."""
        then, after = self._fresh(), self._fresh()
        self.do(f"br {condition}, label %{then}, label %{after}")
        self._start(then)
        yield
        self.do(f"br label %{after}")
        self._start(after)

    def repeat(
        self,
        state: Sequence[Register],
        proceed: Callable[[Sequence[Register]], Register],
        advance: Callable[[Sequence[Register]], Sequence[Register]],
    ) -> Sequence[Register]:
        """Emit `while proceed(state): state = advance(state)`, and return the last state."""
        before, test, body, after = self._block, self._fresh(), self._fresh(), self._fresh()
        self.do(f"br label %{test}")
        self._start(test)
        first_line = len(self._lines)
        current = [x.then(f"phi {x.type} [{x.name}, %{before}]") for x in state]
        self.do(f"br {proceed(current)}, label %{body}, label %{after}")
        self._start(body)
        for line, value in enumerate(advance(current), first_line):
            self._lines[line] += f", [{value.name}, %{self._block}]"
        self.do(f"br label %{test}")
        self._start(after)
        return current

    def count(
        self,
        start: Register,
        stop: Register,
        step: Register | int,
        body: Callable[[Register, Sequence[Register]], Sequence[Register] | None],
        carried: Sequence[Register] = (),
    ) -> Sequence[Register]:
        """Emit `for i in range(start, stop, step): carried = body(i, carried)`."""

        def advance(state: Sequence[Register]) -> Sequence[Register]:
            results = body(state[0], state[1:]) or ()
            return [self._next(state[0], step), *results]

        return self.repeat([start, *carried], lambda state: state[0] < stop, advance)[1:]

    @contextmanager
    def loop(self, start: Operand, stop: Operand, step: Operand = 1) -> Iterator[Register]:
        """Emit `for i in range(start, stop, step):` around the block, which carries no state."""
        before, test, body, after = self._block, self._fresh(), self._fresh(), self._fresh()
        first = self.constant(0).like(start)
        self.do(f"br label %{test}")
        self._start(test)
        phi_line = len(self._lines)
        index = first.then(f"phi i64 [{first.name}, %{before}]")
        self.do(f"br {index < stop}, label %{body}, label %{after}")
        self._start(body)
        yield index
        following = self._next(index, step)
        self._lines[phi_line] += f", [{following.name}, %{self._block}]"
        self.do(f"br label %{test}")
        self._start(after)

    def _next(self, counter: Register, step: Operand) -> Register:
        return (counter + step).opaque() if self._hides_counters else counter + step

    def _fresh(self) -> str:
        self._names += 1
        return f"v{self._names}"

    def _start(self, block: str) -> None:
        self.do(f"{block}:")
        self._block = block
