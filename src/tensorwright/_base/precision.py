"""The number formats in which a network's dense layers can multiply."""

from typing import Literal, TypeAlias

Precision: TypeAlias = Literal["float32", "int16", "bfloat16", "int8"]
PrecisionOrMixed: TypeAlias = Precision | Literal["mixed"]
"""Only tuning chooses `"mixed"`: int8, with int16 for layers with fewer outputs than inputs."""
