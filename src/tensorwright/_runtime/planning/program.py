"""A model compiled on its engines."""

import onnx_ir as ir

from tensorwright._engines.onnxruntime import OnnxRuntime
from tensorwright._engines.openvino import OpenVino
from tensorwright._engines.protocol import Engine, Executable, Settings
from tensorwright._errors import InputError, listing, suggestion
from tensorwright._runtime.part import Part

_ENGINES: dict[str, Engine] = {"onnxruntime": OnnxRuntime(), "openvino": OpenVino()}


class Program:
    """The executables that together run a model."""

    def __init__(self, engine: str, executable: Executable) -> None:
        self._engine, self._executable = engine, executable
        self.run = executable.run
        self.close = executable.close

    @property
    def parts(self) -> tuple[Part, ...]:
        """The parts, in the order that they run."""
        return (Part(self._engine, self._executable.native),)

    def explain(self) -> str:
        """Which engine runs what, and why."""
        return f"The whole model runs on {self._engine}."


def compile_program(
    model: ir.Model,
    engine: str,
    settings: Settings,
    *,
    exact: bool = True,
    prefer: str = "onnxruntime",
) -> Program:
    """Compile `model` on the engine called `engine`, or on `prefer` if that is `"auto"`."""
    name = prefer if engine == "auto" else engine
    if name not in _ENGINES:
        known = ["auto", *_ENGINES]
        raise InputError(
            f"There is no engine called {name!r}.{suggestion(name, known)} "
            f"The engines are {listing(known)}."
        )
    return Program(name, _ENGINES[name].compile(model, settings))
