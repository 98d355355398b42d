"""Running a compiled OpenVINO model from many threads."""

import contextlib
import queue
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from tensorwright._base.cancellation import Cancellation
from tensorwright._base.errors import Error, ModelError, RunError
from tensorwright._base.forks import abandon, watch_forks
from tensorwright._engines.error_text import engine_message
from tensorwright._engines.protocol import Feeds
from tensorwright._engines.raw_bytes import numpy_lacks, pack, unpack

FORKED = (
    "OpenVINO cannot run in a process that was forked after it had started. Use the "
    '"spawn" start method, or engine="auto".'
)
_POLL_SECONDS = 0.005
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
    raw: bool
    """OpenVINO shows such a tensor's bytes under a false NumPy dtype."""


class _Compilation:
    """A compiled model, with a request for each call in flight, since one holds its call's data."""

    def __init__(self, native: Any, dynamic: bool) -> None:
        self.native, self.dynamic = native, dynamic
        self.idle: list[Any] = []
        self.busy: set[Any] = set()
        self.spoilt = False

    def is_sound(self) -> bool:
        """Whether no call has failed on it, not even one whose thread has yet to notice."""
        try:
            for request in tuple(self.busy):
                request.wait_for(0)
        except RuntimeError:
            self.spoilt = True
        return not self.spoilt


class RequestPool:
    """Runs calls on a compiled model, and compiles it again after one fails or is cancelled.

    A call that stops midway leaves some nodes with its shapes, and OpenVINO then gives the next
    call results of the wrong shape, with no error. `compile_model` also says whether any shape can
    vary, since a model of fixed shapes comes to no harm.
    """

    def __init__(
        self, ov: Any, compile_model: Callable[[], tuple[Any, bool]], model: ir.Model, streams: int
    ) -> None:
        self._compile = compile_model
        compiled, dynamic = compile_model()
        self._current: _Compilation | None = _Compilation(compiled, dynamic)
        fed = [value for value in model.graph.inputs if value.const_value is None]
        self._inputs = _ports(ov, fed, compiled.inputs)
        self._outputs = _ports(ov, model.graph.outputs, compiled.outputs)
        self._lock = threading.Lock()
        # Calls wait here, since one in OpenVINO's own queue would start right after a failure.
        self._turns: queue.SimpleQueue[None] = queue.SimpleQueue()
        for _ in range(streams):
            self._turns.put(None)
        self._forked = False
        watch_forks(self)

    @property
    def native(self) -> object:
        return self._current and self._current.native

    def run(
        self, feeds: Feeds, outputs: Sequence[str], cancellation: Cancellation | None
    ) -> list[Any]:
        if self._forked:
            raise RunError(FORKED)
        self._await_turn(cancellation)
        try:
            while (results := self._attempt(feeds, outputs, cancellation)) is None:
                pass
        except Error:
            raise
        except Exception as error:
            raise RunError(f"OpenVINO failed: {engine_message(error)}") from error
        finally:
            self._turns.put(None)
        return results

    def close(self) -> None:
        self._current = None

    def after_fork(self) -> None:
        self._forked = True
        abandon(self._current)

    def _await_turn(self, cancellation: Cancellation | None) -> None:
        if cancellation is None:
            return self._turns.get()
        while True:
            cancellation.check()
            with contextlib.suppress(queue.Empty):
                return self._turns.get(timeout=_POLL_SECONDS)

    def _sound_compilation(self) -> _Compilation:
        with self._lock:
            current = self._current
            assert current is not None
            if current.spoilt:
                fresh = self._compile() if current.dynamic else (current.native, False)
                self._current = current = _Compilation(*fresh)
            return current

    def _attempt(
        self, feeds: Feeds, outputs: Sequence[str], cancellation: Cancellation | None
    ) -> list[Any] | None:
        """The results, or `None` if another call's failure may have touched them."""
        current = self._sound_compilation()
        try:
            request = current.idle.pop()
        except IndexError:
            request = current.native.create_infer_request()
        for name, port in self._inputs.items():
            _feed(request, port, feeds[name])
        current.busy.add(request)
        try:
            _infer(request, cancellation)
        except BaseException as error:
            second, current.spoilt = current.spoilt, True
            if second and isinstance(error, RuntimeError):
                return None
            raise
        finally:
            current.busy.discard(request)
        if not current.is_sound():
            return None
        results = [_fetch(request, self._outputs[name]) for name in outputs]
        current.idle.append(request)
        return results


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
        matched[value.name] = _Port(position, value.dtype, numpy_lacks(value.dtype))
    return matched


def _feed(request: Any, port: _Port, array: Any) -> None:
    """Copy into the request's own tensor.

    Where an output is just an input, the request goes on writing to a tensor that it was given
    even after another has replaced it.
    """
    tensor = request.get_input_tensor(port.position)
    tensor.shape = list(array.shape)
    if array.size and port.raw:
        tensor.data.reshape(-1).view(np.uint8)[:] = pack(array, port.dtype)
    elif array.size:
        tensor.data[...] = array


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
