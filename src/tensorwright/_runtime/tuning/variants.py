"""Rewritten versions of a model, each made once."""

import pickle
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from tensorwright._base.errors import ModelError
from tensorwright._model import Model
from tensorwright._runtime.runner import Arrays
from tensorwright._sources import load
from tensorwright._tensor import Signature


class Rewrites:
    """Applies `Choice.rewrites` to a model. `calibration` holds calls for quantising."""

    def __init__(self, model: Model, calibration: Sequence[Arrays]) -> None:
        self._calibration = calibration
        self._done: dict[tuple[str, ...], Model | ModelError] = {(): model}

    def apply(self, steps: tuple[str, ...], seconds: float) -> Model:
        """The model after `steps`, or a `ModelError` that says why there is none."""
        if steps not in self._done:
            try:
                self._done[steps] = self._step(self.apply(steps[:-1], seconds), steps[-1], seconds)
            except ModelError as error:
                self._done[steps] = error
        result = self._done[steps]
        if isinstance(result, ModelError):
            raise result
        return result

    def _step(self, model: Model, step: str, seconds: float) -> Model:
        with tempfile.TemporaryDirectory(prefix="tensorwright-") as folder:
            source, target, examples = (
                Path(folder, name) for name in ("a.onnx", "b.onnx", "calls")
            )
            source.write_bytes(model.to_bytes())
            examples.write_bytes(pickle.dumps(self._calibration if step == "int8" else []))
            module = f"{__package__}.rewriter"
            command = [sys.executable, "-P", "-m", module, step, source, target, examples]
            try:
                finished = subprocess.run(
                    list(map(str, command)), capture_output=True, text=True, timeout=seconds
                )
            except subprocess.TimeoutExpired:
                raise ModelError("out of time while rewriting") from None
            if finished.returncode:
                raise ModelError(finished.stderr.strip().rpartition("\n")[2] or "rewriting failed")
            rewritten = load(target.read_bytes())
        if _types(rewritten.signature) != _types(model.signature):
            raise ModelError("the rewrite changes the signature")
        return rewritten


def _types(signature: Signature) -> list[dict[str, object]]:
    sides = (signature.inputs, signature.outputs)
    return [{name: field.dtype for name, field in side.items()} for side in sides]
