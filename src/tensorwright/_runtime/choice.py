"""`Choice`: one way to run a model."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

Goal: TypeAlias = Literal["latency", "throughput"]
TunedPrecision: TypeAlias = Literal["exact", "int16", "bfloat16", "int8", "mixed"]


@dataclass(frozen=True)
class Choice:
    """Everything that tuning may vary."""

    engine: str
    """The engine that runs all of the model that it can."""
    threads: int
    streams: int = 1
    batch_scale: float = 1.0
    fuse_attention: bool = False
    precision: TunedPrecision = "exact"
    """`"exact"` is the session's own."""

    @property
    def rewrites(self) -> tuple[str, ...]:
        """The steps that turn the user's model into the one that is compiled."""
        steps = ("attention",) if self.fuse_attention else ()
        return (*steps, "int8") if self.precision == "int8" and self.engine != "fused" else steps

    def __str__(self) -> str:
        parts = [self.engine, "1 thread" if self.threads == 1 else f"{self.threads} threads"]
        if self.streams > 1:
            parts.append(f"{self.streams} streams")
        if self.batch_scale != 1:
            parts.append(f"batches x{self.batch_scale:g}")
        if self.fuse_attention:
            parts.append("fused attention")
        if self.precision != "exact":
            parts.append("int8 and int16" if self.precision == "mixed" else self.precision)
        return ", ".join(parts)
