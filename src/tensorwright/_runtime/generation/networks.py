"""A decoder's step and its encoder, compiled."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from tensorwright._base.cancellation import Cancellation
from tensorwright._base.errors import ModelError
from tensorwright._engines.fused.stepping import Cache, DecoderStep, compile_step
from tensorwright._engines.protocol import Settings
from tensorwright._model import Model
from tensorwright._model.prepared import PreparedModel
from tensorwright._planning.part import Part
from tensorwright._runtime.generation.node import DecodingNode, network_of
from tensorwright._runtime.programs import SessionOptions, SessionPrograms
from tensorwright._runtime.runner import Arrays
from tensorwright._runtime.scope import Scope
from tensorwright._tensor.incoming import Array

_FLOAT_BYTES = 4


class Networks:
    """The compiler runs many sequences in a step. Any other engine takes them one at a time."""

    def __init__(
        self, model: Model, node: DecodingNode, options: SessionOptions, scope: Scope
    ) -> None:
        step, encoder = (network_of(model, name) for name in ("step", "encoder"))
        if step is None or "cache" not in step.signature.inputs:
            raise ModelError(f"Its {node.op_type} node has no step that takes a cache.")
        self._layout = _layout(step, "cache")
        self.position_bytes = math.prod(self._layout) * _FLOAT_BYTES
        """What one token takes in a cache."""
        self._encoder = encoder and scope.own(SessionPrograms(encoder, options, scope, {}))
        if spectrogram := network_of(model, "spectrogram"):
            # Its values span eight powers of ten, which no narrower type holds.
            exact = options._replace(precision="float32")
            self._spectrogram = scope.own(_compiled_if_possible(spectrogram, exact, scope))
        self._step: DecoderStep | SessionPrograms
        self._obstacle = ""
        if options.engine in ("auto", "fused") and options.device.lower() == "cpu":
            settings = Settings("cpu", options.threads, 1, options.precision)
            caches = [name for name in ("cache", "cross") if name in step.signature.inputs]
            try:
                prepared = scope.own(PreparedModel(step))
                self._step = scope.own(compile_step(prepared, settings, caches, ["logits"]))
                return
            except ModelError as error:
                if options.engine == "fused":
                    raise
                self._obstacle = f" The compiler does not take its step: {error}"
        self._step = scope.own(SessionPrograms(step, options, scope, {}))

    @property
    def parts(self) -> tuple[Part, ...]:
        first = self._encoder.single.program.parts if self._encoder else ()
        if isinstance(self._step, SessionPrograms):
            return *first, *self._step.single.program.parts
        return *first, Part("fused", self._step)

    def explain(self) -> str:
        lines = [f"Its encoder: {self._encoder.explain()}"] if self._encoder else []
        if isinstance(self._step, SessionPrograms):
            lines += [f"Each sequence takes its steps alone.{self._obstacle}", self._step.explain()]
        else:
            lines.append("Its step runs on fused, for many sequences at once.")
            notes = self._step.notes
            lines += [f"  {topic}: {note}" for topic in notes for note in notes[topic]]
        return "\n".join(lines)

    def new_cache(self) -> Cache:
        return Cache(*self._layout)

    def spectrogram(self, samples: Array, cancellation: Cancellation | None) -> Array:
        """What an encoder of sound reads."""
        features: Array = self._spectrogram.run_single(
            {"samples": samples[None]}, ["features"], cancellation
        )[0][0]
        return features

    def encoded_bytes(self, inputs: Arrays) -> int:
        """The size of what `encode` gives."""
        assert self._encoder
        encoder = self._encoder.model
        frames = encoder.signature.outputs["cross"].shape[3]
        count = frames if isinstance(frames, int) else max(x.shape[-1] for x in inputs.values())
        return count * math.prod(_layout(encoder, "cross")) * _FLOAT_BYTES

    def encode(self, inputs: Arrays, cancellation: Cancellation | None) -> Cache:
        """The keys and values that one sequence's steps attend to."""
        assert self._encoder
        feeds = {name: array[None] for name, array in inputs.items()}
        return Cache.of(self._encoder.run_single(feeds, ["cross"], cancellation)[0][0])

    def step(self, rows: Sequence[Mapping[str, Any]]) -> Sequence[Array] | Array:
        """Read each row's `ids` into its `cache`, and give the logits for its next token."""
        if isinstance(self._step, DecoderStep):
            return self._step.run(rows)[0]
        results = []
        for row in rows:
            feeds = {k: (x.filled if isinstance(x, Cache) else x)[None] for k, x in row.items()}
            feeds = {name: np.ascontiguousarray(array) for name, array in feeds.items()}
            results.append(self._step.run_single(feeds, ["logits", "added"], None))
        for row, (_, added) in zip(rows, results, strict=True):  # Only once none has failed.
            cache: Cache = row["cache"]
            cache.reserve(cache.length + added.shape[3])
            cache.length += added.shape[3]
            cache.filled[:, :, -added.shape[3] :] = added[0]
        return [logits[0].copy() for logits, _ in results]


def _compiled_if_possible(model: Model, options: SessionOptions, scope: Scope) -> SessionPrograms:
    """`"auto"` would load an engine for a network this small, and nothing else here needs one."""
    if options.engine == "auto":
        with suppress(ModelError):
            return SessionPrograms(model, options._replace(engine="fused"), scope, {})
    return SessionPrograms(model, options, scope, {})


def _layout(model: Model, name: str) -> tuple[int, int, int]:
    """The slots, the heads and the width of a value that holds keys."""
    match {**model.signature.inputs, **model.signature.outputs}[name].shape.dims:
        case (_, int() as slots, int() as heads, _, int() as width):
            return slots, heads, width
    raise ModelError(f"Expected {name!r} to have the shape [n, slots, heads, positions, width].")
