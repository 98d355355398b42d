"""A model compiled in one way."""

from dataclasses import dataclass, replace

import onnx_ir as ir

from tensorwright._base.precision import Precision
from tensorwright._engines.protocol import Settings
from tensorwright._model import Model
from tensorwright._model.prepared import PreparedModel
from tensorwright._onnx.ensembles import ensembles_in
from tensorwright._planning.compiling import compile_program
from tensorwright._planning.program import Program
from tensorwright._planning.suitability import may_gain
from tensorwright._runtime.choice import Choice, Goal
from tensorwright._runtime.runner import Run, runner


@dataclass(frozen=True)
class Compiled:
    """A program, and the choice that it was compiled by."""

    choice: Choice
    program: Program
    run: Run
    error: float = 0.0
    """What tuning measured as the cost of lower precision."""
    tuned: bool = False


@dataclass(frozen=True)
class Target:
    """What the user asked a session for, which bounds every choice."""

    model: Model
    prepared: PreparedModel
    engine: str
    device: str
    threads: int
    exact: bool
    precision: Precision = "float32"
    is_training: bool = False

    def default(self, goal: Goal) -> Choice:
        """The untuned choice. Independent one-thread batches beat dividing each between threads."""
        engine = self.engine
        if engine == "auto":
            gains = may_gain(self.model._ir, Settings(products=self.precision))
            engine = "fused" if gains or ensembles_in(self.model._ir.graph) else "onnxruntime"
        on_cpu = str(self.device).lower().startswith("cpu")
        return Choice(engine, self.threads, self.threads if goal == "throughput" and on_cpu else 1)

    def compile(self, choice: Choice, rewritten: ir.Model | None = None) -> Compiled:
        """Compile the model or, for a choice that has rewrites, their result."""
        settings = Settings(
            self.device,
            choice.threads,
            choice.streams,
            products=self.precision,
            is_training=self.is_training,
        )
        if choice.engine == "fused" and choice.precision != "exact":
            settings = replace(settings, products=choice.precision)
        elif choice.precision == "bfloat16":
            settings = replace(settings, precision="bfloat16")
        source = self.prepared if rewritten is None else PreparedModel(Model(rewritten))
        prefer = choice.engine if self.engine == "auto" else "onnxruntime"
        program = compile_program(source, self.engine, settings, exact=self.exact, prefer=prefer)
        return Compiled(choice, program, runner(self.model, program))
