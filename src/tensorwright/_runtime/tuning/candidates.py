"""The ways to run a model that are worth measuring, the most promising first."""

import dataclasses
from collections import Counter

from tensorwright._planning.engines import native_engines
from tensorwright._runtime.choice import Choice, Goal
from tensorwright._runtime.compiled import Target

BATCH_SCALES = (0.5, 2.0, 4.0)


def candidate_choices(target: Target, goal: Goal, *, lossy: bool) -> list[Choice]:
    """The untuned choice, then the others. Lower precision is among them only if `lossy`."""
    default = target.default(goal)
    engines = native_engines() if target.engine == "auto" else [target.engine]
    bases = [dataclasses.replace(default, engine=engine) for engine in engines]
    choices = [*bases]
    operators = Counter(node.op_type for node in target.model._ir.graph)
    products = operators["MatMul"] + operators["Gemm"] + operators["Conv"]
    has_attention = bool(operators["Softmax"]) and operators["MatMul"] >= 4
    if default.engine == "onnxruntime":
        fusions = [True, False] if has_attention else [False]
        if has_attention:
            choices.append(dataclasses.replace(default, fuse_attention=True))
        if lossy and products:
            choices += [
                dataclasses.replace(default, fuse_attention=fuse, precision="int8")
                for fuse in fusions
            ]
    if lossy and products and "openvino" in engines:
        choices.append(dataclasses.replace(default, engine="openvino", precision="bfloat16"))
    half = max(target.threads // 2, 1)
    for base in bases:
        if goal == "latency":
            choices += [dataclasses.replace(base, threads=threads) for threads in (half, 1)]
        else:
            streams = (1, 2) if base.streams == 1 < target.threads else (1, half)
            choices += [dataclasses.replace(base, streams=count) for count in streams]
    return list(dict.fromkeys(choices))
