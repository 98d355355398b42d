"""OpenVINO's runtime, held to what it computes correctly.

It ignores attributes that it does not know, holds integers in 32 bits and drops some NaNs, all
without an error. `capabilities` is an allow-list of nodes. `guards` works out, from the value
`ranges`, what each call must satisfy, and `checks` tests it. `rounding` keeps exact arithmetic
exact, `engine` compiles, and `executable` runs.

For example, `Add` on int64 is on the allow-list. Its guards test that both inputs and the sum fit
in 32 bits. A call with 2**40 raises `RunError`, and `"auto"` then runs it on another engine.
"""

from tensorwright._engines.openvino.engine import OpenVino

__all__ = ["OpenVino"]
