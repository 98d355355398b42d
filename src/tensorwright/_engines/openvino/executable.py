"""Running a compiled OpenVINO model from many threads."""

import contextlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from tensorwright._engines.cancellation import Cancellation
from tensorwright._engines.native import describe, numpy_lacks, pack, unpack
from tensorwright._engines.protocol import Feeds
from tensorwright._errors import Error, ModelError, RunError

ELEMENT_TYPES = {
    ir.DataType.BOOL: "boolean",
    ir.DataType.FLOAT16: "f16",
    ir.DataType.BFLOAT16: "bf16",
    ir.DataType.FLOAT: "f32",
    ir.DataType.DOUBLE: "f64",
    ir.DataType.INT4: "i4",
    ir.DataType.INT8: "i8",
    ir.DataType.INT16: "i16",
    ir.DataType.INT32: "i32",
    ir.DataType.INT64: "i64",
    ir.DataType.UINT4: "u4",
    ir.DataType.UINT8: "u8",
    ir.DataType.UINT16: "u16",
    ir.DataType.UINT32: "u32",
    ir.DataType.UINT64: "u64",
    ir.DataType.FLOAT8E4M3FN: "f8e4m3",
    ir.DataType.FLOAT8E5M2: "f8e5m2",
    ir.DataType.FLOAT8E8M0: "f8e8m0",
    ir.DataType.FLOAT4E2M1: "f4e2m1",
}


class _Port(NamedTuple):
    position: int
    dtype: ir.DataType
    element_type: Any
    raw: bool
    """OpenVINO shows such a tensor's bytes under a false NumPy dtype."""


class RequestPool:
    """Gives each call in flight a request of its own, since a request holds its call's data."""

    def __init__(self, ov: Any, compiled: Any, model: ir.Model) -> None:
        self.native = compiled
        self._ov = ov
        self._idle: list[Any] = []
        fed = [value for value in model.graph.inputs if value.const_value is None]
        self._inputs = _ports(ov, fed, compiled.inputs)
        self._outputs = _ports(ov, model.graph.outputs, compiled.outputs)

    def run(
        self, feeds: Feeds, outputs: Sequence[str], cancellation: Cancellation | None
    ) -> list[Any]:
        try:
            request = self._take()
            for name, port in self._inputs.items():
                request.set_input_tensor(port.position, self._tensor(feeds[name], port))
            _infer(request, cancellation)
            results = [_fetch(request, self._outputs[name]) for name in outputs]
        except Error:
            raise
        except Exception as error:
            raise RunError(f"OpenVINO failed: {describe(error)}") from error
        self._idle.append(request)  # One that failed is dropped, with whatever state it was in.
        return results

    def close(self) -> None:
        self._idle.clear()
        self.native = None

    def _take(self) -> Any:
        try:
            return self._idle.pop()
        except IndexError:
            return self.native.create_infer_request()

    def _tensor(self, array: Any, port: _Port) -> Any:
        """A copy, because a request keeps a shared buffer and may later write into it."""
        tensor = self._ov.Tensor(port.element_type, list(array.shape))
        if array.size and port.raw:
            tensor.data.reshape(-1).view(np.uint8)[:] = pack(array, port.dtype)
        elif array.size:
            tensor.data[...] = array
        return tensor


def _ports(ov: Any, values: Sequence[ir.Value], ports: Sequence[Any]) -> dict[str, _Port]:
    """Match by position, as OpenVINO merges and renames the values around a no-op."""
    if len(values) != len(ports):
        raise ModelError(f"OpenVINO sees {len(ports)} of the model's {len(values)} edge values.")
    matched = {}
    for position, (value, port) in enumerate(zip(values, ports, strict=True)):
        assert value.name and value.dtype
        element_type = getattr(ov.Type, ELEMENT_TYPES[value.dtype])
        if port.element_type != element_type:
            raise ModelError(
                f"OpenVINO makes {value.name!r} {port.element_type.to_string()}, "
                f'but the model says {element_type.to_string()}. Use engine="auto".'
            )
        matched[value.name] = _Port(position, value.dtype, element_type, numpy_lacks(value.dtype))
    return matched


def _infer(request: Any, cancellation: Cancellation | None) -> None:
    # With one thread, the synchronous infer() swallows errors and returns the previous result.
    request.start_async()
    if cancellation is None:
        request.wait()
        return
    try:
        with cancellation.stopping(request.cancel):
            request.wait()
    except Error:
        # If it was cancelled just before it started, it is still running.
        request.cancel()
        with contextlib.suppress(RuntimeError):
            request.wait()
        raise


def _fetch(request: Any, port: _Port) -> Any:
    """A copy, because the request's next call overwrites its outputs."""
    tensor = request.get_output_tensor(port.position)
    if not tensor.size:
        return np.empty(list(tensor.shape), port.dtype.numpy())
    if port.raw:
        return unpack(tensor.data.tobytes(), port.dtype, list(tensor.shape))
    return tensor.data.copy()
