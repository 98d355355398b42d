"""The engines by name."""

from collections.abc import Callable
from importlib.util import find_spec

from tensorwright._base.errors import InputError, no_such
from tensorwright._engines.host.engine import Host
from tensorwright._engines.onnxruntime.engine import OnnxRuntime
from tensorwright._engines.openvino import OpenVino
from tensorwright._engines.protocol import CheckedEngine
from tensorwright._engines.reference import Reference

COMPILER = "fused"
"""The name that users know the compiler by. It takes regions, where an engine takes nodes."""
_LOADERS: dict[str, Callable[[], CheckedEngine]] = {
    "onnxruntime": OnnxRuntime,
    "openvino": OpenVino,
    "host": Host,
    "reference": Reference,
}


def check_engine_name(name: str) -> None:
    """Refuse a name that is neither an engine's nor the compiler's."""
    if not isinstance(name, str) or name not in (COMPILER, *_LOADERS):
        raise InputError(no_such("engine", name, ["auto", COMPILER, *_LOADERS]))


def load_engine(name: str) -> CheckedEngine:
    """The engine that users know by `name`."""
    check_engine_name(name)
    return _LOADERS[name]()


def native_engines() -> list[str]:
    """The names of the general native engines that are installed."""
    return [name for name in ("onnxruntime", "openvino") if find_spec(name)]


def automatic_engines() -> list[CheckedEngine]:
    """The engines of `"auto"`, best first. None of them loses a NaN."""
    second = [OpenVino(watch_loaded=True)] if "openvino" in native_engines() else []
    return [OnnxRuntime(), *second, Reference()]
