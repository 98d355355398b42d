"""The ways to run a model that are worth measuring, the most promising first."""

import dataclasses
from collections import Counter
from typing import Literal

from tensorwright._planning.engines import native_engines
from tensorwright._runtime.choice import Choice, Goal, TunedPrecision
from tensorwright._runtime.compiled import Compiled, Target

BATCH_SCALES = (0.5, 2.0, 4.0)
_NARROW: tuple[Literal["int16", "bfloat16", "int8"], ...] = ("int16", "int8", "bfloat16")


def candidate_choices(
    target: Target, goal: Goal, untuned: Compiled, *, lossy: bool
) -> list[Choice]:
    """The untuned choice, then the others. Lower precision is among them only if `lossy`."""
    default = untuned.choice
    engines = native_engines() if target.engine == "auto" else [target.engine]
    if target.precision != "float32":
        engines, lossy = [default.engine], False
    if default.engine == "fused" and any(part.engine == "fused" for part in untuned.program.parts):
        bases = [default, *(dataclasses.replace(default, engine=engine) for engine in engines)]
        choices = [default, *(_narrow_choices(default) if lossy else ()), *bases]
    else:
        default = dataclasses.replace(default, engine=engines[0])
        bases = [dataclasses.replace(default, engine=engine) for engine in engines]
        choices = [*bases, *_rewritten_choices(target, default, engines, lossy=lossy)]
    half = max(target.threads // 2, 1)
    for base in bases:
        if goal == "latency":
            choices += [dataclasses.replace(base, threads=threads) for threads in (half, 1)]
        else:
            streams = (1, 2) if base.streams == 1 < target.threads else (1, half)
            choices += [dataclasses.replace(base, streams=count) for count in streams]
    return list(dict.fromkeys(choices))


def _narrow_choices(default: Choice) -> list[Choice]:
    """The compiler's formats that this CPU has. They beat the other engines' own."""
    from tensorwright._compiler.kernels.formats import available
    from tensorwright._compiler.llvm import jit

    formats: list[TunedPrecision] = [x for x in _NARROW if available(x, jit.host()) == x]
    if "int8" in formats:
        formats.append("mixed")
    return [dataclasses.replace(default, precision=precision) for precision in formats]


def _rewritten_choices(
    target: Target, default: Choice, engines: list[str], *, lossy: bool
) -> list[Choice]:
    """The native engines' own ways to go faster, for a model that the compiler does not take."""
    choices = []
    operators = Counter(node.op_type for node in target.model._ir.graph)
    products = operators["MatMul"] + operators["Gemm"] + operators["Conv"]
    has_attention = bool(operators["Softmax"]) and operators["MatMul"] >= 4
    if default.engine == "onnxruntime":
        if has_attention:
            choices.append(dataclasses.replace(default, fuse_attention=True))
        if lossy and products:
            choices.append(dataclasses.replace(default, precision="int8"))
    if lossy and products and "openvino" in engines:
        choices.append(dataclasses.replace(default, engine="openvino", precision="bfloat16"))
    return choices
