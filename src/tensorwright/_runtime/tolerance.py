"""What a user asks of tuning: the speed to gain, and the error that may be spent on it."""

from typing import Literal, NamedTuple, TypeAlias

Goal: TypeAlias = Literal["latency", "throughput"]
Metric: TypeAlias = Literal["max", "cosine", "top1"]


class Tolerance(NamedTuple):
    limit: float
    metric: Metric = "max"
