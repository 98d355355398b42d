"""The engines by name."""

from collections.abc import Callable
from importlib.util import find_spec

from tensorwright._base.errors import InputError, no_such
from tensorwright._engines.protocol import Engine

COMPILER = "fused"
"""The name that users know the compiler by. It takes regions, where an engine takes nodes."""
_NAMES = ("onnxruntime", "openvino", "host", "reference")


def check_engine_name(name: str) -> None:
    """Refuse a name that is neither an engine's nor the compiler's."""
    if not isinstance(name, str) or name not in (COMPILER, *_NAMES):
        raise InputError(no_such("engine", name, ["auto", COMPILER, *_NAMES]))


def load_engine(name: str) -> Engine:
    """The engine that users know by `name`. A model that compiles whole imports none of them."""
    from tensorwright._engines.host.engine import Host
    from tensorwright._engines.onnxruntime.engine import OnnxRuntime
    from tensorwright._engines.openvino import OpenVino
    from tensorwright._engines.reference import Reference

    check_engine_name(name)
    kinds: tuple[Callable[[], Engine], ...] = OnnxRuntime, OpenVino, Host, Reference
    return kinds[_NAMES.index(name)]()


def native_engines() -> list[str]:
    """The names of the general native engines that are installed."""
    return [name for name in ("onnxruntime", "openvino") if find_spec(name)]


def automatic_engines() -> list[Engine]:
    """The engines of `"auto"`, best first. None of them loses a NaN."""
    from tensorwright._engines.openvino import OpenVino

    second = [OpenVino(watch_loaded=True)] if "openvino" in native_engines() else []
    return [load_engine("onnxruntime"), *second, load_engine("reference")]
