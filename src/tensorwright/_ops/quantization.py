"""Between floats and the quantized types.

Plain arithmetic is used, because ONNX Runtime fuses its own quantization operators inexactly.
"""

from __future__ import annotations

from typing import Any, overload

from tensorwright._graph.kinds import FloatData, FloatT, IntData, QuantizedT
from tensorwright._graph.output import Output, Same, as_operands
from tensorwright._ops.arguments import arguments_of, as_output
from tensorwright._ops.statistics import widened
from tensorwright._ops.unary import clip, round
from tensorwright._primitives.spec import FLOATS, Accepts, Spec
from tensorwright.dtypes import Float32, Float64, QInt32, QuantizedDataType
from tensorwright.dtypes._lookup import dtype as find_dtype

_QUANTIZED = Accepts("a quantized type, such as QInt8", QuantizedDataType)


def quantize(
    x: Output[FloatT],
    /,
    scale: Same[FloatT] | FloatData,
    zero_point: Output[QuantizedT] | IntData = 0,
    *,
    dtype: type[QuantizedT],
) -> Output[QuantizedT]:
    """`round(x / scale) + zero_point`, clipped to `dtype`. Both may be tensors that broadcast."""
    value, step = as_operands("quantize", [x, scale])
    with arguments_of("quantize", value, step, accepts=FLOATS):
        _QUANTIZED.check(Spec(find_dtype(dtype), None), hint="")
        steps = round(widened(value) / widened(step))
        steps = steps.cast(Float64) if dtype is QInt32 else steps
        offset = as_output(zero_point, dtype).expect(dtype).cast(steps.dtype)
        return clip(steps + offset, int(dtype.min), int(dtype.max)).cast(dtype)


@overload
def dequantize(
    x: Output[QuantizedT], /, scale: Output[FloatT], zero_point: Output[QuantizedT] | IntData = 0
) -> Output[FloatT]: ...
@overload
def dequantize(
    x: Output[QuantizedT], /, scale: FloatData, zero_point: Output[QuantizedT] | IntData = 0
) -> Output[Float32]: ...
def dequantize(x: Output[Any], /, scale: object, zero_point: object = 0) -> Output[Any]:
    """`(x - zero_point) * scale`, in the type of `scale`. Host data is taken as `Float32`."""
    value, offset = as_operands("dequantize", [x, zero_point])
    with arguments_of("dequantize", value, offset, accepts=_QUANTIZED):
        step = as_output(scale, Float32)
        FLOATS.check(step._spec, hint="The scale is a float.")
        exact: Any = Float64 if value.dtype is QInt32 else widened(step).dtype
        result: Output[Any] = (value.cast(exact) - offset.cast(exact)) * step.cast(exact)
        return result.cast(step.dtype)
