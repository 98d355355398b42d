"""Running an ONNX Runtime session on the types that its Python API garbles."""

import ctypes
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from tensorwright._engines.onnxruntime.session import Plain
from tensorwright._engines.protocol import Feeds
from tensorwright._engines.raw_bytes import numpy_lacks, pack, unpack


class RawBytes(Plain):
    """A session with bfloat16 or storage types at its edge, which cross as raw bytes."""

    def __init__(
        self,
        open_session: Callable[[], Any],
        model: ir.Model,
        widened: Mapping[str, ir.DataType],
    ) -> None:
        super().__init__(open_session)
        self._raw_inputs = raw_types(model.graph.inputs)
        self._raw_outputs = raw_types(model.graph.outputs)
        self._widened = widened

    def _start(self) -> None:
        self.native = self._open_session()
        self._call = self._call_raw

    def _call_raw(self, outputs: Sequence[str], feeds: Feeds, options: Any) -> list[Any]:
        feeds = {
            name: self._value(array, self._raw_inputs[name]) if name in self._raw_inputs else array
            for name, array in feeds.items()
        }
        if not self._raw_outputs:
            names = [_widened_name(name) if name in self._widened else name for name in outputs]
            results = self.native.run(names, feeds, options)
            return [
                result.astype(self._widened[name].numpy()) if name in self._widened else result
                for name, result in zip(outputs, results, strict=True)
            ]
        for name, array in feeds.items():
            if name not in self._raw_inputs:
                feeds[name] = self._value(array, ir.DataType.from_numpy(array.dtype))
        values = self.native.run_with_ort_values(list(outputs), feeds, options)
        return [_array(value) for value in values]

    def _value(self, array: Any, dtype: ir.DataType) -> Any:
        value = self._ort.OrtValue.ortvalue_from_shape_and_type(list(array.shape), int(dtype))
        if array.size:
            raw = pack(array, dtype)
            ctypes.memmove(value.data_ptr(), raw.ctypes.data, value.tensor_size_in_bytes())
        return value


def widen_unfetchable_outputs(model: ir.Model) -> tuple[ir.Model, dict[str, ir.DataType]]:
    """Have raw outputs leave as float32 where strings or sequences rule out the raw route.

    Every such type fits in float32, so only the payload of a NaN can change.
    """
    raw = raw_types(model.graph.outputs)
    edge = [*model.graph.inputs, *model.graph.outputs]
    if not raw or all(_is_tensor(value) and value.dtype != ir.DataType.STRING for value in edge):
        return model, {}
    model = model.clone()
    for position, value in enumerate(list(model.graph.outputs)):
        if value.name in raw:
            wide = ir.val(_widened_name(value.name), ir.DataType.FLOAT, value.shape)
            model.graph.append(ir.node("Cast", [value], {"to": ir.DataType.FLOAT}, outputs=[wide]))
            model.graph.outputs[position] = wide
    return model, raw


def _widened_name(name: str) -> str:
    return f"{name}/tensorwright.float32"


def _is_tensor(value: ir.Value) -> bool:
    return isinstance(value.type, ir.TensorType)


def raw_types(values: Sequence[ir.Value]) -> dict[str, ir.DataType]:
    return {
        value.name: value.dtype
        for value in values
        if value.name and _is_tensor(value) and value.dtype and numpy_lacks(value.dtype)
    }


def _array(value: Any) -> Any:
    dtype, shape = ir.DataType(value.element_type()), value.shape()
    if 0 in shape:
        return np.empty(shape, dtype.numpy())
    return unpack(ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes()), dtype, shape)
