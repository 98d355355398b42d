"""How much error a user allows, and how it is measured."""

from typing import Literal, NamedTuple, TypeAlias

Metric: TypeAlias = Literal["max", "cosine", "top1"]


class Tolerance(NamedTuple):
    limit: float
    metric: Metric = "max"
