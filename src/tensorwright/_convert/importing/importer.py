"""The walk over a model's nodes."""

from __future__ import annotations

import contextvars
import itertools
import re
from collections.abc import Hashable, Mapping, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np
import onnx_ir as ir

from tensorwright._base.errors import Error, ModelError, ShapeError
from tensorwright._convert.importing import rules as rules  # Importing it fills the table.
from tensorwright._convert.importing.constants import stored
from tensorwright._convert.importing.groups import marked_op
from tensorwright._convert.importing.imported import ImportedGraph
from tensorwright._convert.importing.node import NEWEST_KNOWN_OPSET, RULES, Node, Unsupported
from tensorwright._convert.importing.opaque import opaque_op
from tensorwright._convert.importing.repeats import Recording, outline
from tensorwright._graph import Graph, Op, Output
from tensorwright._graph.graph import NamePool
from tensorwright._graph.output import build
from tensorwright._onnx.host_ops import is_host_op
from tensorwright._onnx.inlining import inlined_copy
from tensorwright._onnx.nodes import describe, find_schema, operator, reads
from tensorwright._onnx.protos import declaration_of
from tensorwright._onnx.type_protos import field_of
from tensorwright._primitives.constraints import Solver
from tensorwright._primitives.declarations import spec_of
from tensorwright._primitives.primitive import Placeholder, spec_of_sizes
from tensorwright._primitives.sizes import symbols
from tensorwright._primitives.spec import FOR_NUMPY_CODE, Dims, Spec
from tensorwright._tensor.incoming import Array

_OLDEST_OPSET = 7


def import_model(
    model: ir.Model,
    dims: Mapping[str, Dims | None] | None = None,
    *,
    may_assume: bool = True,
    contents: Mapping[str, Array] | None = None,
) -> ImportedGraph:
    """Import a model, leaving it unchanged.

    Args:
        model: Its nodes are in order.
        dims: Shapes to use in place of the declared ones. Naming a weight makes it an input.
        may_assume: Allow requirements that usual calls meet, such as that two sizes which broadcast
            are equal. Otherwise there are only those without which the model fails.
        contents: Inputs to take as these constants, such as the flag of a branch.
    """
    model = inlined_copy(model) if model.functions else model
    # In an empty context, no graph or scope that the caller has open can take in these ops.
    return contextvars.Context().run(_Importer(model, dims or {}, may_assume, contents or {}).run)


