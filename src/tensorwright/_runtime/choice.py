"""`Choice`: one way to run a model."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

Goal: TypeAlias = Literal["latency", "throughput"]
Precision: TypeAlias = Literal["exact", "int8", "bfloat16"]


@dataclass(frozen=True)
class Choice:
    """Everything that tuning may vary."""

    engine: str
    """The engine that runs all of the model that it can."""
    threads: int
    streams: int = 1
    batch_scale: float = 1.0
    fuse_attention: bool = False
    precision: Precision = "exact"

    @property
    def rewrites(self) -> tuple[str, ...]:
        """The steps that turn the user's model into the one that is compiled."""
        return ("attention",) * self.fuse_attention + ("int8",) * (self.precision == "int8")

    def __str__(self) -> str:
        parts = [self.engine, f"{self.threads} thread{'s' * (self.threads > 1)}"]
        parts += [f"{self.streams} streams"] * (self.streams > 1)
        parts += [f"batches x{self.batch_scale:g}"] * (self.batch_scale != 1)
        parts += ["fused attention"] * self.fuse_attention
        parts += [self.precision] * (self.precision != "exact")
        return ", ".join(parts)
