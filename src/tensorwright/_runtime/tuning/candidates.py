"""The ways to run a model that are worth measuring, the most promising first."""

from dataclasses import replace

from tensorwright._base.precision import Precision, PrecisionOrMixed
from tensorwright._runtime.programs import Choice, Compiled, SessionPrograms
from tensorwright._runtime.tolerance import Goal

BATCH_SCALES = (0.5, 2.0, 4.0)
_LOWER: tuple[Precision, ...] = ("int16", "int8", "bfloat16")


def candidate_choices(
    programs: SessionPrograms, goal: Goal, untuned: Compiled, *, lossy: bool
) -> list[Choice]:
    """The untuned choice, then the others. Lower precision is among them only if `lossy`.

    `"auto"` does not race OpenVINO: it is fast only where nothing watches for the NaNs it loses.
    """
    options, bases = programs.options, [untuned.choice]
    is_open = options.precision == "float32"
    if options.engine == "auto" and is_open:
        is_compiled = any(part.engine == "fused" for part in untuned.program.parts)
        native = replace(untuned.choice, engine="onnxruntime")
        bases = [*bases, native] if is_compiled else [native]
    lower = _lower_precisions(programs, bases[0].engine) if lossy and is_open else []
    choices = [bases[0], *(replace(bases[0], precision=x) for x in lower), *bases[1:]]
    half = max(options.threads // 2, 1)
    for base in bases:
        if goal == "latency":
            choices += [replace(base, threads=threads) for threads in (half, 1)]
        else:
            streams = (1, 2) if base.streams == 1 < options.threads else (1, half)
            choices += [replace(base, streams=count) for count in streams]
    return list(dict.fromkeys(choices))


def _lower_precisions(programs: SessionPrograms, engine: str) -> list[PrecisionOrMixed]:
    if engine == "fused":
        from tensorwright._compiler.kernels.formats import available
        from tensorwright._compiler.llvm import jit

        formats: list[PrecisionOrMixed] = [x for x in _LOWER if available(x, jit.host()) == x]
        return [*formats, "mixed"] if "int8" in formats else formats
    has_products = any(x.op_type in ("MatMul", "Gemm", "Conv") for x in programs.model._ir.graph)
    return ["bfloat16"] if has_products and engine == "openvino" else []
