"""Operators that the reference evaluator gets wrong. It finds each by its class's name."""

import math
from typing import Any

import numpy as np
from onnx.reference.op_run import OpRun
from onnx.reference.ops import op_div, op_mod


def _check_divisor(dividend: Any, divisor: Any) -> None:
    if divisor.dtype.kind in "iu" and dividend.size and not divisor.all():
        raise ZeroDivisionError("integer division by zero")


class Div(op_div.Div):
    op_domain = ""

    def _run(self, a: Any, b: Any) -> Any:
        _check_divisor(a, b)
        return super()._run(a, b)  # type: ignore[no-untyped-call]


class Mod(op_mod.Mod):
    op_domain = ""

    def _run(self, a: Any, b: Any, fmod: Any = None) -> Any:
        _check_divisor(a, b)
        return super()._run(a, b, fmod)  # type: ignore[no-untyped-call]


class GatherElements(OpRun):
    """The original wraps an index that is out of range."""

    op_domain = ""

    def _run(self, data: Any, indices: Any, axis: Any = None) -> Any:
        window = [slice(size) for size in indices.shape]
        window[axis] = slice(None)
        return (np.take_along_axis(data[tuple(window)], indices, axis),)


class Erf(OpRun):
    """The original computes float64 in float32."""

    op_domain = ""

    def _run(self, x: Any) -> Any:
        return (np.vectorize(math.erf, [np.float64])(x).astype(x.dtype),)


class Softplus(OpRun):
    """The original overflows."""

    op_domain = ""

    def _run(self, x: Any) -> Any:
        return (np.logaddexp(x, np.zeros_like(x)),)


CORRECTIONS: list[Any] = [Div, Mod, GatherElements, Erf, Softplus]
