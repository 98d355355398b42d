"""Placing what the compiler's regions leave, each part on an engine that computes it correctly.

1. **Adapt** (`adaptation`). Where the best engine refuses a node, the node is rewritten into ones
   that it takes: in another opset, in a wider type, or as simpler operators. This is the only stage
   that edits the model, and it comes before a `Planner` is made.
2. **Place** (`placement`). Each node gets the places where it may run, best first. The node that
   stands for a region is a part by itself. So is an `If`, `Loop` or `Scan` that no engine takes
   whole: Python drives it (`control_flow`), and each body is planned in turn. A node with no place
   is an error that quotes each engine's reason.
3. **Partition** (`partition`). The nodes are grouped into as few parts as can run in a row. Nodes
   share a part if they share a place and an opset.
4. **Compile** (here). Each part is extracted as a model of its own, and its engine compiles it with
   repairs and guards. A call that trips a guard runs that part again on the other engines.
5. **Blame** (`blame`). If an engine fails to compile a valid part, the nodes at fault are refused
   on that engine, and planning starts again at stage 2. Each round refuses at least one more node,
   so this ends.

The result is a `Pipeline` of `CompiledPart`s (`program`), with the lines that `explanation` wrote
for `Session.explain()`.
"""

import logging
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace

import onnx_ir as ir

from tensorwright._base.errors import ModelError, RunError, listing
from tensorwright._engines.protocol import Engine, Executable, Feeds, Settings
from tensorwright._engines.reference import Reference
from tensorwright._engines.variants import Variants
from tensorwright._onnx.extraction import extract, fed_to, used_outside
from tensorwright._onnx.inference import is_well_typed
from tensorwright._onnx.nodes import operator, opsets, walk
from tensorwright._planning import blame, explanation
from tensorwright._planning.adaptation import REWRITE, adapted
from tensorwright._planning.control_flow import ControlFlow
from tensorwright._planning.partition import partition
from tensorwright._planning.placement import HOST, Place, Placer
from tensorwright._planning.program import CompiledPart, Pipeline

_log = logging.getLogger("tensorwright")


class _CompileFailed(Exception):
    """An engine could not compile nodes that its rules allow, and they are now refused."""


class Planner:
    """Plans one adapted model on `engines`, best first. It leaves the model unchanged.

    `regions` has the compiled part for each node that stands for a region.
    """

    def __init__(
        self,
        model: ir.Model,
        engines: Sequence[Engine],
        settings: Settings,
        regions: Mapping[ir.Node, CompiledPart] | None = None,
    ) -> None:
        self._model, self._settings, self._regions = model, settings, regions or {}
        self._placer = Placer(model, engines, settings.device)
        self._engines = self._placer.engines
        self._warned_of: set[ir.Node] = set()

    def build(self) -> Pipeline:
        """Compile the model."""
        while True:
            try:
                return self._pipeline(self._parts())
            except _CompileFailed:
                continue

    def _parts(self) -> list[tuple[Place, list[ir.Node]]]:
        places = self._placer.places()
        if unplaced := [node for node, found in places.items() if not found]:
            raise explanation.refusal_error(self._placer, unplaced)
        if not places:  # The model's outputs are its inputs or constants.
            return [(Place(self._engines[-1], "cpu"), [])]
        return partition(places)

    def _pipeline(self, places: list[tuple[Place, list[ir.Node]]]) -> Pipeline:
        whole = len(places) == 1 and not isinstance(places[0][0].runner, ir.Node)
        with ExitStack() as compiled:
            parts = []
            for place, nodes in places:
                if nodes and nodes[0] in self._regions:
                    parts.append(self._regions[nodes[0]])
                else:
                    parts.append(self._part(place, nodes, whole=whole))
                    compiled.callback(parts[-1].executable.close)
            compiled.pop_all()
        return Pipeline(parts, {} if whole else self._stored_outputs(), whole=whole)

    def _stored_outputs(self) -> dict[str, object]:
        return {
            value.name or "": None if value.const_value is None else value.const_value.numpy()
            for value in self._model.graph.outputs
            if value.producer() is None
        }

    def _part(self, place: Place, nodes: list[ir.Node], *, whole: bool) -> CompiledPart:
        runner, device = place
        shares = self._settings.shares_threads or not whole
        settings = replace(self._settings, device=device, shares_threads=shares)
        inputs = tuple(value.name or "" for value in fed_to(nodes))
        outputs = () if whole else tuple(value.name or "" for value in used_outside(nodes))
        rewritten = dict.fromkeys(n.meta[REWRITE] for n in walk(nodes) if REWRITE in n.meta)
        why = explanation.reasons(self._placer, place, nodes)
        notes = {"why": why, "rewritten": list(rewritten)}
        bodies = {}
        executable: Executable
        if isinstance(runner, ir.Node):
            name = "the host"
            executable = flow = ControlFlow(
                self._model, runner, lambda body: Planner(body, self._engines, settings).build()
            )
            bodies = flow.bodies
        else:
            name = runner.name
            executable, notes["safeguard"] = self._compile(runner, nodes, settings, whole=whole)
        operators = {node.name or "": operator(node) for node in nodes}
        return CompiledPart(name, device, executable, inputs, outputs, operators, notes, bodies)

    def _compile(
        self, engine: Engine, nodes: list[ir.Node], settings: Settings, *, whole: bool
    ) -> tuple[Executable, list[str]]:
        model = self._model
        if not whole:
            model = extract(model, nodes)
        elif model.opset_imports[""] not in opsets(nodes):
            model = extract(model, nodes, model.graph.outputs, model.graph.inputs)
        others = [] if engine is HOST else [x for x in self._engines if x is not engine]
        try:
            executable, notes, guarded = engine.safeguarded(model, settings)
        except ModelError as error:
            if not (others and nodes and is_well_typed(model)):
                raise
            reason = f"compiling it failed ({str(error).rstrip('.')})"
            for node in blame.culprits(self._model, nodes, engine, settings, str(error)):
                self._placer.refuse(engine, node, reason)
            raise _CompileFailed from error
        if engine.name == Reference.name and others:
            self._warn_of_slow_engine(nodes)
        if not (guarded and others):
            return executable, list(notes)

        def build(is_retry: bool) -> Executable:
            if not is_retry:
                return executable
            return Planner(adapted(model.clone(), others), others, settings).build()

        def retry(error: RunError, feeds: Feeds) -> bool:
            # Any failure counts: a value past a guard can break a node before it is reported.
            if len(variants.built) == 1:
                _log.info("Running calls like this one on another engine. %s", error)
            return True

        variants = Variants(build, first=False, retry=retry)
        return variants, [*notes, "a call that trips a guard runs again on another engine"]

    def _warn_of_slow_engine(self, nodes: list[ir.Node]) -> None:
        if not self._warned_of.issuperset(nodes):
            self._warned_of.update(nodes)
            _log.warning(
                "The slow reference engine runs %s, which no native engine computes correctly. "
                "explain() says why.",
                listing(dict.fromkeys(map(operator, nodes))),
            )
