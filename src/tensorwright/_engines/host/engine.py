"""Running the host's nodes as a part of a plan."""

from collections.abc import Callable, Sequence
from typing import Any

import onnx_ir as ir

from tensorwright._base.cancellation import Cancellation
from tensorwright._base.errors import InputError, ModelError, ShapeError, with_context
from tensorwright._convert.importing.constants import array_of
from tensorwright._engines.host.decoding import DecodeImage
from tensorwright._engines.host.operators import RowOperator
from tensorwright._engines.host.tokenizing import Tokenize
from tensorwright._engines.protocol import Executable, Feeds, Safeguarded, Settings
from tensorwright._engines.values import detached
from tensorwright._onnx import host_ops
from tensorwright._onnx.marks import HOST_DOMAIN, HOST_VERSION
from tensorwright._onnx.nodes import describe, operator
from tensorwright._tensor.incoming import Array

_OPERATORS: dict[tuple[str, int, int], Callable[[ir.Node], RowOperator]] = {
    (host_ops.TOKENIZE, 1, 3): Tokenize,
    (host_ops.TOKENIZE, 2, 3): Tokenize,
    (host_ops.DECODE_IMAGE, 1, 1): DecodeImage,
}
"""By name, and by the numbers of inputs and outputs."""


def operator_for(model: ir.Model, node: ir.Node) -> RowOperator:
    """The operator that runs one of a model's nodes, or `ModelError`."""
    if (version := model.opset_imports.get(HOST_DOMAIN, 1)) > HOST_VERSION:
        raise ModelError(
            f"The model uses version {version} of the {HOST_DOMAIN!r} operators, and this release "
            f"reads up to {HOST_VERSION}. Upgrade Tensorwright."
        )
    make = _OPERATORS.get((operator(node), len(node.inputs), len(node.outputs)))
    try:
        if make is None or None in node.inputs:
            raise ModelError("there is no such operator with these inputs and outputs.")
        return make(node)
    except (ModelError, TypeError) as error:  # An attribute may have any type.
        raise ModelError(f"Cannot run {describe(node)}: {error}") from error


def cells_of(operands: Sequence[Array]) -> list[tuple[bytes, ...]]:
    """Each row's strings as bytes, whether they were fed or came as text from another engine."""
    if any(x.ndim != 1 or len(x) != len(operands[0]) for x in operands):
        shapes = " and ".join(str(list(x.shape)) for x in operands)
        raise ShapeError(f"Expected one string for each row, in shape [n]; got {shapes}.")
    columns = ([x.encode() if isinstance(x, str) else x for x in column] for column in operands)
    return list(zip(*columns, strict=True))


class Host:
    """The `"host"` engine."""

    name = "host"

    def refusals(self, nodes: Sequence[ir.Node]) -> dict[ir.Node, str]:
        reason = "it only tokenizes text and decodes pictures"
        return {node: reason for node in nodes if not host_ops.is_host_op(node)}

    def safeguarded(self, model: ir.Model, settings: Settings) -> Safeguarded:
        return Safeguarded(self.compile(model, settings))

    def compile(self, model: ir.Model, settings: Settings) -> Executable:
        return _HostNodes(model)


class _HostNodes:
    def __init__(self, model: ir.Model) -> None:
        self.native = {node: operator_for(model, node) for node in model.graph}
        stored = ((name, x.const_value) for name, x in model.graph.initializers.items())
        self._stored = {name: array_of(tensor) for name, tensor in stored if tensor is not None}

    def run(
        self, feeds: Feeds, outputs: Sequence[str], cancellation: Cancellation | None
    ) -> list[Any]:
        values = self._stored | feeds
        for node, row_operator in self.native.items():
            rows = []
            for cells in cells_of([values[x.name or ""] for x in node.inputs if x]):
                if cancellation is not None:
                    cancellation.check()
                try:
                    rows.append(row_operator.compute(*cells))
                except InputError as error:
                    raise with_context(f"Row {len(rows)}", error) from None
            names = (x.name or "" for x in node.outputs)
            values.update(zip(names, row_operator.join(rows), strict=True))
        return [detached(values[name]) for name in outputs]

    def close(self) -> None:
        self.native = {}
