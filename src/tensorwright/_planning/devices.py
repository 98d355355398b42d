"""Which device each node asks for, and which engines have it."""

import re
from collections.abc import Sequence

import onnx_ir as ir

from tensorwright._base.errors import ModelError
from tensorwright._engines.device_names import parse_device
from tensorwright._engines.protocol import Engine, Settings
from tensorwright._onnx.nodes import describe, device


def canonical(name: str) -> str:
    """One spelling for each device: `cpu`, `gpu`, `gpu:1`."""
    kind, index = parse_device(name)
    return f"{kind}:{index}" if index else kind


def pinned_device(node: ir.Node) -> str | None:
    """The device that the node's scope names, if it names one."""
    scope = device(node) or ""
    local = re.sub(r"^(/job:localhost)?(/replica:0)?(/task:0)?", "", scope.lower())
    if not local:
        return None
    match = re.fullmatch(r"/device:([a-z]+)(?::(\d+|\*))?", local)
    if not match:
        raise ModelError(
            f"{describe(node)} is placed on {scope!r}, which is not a device of this machine. "
            'Use a scope such as "/device:CPU:0" or "/device:GPU:0".'
        )
    return canonical(match[1] if match[2] in (None, "*") else f"{match[1]}:{match[2]}")


def engines_with(name: str, engines: Sequence[Engine], wanted_by: str) -> list[Engine]:
    """The engines that can run on a device. It is an error if none can."""
    if name == "cpu":
        return list(engines)
    x, y = (ir.val(value, ir.DataType.FLOAT, ir.Shape([1])) for value in "xy")
    nodes = [ir.node("Neg", [x], outputs=[y])]
    probe = ir.Model(
        ir.Graph([x], [y], nodes=nodes, opset_imports={"": 21}, name="probe"), ir_version=10
    )
    found, reasons = [], []
    for engine in engines:
        try:
            engine.compile(probe, Settings(name)).close()
            found.append(engine)
        except ModelError as error:
            reasons.append(str(error))
    if not found:
        raise ModelError(f"{wanted_by} needs the device {name!r}. {' '.join(reasons)}")
    return found
