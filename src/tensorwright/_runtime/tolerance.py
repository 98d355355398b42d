"""The precisions that a user may ask for, and how much error they may allow."""

from typing import Literal, NamedTuple, TypeAlias

Precision: TypeAlias = Literal["float32", "int16", "bfloat16", "int8"]
Metric: TypeAlias = Literal["max", "cosine", "top1"]


class Tolerance(NamedTuple):
    limit: float
    metric: Metric = "max"
