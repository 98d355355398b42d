"""`Processor`: what machine code is compiled for."""

from typing import NamedTuple


class Processor(NamedTuple):
    """A CPU, in LLVM's words."""

    triple: str
    name: str
    features: str
    """Such as `+avx2,-avx512f`."""

    def has(self, feature: str) -> bool:
        """Whether it has an extension of its instruction set, such as `"avx2"`."""
        return f",+{feature}," in f",{self.features},"

    @property
    def is_arm(self) -> bool:
        return self.triple.startswith(("aarch64", "arm64"))

    @property
    def converts_float16(self) -> bool:
        return self.is_arm or self.has("f16c")

    @property
    def lanes(self) -> int:
        """How many float32 values a vector register holds."""
        return 16 if self.has("avx512bw") else 8 if self.has("avx2") else 4

    @property
    def vector_registers(self) -> int:
        return 32 if self.is_arm or self.has("avx512bw") else 16
