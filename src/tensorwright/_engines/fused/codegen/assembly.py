"""Write one function of LLVM assembly, with Python operators on typed vectors.

llvmlite's own builder has neither signedness nor vector intrinsics, and builds an object tree only
to print it, which would take as long as LLVM takes to compile the result.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from tensorwright._engines.fused.expressions import BOOL, FLOAT32, FLOAT64, INT64, DType

Operand: TypeAlias = "Value | float"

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
class Value:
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

    def like(self, other: Operand) -> Value:
        """Make a plain number a constant of this type."""
        if isinstance(other, Value):
            return other
        return self.code.constant(other, self.dtype, self.lanes)

    def then(self, instruction: str, dtype: DType | None = None) -> Value:
        """Emit an instruction whose result has as many lanes as this value."""
        return self.code.value(instruction, self.dtype if dtype is None else dtype, self.lanes)

    def by_kind(self, signed: str, unsigned: str, floating: str) -> str:
        return {"i": signed, "f": floating}.get(self.dtype.kind, unsigned)

    def binary(self, opcode: str, other: Operand, dtype: DType | None = None) -> Value:
        return self.then(f"{opcode} {self}, {self.like(other).name}", dtype)

    def __add__(self, other: Operand) -> Value:
        return self.binary(self.by_kind("add", "add", "fadd"), other)

    def __sub__(self, other: Operand) -> Value:
        return self.binary(self.by_kind("sub", "sub", "fsub"), other)

    def __mul__(self, other: Operand) -> Value:
        return self.binary(self.by_kind("mul", "mul", "fmul"), other)

    def __truediv__(self, other: Operand) -> Value:
        """On integers this truncates, and must not overflow or divide by zero."""
        return self.binary(self.by_kind("sdiv", "udiv", "fdiv"), other)

    def __mod__(self, other: Operand) -> Value:
        return self.binary(self.by_kind("srem", "urem", "frem"), other)

    def __neg__(self) -> Value:
        return self.then(f"fneg {self}") if self.dtype.kind == "f" else self.like(0) - self

    def __and__(self, other: Operand) -> Value:
        return self.binary("and", other)

    def __or__(self, other: Operand) -> Value:
        return self.binary("or", other)

    def __xor__(self, other: Operand) -> Value:
        return self.binary("xor", other)

    def __invert__(self) -> Value:
        return self ^ -1

    def __lshift__(self, other: Operand) -> Value:
        return self.binary("shl", other)

    def __rshift__(self, other: Operand) -> Value:
        return self.binary("ashr" if self.dtype.kind == "i" else "lshr", other)

    def __lt__(self, other: Operand) -> Value:
        return self.binary(self.by_kind("icmp slt", "icmp ult", "fcmp olt"), other, BOOL)

    def __le__(self, other: Operand) -> Value:
        return self.binary(self.by_kind("icmp sle", "icmp ule", "fcmp ole"), other, BOOL)

    def __gt__(self, other: Operand) -> Value:
        return self.like(other) < self

    def __ge__(self, other: Operand) -> Value:
        return self.like(other) <= self

    def equals(self, other: Operand) -> Value:
        return self.binary(self.by_kind("icmp eq", "icmp eq", "fcmp oeq"), other, BOOL)

    def is_nan(self) -> Value:
        return self.binary("fcmp uno", self, BOOL)

    def unless(self, condition: Value, other: Operand) -> Value:
        """This value, but `other` in the lanes where `condition` holds."""
        return self.then(f"select {condition}, {self.like(other)}, {self}")

    def at_most(self, limit: Operand) -> Value:
        """The lesser of the two; this value if either is NaN."""
        return self.unless(self > limit, limit)

    def converted(self, opcode: str, dtype: DType) -> Value:
        return self.then(
            f"{opcode} {self} to {vector_type(element_type(dtype), self.lanes)}", dtype
        )

    def bitcast(self, dtype: DType) -> Value:
        return self.converted("bitcast", dtype)

    def intrinsic(self, name: str, *others: Operand) -> Value:
        """Call one of LLVM's float functions."""
        lanes = f"v{self.lanes}" if self.lanes > 1 else ""
        function = f"{self.type} @llvm.{name}.{lanes}f{self.dtype.itemsize * 8}"
        operands = [self, *map(self.like, others)]
        self.code.declarations.add(f"declare {function}({', '.join(x.type for x in operands)})")
        return self.then(f"call {function}({', '.join(map(str, operands))})")

    def any(self) -> Value:
        """Whether a condition holds in some lane."""
        packed = self.code.emit(f"bitcast {self} to i{self.lanes}")
        return self.code.value(f"icmp ne i{self.lanes} {packed}, 0", BOOL, 1)

    def lane(self, index: int) -> Value:
        if self.lanes == 1:
            return self
        return self.code.value(f"extractelement {self}, i32 {index}", self.dtype, 1)

    def part(self, start: int, lanes: int) -> Value:
        return self.lane(start) if lanes == 1 else self.shuffled(range(start, start + lanes))

    def shuffled(self, indices: Iterable[int], second: Value | None = None) -> Value:
        """Pick lanes, counting on into `second`."""
        picks = [f"i32 {index}" for index in indices]
        mask = f"<{len(picks)} x i32> <{', '.join(picks)}>"
        instruction = f"shufflevector {self}, {second or self}, {mask}"
        return self.code.value(instruction, self.dtype, len(picks))

    def repeated(self, lanes: int) -> Value:
        """A scalar in every lane."""
        return self if lanes == 1 else self.code.vector([self], lanes).shuffled([0] * lanes)


