"""Finding what is at fault when an engine fails to compile nodes that its rules allow."""

import re

import onnx_ir as ir

from tensorwright._base.errors import ModelError
from tensorwright._engines.protocol import Engine, Settings
from tensorwright._onnx.extraction import extract

_MOST_PROBES = 64


def culprits(
    model: ir.Model, nodes: list[ir.Node], engine: Engine, settings: Settings, message: str
) -> list[ir.Node]:
    """Those of `nodes` that fail to compile alone, or else all that are under suspicion."""

    def fails_alone(node: ir.Node) -> bool:
        try:
            engine.safeguarded(extract(model, [node]), settings).executable.close()
        except ModelError:
            return True
        return False

    # Engines report a failure only as text. The names in it narrow the search, and no more:
    # if they mislead, the next plan fails too, and the search is made again.
    mentioned = set(re.findall(r"\w+", message))
    named = [node for node in nodes if node.op_type in mentioned or f"'{node.name}'" in message]
    suspects = named or nodes
    if len(nodes) == 1 or len(suspects) > _MOST_PROBES:
        return suspects
    return [node for node in suspects if fails_alone(node)] or suspects
