"""Running the host's nodes as a part of a plan."""

from collections.abc import Callable, Container, Sequence
from typing import Any

import onnx_ir as ir

from tensorwright._base.cancellation import Cancellation
from tensorwright._base.errors import InputError, ModelError, with_context
from tensorwright._convert.importing.constants import array_of
from tensorwright._engines.host.cells import cells_of
from tensorwright._engines.host.combining import (
    Answer,
    Combiner,
    CombineWindows,
    Entities,
    Nonzeros,
)
from tensorwright._engines.host.decoding import DecodeImage
from tensorwright._engines.host.operators import Row, RowOperator
from tensorwright._engines.host.tokenizing import Tokenize
from tensorwright._engines.host.windows import TokenizeWindows
from tensorwright._engines.protocol import Executable, Feeds, Safeguarded, Settings
from tensorwright._engines.values import detached
from tensorwright._onnx import host_ops
from tensorwright._onnx.marks import HOST_DOMAIN, HOST_VERSION
from tensorwright._onnx.nodes import describe, operator
from tensorwright._tensor.incoming import Array

_OPERATORS: dict[tuple[str, int, int], Callable[[ir.Node], RowOperator | Combiner]] = {
    **{(host_ops.TOKENIZE, texts, results): Tokenize for texts in (1, 2, 3) for results in (3, 4)},
    **{(host_ops.TOKENIZE_WINDOWS, texts, 6): TokenizeWindows for texts in (1, 2, 3)},
    (host_ops.DECODE_IMAGE, 1, 1): DecodeImage,
    (host_ops.COMBINE_WINDOWS, 4, 1): CombineWindows,
    (host_ops.NONZEROS, 3, 3): Nonzeros,
    (host_ops.ENTITIES, 4, 5): Entities,
    (host_ops.ANSWER, 4, 4): Answer,
}
"""By name, and by the numbers of inputs and outputs."""


def check_version(model: ir.Model) -> None:
    if (version := model.opset_imports.get(HOST_DOMAIN, 1)) > HOST_VERSION:
        raise ModelError(
            f"The model uses version {version} of the {HOST_DOMAIN!r} operators, and this release "
            f"reads up to {HOST_VERSION}. Upgrade Tensorwright."
        )


def operator_for(model: ir.Model, node: ir.Node) -> RowOperator | Combiner:
    """The operator that runs one of a model's nodes, or `ModelError`."""
    check_version(model)
    if operator(node) in (host_ops.GENERATE, host_ops.TRANSCRIBE):
        raise ModelError(
            f"{node.op_type} runs only as a whole model, and not inside another. Give it a "
            "session of its own."
        )
    make = _OPERATORS.get((operator(node), len(node.inputs), len(node.outputs)))
    try:
        if make is None or None in node.inputs:
            raise ModelError("there is no such operator with these inputs and outputs.")
        return make(node)
    except (ModelError, TypeError) as error:  # An attribute may have any type.
        raise ModelError(f"Cannot run {describe(node)}: {error}") from error


def stored_arrays(graph: ir.Graph, names: Container[object] | None = None) -> dict[str, Array]:
    """A graph's constants and the defaults of its inputs, or only those that have these names."""
    values = graph.initializers.items()
    stored = ((name, x.const_value) for name, x in values if names is None or name in names)
    return {name: array_of(tensor) for name, tensor in stored if tensor is not None}


class Host:
    """The `"host"` engine."""

    name = "host"

    def refusal(self, node: ir.Node) -> str | None:
        reason = "it only tokenizes text, decodes pictures and combines windows"
        return None if host_ops.is_host_op(node) else reason

    def safeguarded(self, model: ir.Model, settings: Settings) -> Safeguarded:
        return Safeguarded(self.compile(model, settings))

    def compile(self, model: ir.Model, settings: Settings) -> Executable:
        return _HostNodes(model)


class _HostNodes:
    def __init__(self, model: ir.Model) -> None:
        self.native = {node: operator_for(model, node) for node in model.graph}
        self._stored = stored_arrays(model.graph)

    def run(
        self, feeds: Feeds, outputs: Sequence[str], cancellation: Cancellation | None
    ) -> list[Any]:
        values = self._stored | feeds
        for node, native in self.native.items():
            operands = [values[x.name or ""] for x in node.inputs if x]
            if isinstance(native, Combiner):
                results = native.run(*operands)
            else:
                results = native.join(_each_row(native, operands, cancellation))
            values.update(zip((x.name or "" for x in node.outputs), results, strict=True))
        return [detached(values[name]) for name in outputs]

    def close(self) -> None:
        self.native = {}


def _each_row(
    native: RowOperator, operands: Sequence[Array], cancellation: Cancellation | None
) -> list[Row]:
    rows: list[Row] = []
    for cells in cells_of(operands):
        if cancellation is not None:
            cancellation.check()
        try:
            rows.append(native.compute(*cells))
        except InputError as error:
            raise with_context(f"Row {len(rows)}", error) from None
    return rows