class Assembly:
    """The body of a function, written in order."""

    def __init__(self, *, converts_float16: bool) -> None:
        self.converts_float16 = converts_float16
        """The processor has instructions for it."""
        self.declarations: set[str] = set()
        self._lines = ["entry:"]
        self._block = "entry"
        self._names = 0

    def module(self, signature: str) -> str:
        """The finished text."""
        lines = [f"define {signature} nounwind {{", *self._lines, "ret void", "}"]
        return "\n".join([*sorted(self.declarations), *lines])

    def do(self, instruction: str) -> None:
        self._lines.append(instruction)

    def emit(self, instruction: str) -> str:
        """Add an instruction, and return the name of its result."""
        name = f"%{self._fresh()}"
        self.do(f"{name} = {instruction}")
        return name

    def value(self, instruction: str, dtype: DType, lanes: int) -> Value:
        return Value(self, dtype, lanes, self.emit(instruction))

    def constant(self, number: float, dtype: DType = INT64, lanes: int = 1) -> Value:
        if dtype in (FLOAT32, FLOAT64):
            text = "0x" + struct.pack(">d", dtype.type(number)).hex()
        else:
            text = str(bool(number)).lower() if dtype == BOOL else str(int(number))
        splat = f"splat ({element_type(dtype)} {text})"
        return Value(self, dtype, lanes, text if lanes == 1 else splat)

    def vector(self, scalars: Sequence[Value], lanes: int) -> Value:
        """A vector that starts with `scalars`."""
        vector = self.constant(0, scalars[0].dtype, lanes)
        for index, scalar in enumerate(scalars):
            vector = vector.then(f"insertelement {vector}, {scalar}, i32 {index}")
        return vector

    def load(self, address: Value, dtype: DType, lanes: int = 1) -> Value:
        """Read from an address of any alignment."""
        kind = vector_type(element_type(dtype), lanes)
        return self.value(f"load {kind}, {self.pointer(address)}, align 1", dtype, lanes)

    def store(self, address: Value, value: Value) -> None:
        self.do(f"store {value}, {self.pointer(address)}, align 1")

    def pointer(self, address: Value) -> str:
        return "ptr " + self.emit(f"inttoptr {address} to ptr")

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        """Run what the block emits only if `condition` holds."""
        then, after = self._fresh(), self._fresh()
        self.do(f"br {condition}, label %{then}, label %{after}")
        self._start(then)
        yield
        self.do(f"br label %{after}")
        self._start(after)

    def repeat(
        self,
        state: Sequence[Value],
        proceed: Callable[[Sequence[Value]], Value],
        advance: Callable[[Sequence[Value]], Sequence[Value]],
    ) -> Sequence[Value]:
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
        start: Value,
        stop: Value,
        step: int,
        body: Callable[[Value, Sequence[Value]], Sequence[Value] | None],
        carried: Sequence[Value] = (),
    ) -> Sequence[Value]:
        """Emit `for i in range(start, stop, step): carried = body(i, carried)`."""

        def advance(state: Sequence[Value]) -> Sequence[Value]:
            results = body(state[0], state[1:]) or ()
            return [state[0] + step, *results]

        return self.repeat([start, *carried], lambda state: state[0] < stop, advance)[1:]

    def _fresh(self) -> str:
        self._names += 1
        return f"v{self._names}"

    def _start(self, block: str) -> None:
        self.do(f"{block}:")
        self._block = block