class _Importer:
    def __init__(
        self,
        model: ir.Model,
        dims: Mapping[str, Dims | None],
        may_assume: bool,
        contents: Mapping[str, Array],
    ) -> None:
        self._model = model
        self._specs, self._names = _input_specs(model.graph, dims)
        for value, spec in self._specs.items():
            if (array := contents.get(value.name or "")) is not None:
                self._specs[value] = spec._replace(dims=array.shape, value=array)
        axes = (dim for spec in self._specs.values() for dim in spec.dims or ())
        self._solver = Solver([name for dim in axes for name in sorted(symbols(dim))], may_assume)
        self._graph = Graph()
        self._values: dict[ir.Value, Output[Any]] = {}
        self._recordings: dict[Hashable, Recording | None] = {}
        self._inner_symbols: dict[str, tuple[str, int]] = {}
        self._mismatches: list[str] = []
        self._in_bodies: dict[ir.Value, Output[Any]] = {}

    def run(self) -> ImportedGraph:
        source, needed = self._model.graph, _needed_nodes(self._model.graph)
        nodes: dict[Op, ir.Node] = {}
        with self._graph as graph, self._solver.opened():
            for value, spec in self._specs.items():
                [self._values[value]] = build(Placeholder(spec, value.name))
            for node in source:
                count = len(graph._ops)
                with nullcontext() if node in needed else self._solver.paused():
                    self._import_node(node, may_repeat=node in needed)
                    self._name_unknown_sizes(node)
                nodes.update(dict.fromkeys(self._ops_after(count), node))
            outputs = {value.name or "": self._read(value) for value in source.outputs}
            for op in graph._ops.values():
                for output in op._outputs:
                    self._respell(output)
        return ImportedGraph(
            {value.name or "": self._values[value] for value in self._specs},
            outputs,
            {value.name: output for value, output in self._values.items() if value.name},
            {value.name or "": spec.dims for value, spec in self._specs.items()},
            self._inner_symbols,
            nodes,
            self._solver,
            tuple(self._mismatches),
            {**self._in_bodies, **self._values},
        )

    def _ops_after(self, count: int) -> list[Op]:
        """The newest first."""
        ops = self._graph._ops
        return list(itertools.islice(reversed(ops.values()), len(ops) - count))

    def _read(self, value: ir.Value) -> Output[Any]:
        if (output := self._values.get(value)) is not None:
            return self._respell(output)
        if value.const_value is None:
            raise ModelError(f"The model reads {value.name!r}, which nothing computes.")
        self._values[value] = output = stored(value.const_value)
        return output

    def _respell(self, output: Output[Any]) -> Output[Any]:
        """Write an output's sizes as the requirements so far allow, so that equal ones match."""
        spec, simplify = output._spec, self._solver.simplify
        if spec.symbols is not None:
            simpler = [simplify(size) for size in spec.symbols.flat]
            if simpler != spec.symbols.ravel().tolist():
                content = np.array(simpler, object).reshape(spec.symbols.shape)
                output._spec = spec_of_sizes(content, spec.dtype)
        elif spec.dims and (dims := tuple(map(simplify, spec.dims))) != spec.dims:
            output._spec = spec._replace(dims=dims)
        return output

    def _import_node(self, node: ir.Node, *, may_repeat: bool = False) -> None:
        solver, opset = self._solver, node.version or self._model.opset_imports.get(node.domain, 1)
        solver.where, count = describe(node), len(solver.requirements)
        operands = [None if value is None else self._read(value) for value in node.inputs]
        key, ops = may_repeat and outline(node, operands), len(self._graph._ops)
        try:
            if recording := self._recordings.get(key):
                results: Sequence[Any] = recording.replay(operands)
            else:
                results = self._apply_rule(node, opset, operands)
                if key:
                    self._recordings[key] = Recording.of(
                        operands, self._ops_after(ops)[::-1], results
                    )
        except (Error, Unsupported) as error:
            is_certain = solver.may_record and len(solver.requirements) == count
            if isinstance(error, ShapeError) and is_certain and _have_ranks(operands):
                self._mismatches.append(f"{describe(node)}: {error}")
            solver.rewind(count)
            captured = {value: self._read(value) for value in reads(node)}
            results = opaque_op(self._model, node, captured, _cause(error))
        self._values.update(zip(node.outputs, results, strict=False))
        self._values.update(marked_op(node, self._read))
        if len(solver.requirements) != count:  # The rules may now find something simpler.
            self._recordings.clear()

    def _apply_rule(self, source: ir.Node, opset: int, operands: list[Any]) -> Sequence[Any]:
        node = Node(source, opset, self._import_body)
        if (rule := RULES.get(operator(source))) is None:
            raise Unsupported("the operator has no import rule")
        is_newer = node.schema is not None and node.schema.since_version > NEWEST_KNOWN_OPSET
        is_older = opset < _OLDEST_OPSET and not _lasted(source.op_type, opset)
        if not source.domain and (is_older or is_newer):
            raise Unsupported(f"its rule does not cover opset {opset}")
        while operands and operands[-1] is None:
            operands = operands[:-1]
        try:
            found = rule(node, *operands)
        except (TypeError, ValueError, LookupError, AttributeError, ArithmeticError) as error:
            if isinstance(error, Error):
                raise
            # Rules expect what the standard allows. An engine reports anything else.
            raise Unsupported(f"its operands or attributes are not valid ({error})") from error
        results = [found] if isinstance(found, Output) else found
        if node.unread:
            raise Unsupported(f"its rule does not cover the attribute {min(node.unread)}")
        if any(map(node.wants, range(len(results), node.output_count))):
            raise Unsupported("its rule does not give all of its results")
        return results

    def _import_body(self, body: ir.Graph, arguments: Sequence[Any], certain: bool) -> list[Any]:
        outer, where = len(self._values), self._solver.where
        self._values.update(zip(body.inputs, arguments, strict=True))
        try:
            with nullcontext() if certain else self._solver.paused():
                for node in body:
                    self._import_node(node)
                return [self._read(value) for value in body.outputs]
        finally:
            inner = [self._values.popitem() for _ in range(len(self._values) - outer)]
            self._in_bodies.update(reversed(inner))
            self._solver.where = where

    def _name_unknown_sizes(self, node: ir.Node) -> None:
        """Give each size that depends on data a symbol, so that it can still equal itself."""
        named: dict[int, str] = {}
        for value in node.outputs:
            output = self._values.get(value)
            if output is None or not value.name or None not in (output._spec.dims or ()):
                continue
            dims = list(output._spec.known_dims)
            for axis in [axis for axis, dim in enumerate(dims) if dim is None]:
                if not (is_host_op(node) and axis in named):  # Its results share each axis.
                    named[axis] = symbol = self._names.claim(f"{value.name}[{axis}]")
                    self._inner_symbols[symbol] = value.name, axis
                    self._solver.add_symbol(symbol)
                dims[axis] = named[axis]
            output._spec = output._spec._replace(dims=tuple(dims))


def _input_specs(
    graph: ir.Graph, given: Mapping[str, Dims | None]
) -> tuple[dict[ir.Value, Spec], NamePool]:
    """The inputs, with a symbol for each open axis, and the names that are now taken."""
    weights = [graph.initializers[name] for name in given if name in graph.initializers]
    specs = {}
    for value in dict.fromkeys([*graph.inputs, *weights]):
        spec = spec_of(field_of(value.name or "", declaration_of(value).type))
        specs[value] = spec._replace(dims=given.get(value.name or "", spec.dims))
    names = NamePool(symbols(*(dim for spec in specs.values() for dim in spec.dims or ())))
    for value, spec in specs.items():
        if spec.dims:
            dims = (
                names.claim(f"{value.name}[{axis}]") if dim is None else dim
                for axis, dim in enumerate(spec.dims)
            )
            specs[value] = spec._replace(dims=tuple(dims))
    return specs, names


def _needed_nodes(graph: ir.Graph) -> set[ir.Node]:
    """Engines drop the others, so what those require need not hold."""
    needed, wanted = set(), set(graph.outputs)
    for node in reversed(graph):
        if not wanted.isdisjoint(node.outputs):
            needed.add(node)
            wanted.update(reads(node))
    return needed


def _have_ranks(operands: list[Any]) -> bool:
    return all(x is None or x._spec.dims is not None for x in operands)


def _lasted(op_type: str, opset: int) -> bool:
    """Whether the operator of an early opset was still the same in the oldest that rules cover."""
    later = find_schema("", op_type, _OLDEST_OPSET)
    return later is not None and later.since_version <= opset


def _cause(error: Exception) -> str:
    """An error's text, without the op of ours that it names."""
    return re.sub(r"^\w+\(.*?\): ", "", str(error)).removesuffix(FOR_NUMPY_CODE).rstrip(". ")
