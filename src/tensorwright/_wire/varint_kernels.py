"""Varint loops as machine code, since neither NumPy nor the protobuf runtime has a fast one.

Both loops handle eight bytes of a value at once, and release the GIL.
"""

import ctypes

import numpy as np
from numpy.typing import NDArray

from tensorwright._wire.framing import MAX_VARINT_BYTES

# Each step halves or doubles the groups of bits: (the low groups, the high groups, their gap).
_STEPS = (
    (0x007F007F007F007F, 0x3F803F803F803F80, 1),
    (0x00003FFF00003FFF, 0x0FFFC0000FFFC000, 2),
    (0x000000000FFFFFFF, 0x00FFFFFFF0000000, 4),
)
_GATHER = "".join(
    f"""
  %low{step} = and i64 %bits{step}, {low}
  %moved{step} = lshr i64 %bits{step}, {gap}
  %high{step} = and i64 %moved{step}, {high}
  %bits{step + 1} = or i64 %low{step}, %high{step}"""
    for step, (low, high, gap) in enumerate(_STEPS)
)
_SPREAD = "".join(
    f"""
  %low{step} = and i64 %bits{step}, {low}
  %high{step} = and i64 %bits{step}, {high}
  %moved{step} = shl i64 %high{step}, {gap}
  %bits{step + 1} = or i64 %low{step}, %moved{step}"""
    for step, (low, high, gap) in enumerate(reversed(_STEPS))
)
_TOP_BITS = 0x8080808080808080 - 2**64

_SOURCE = f"""
declare i64 @llvm.ctlz.i64(i64, i1)
declare i64 @llvm.cttz.i64(i64, i1)

; Writes `count` values (at least one), ten bytes at a time, and returns the bytes used.
define i64 @encode(ptr %values, i64 %count, ptr %bytes) {{
entry:
  br label %loop
loop:
  %index = phi i64 [0, %entry], [%next, %loop]
  %position = phi i64 [0, %entry], [%end, %loop]
  %source = getelementptr i64, ptr %values, i64 %index
  %bits0 = load i64, ptr %source, align 1
  {_SPREAD}
  %nonzero = or i64 %bits0, 1
  %zeros = call i64 @llvm.ctlz.i64(i64 %nonzero, i1 true)
  %highest = xor i64 %zeros, 63
  %scaled = mul i64 %highest, 37
  %continued = lshr i64 %scaled, 8  ; highest / 7: the bytes that another follows
  %all = icmp uge i64 %continued, 8
  %width = shl i64 %continued, 3
  %beyond = shl i64 -1, %width
  %within = xor i64 %beyond, -1
  %mask = select i1 %all, i64 -1, i64 %within
  %flags = and i64 %mask, {_TOP_BITS}
  %head = or i64 %bits3, %flags
  %ninth = lshr i64 %bits0, 56      ; Bit 63 doubles as this byte's flag.
  %last = or i64 %ninth, 256
  %tail = trunc i64 %last to i16
  %target = getelementptr i8, ptr %bytes, i64 %position
  %tail_target = getelementptr i8, ptr %target, i64 8
  store i64 %head, ptr %target, align 1
  store i16 %tail, ptr %tail_target, align 1
  %size = add i64 %continued, 1
  %end = add i64 %position, %size
  %next = add i64 %index, 1
  %more = icmp ult i64 %next, %count
  br i1 %more, label %loop, label %done
done:
  ret i64 %end
}}

; Reads `count` values (at least one), ten bytes at a time, and returns the bytes used, or -1
; at a value of more than 64 bits. Nine more values must follow, so that no load overruns.
define i64 @decode(ptr %bytes, i64 %count, ptr %values) {{
entry:
  br label %loop
loop:
  %index = phi i64 [0, %entry], [%next, %keep]
  %position = phi i64 [0, %entry], [%end, %keep]
  %source = getelementptr i8, ptr %bytes, i64 %position
  %head = load i64, ptr %source, align 1
  %inverted = xor i64 %head, -1
  %stops = and i64 %inverted, {_TOP_BITS}
  %below = sub i64 %stops, 1
  %mask = xor i64 %stops, %below
  %bits0 = and i64 %head, %mask
  {_GATHER}
  %is_long = icmp eq i64 %stops, 0
  br i1 %is_long, label %long, label %short
short:
  %stop = call i64 @llvm.cttz.i64(i64 %stops, i1 true)
  %continued = lshr i64 %stop, 3
  br label %keep
long:
  %tail_source = getelementptr i8, ptr %source, i64 8
  %tail_bytes = load i16, ptr %tail_source, align 1
  %tail = zext i16 %tail_bytes to i64
  %ninth_flag = lshr i64 %tail, 7
  %has_tenth = and i64 %ninth_flag, 1
  %tenth_byte = lshr i64 %tail, 8
  %tenth = mul i64 %tenth_byte, %has_tenth
  %ninth = and i64 %tail, 127
  %ninth_bits = shl i64 %ninth, 56
  %tenth_bit = shl i64 %tenth, 63
  %top_bits = or i64 %ninth_bits, %tenth_bit
  %long_continued = or i64 %has_tenth, 8
  %overflows = icmp ugt i64 %tenth, 1
  br i1 %overflows, label %refuse, label %keep
keep:
  %top = phi i64 [0, %short], [%top_bits, %long]
  %rest = phi i64 [%continued, %short], [%long_continued, %long]
  %value = or i64 %bits3, %top
  %target = getelementptr i64, ptr %values, i64 %index
  store i64 %value, ptr %target
  %second = add i64 %position, 1
  %end = add i64 %second, %rest
  %next = add i64 %index, 1
  %more = icmp ult i64 %next, %count
  br i1 %more, label %loop, label %done
done:
  ret i64 %end
refuse:
  ret i64 -1
}}
"""


class VarintKernels:
    """The compiled loops. Raises `OSError` where the system forbids generated code."""

    def __init__(self) -> None:
        from llvmlite import binding as llvm

        llvm.check_jit_execution()
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(
            features=llvm.get_host_cpu_features().flatten(), jit=True
        )
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(_SOURCE), machine)
        self._engine.finalize_object()
        loop = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.c_int64, ctypes.c_void_p)
        self._encode = loop(self._engine.get_function_address("encode"))
        self._decode = loop(self._engine.get_function_address("decode"))

    def encode(self, values: NDArray[np.uint64]) -> NDArray[np.uint8]:
        """The varints of a contiguous vector that is not empty."""
        encoded = np.empty(values.size * MAX_VARINT_BYTES, np.uint8)
        return encoded[: self._encode(values.ctypes.data, values.size, encoded.ctypes.data)]

    def decode(self, encoded: NDArray[np.uint8], values: NDArray[np.uint64]) -> tuple[int, int]:
        """Fill the start of `values`, which has a place for each of ten or more varints.

        Returns how many values and bytes were read: none, if a value is too long.
        """
        count = values.size - (MAX_VARINT_BYTES - 1)
        used = self._decode(encoded.ctypes.data, count, values.ctypes.data)
        return (0, 0) if used < 0 else (count, used)
