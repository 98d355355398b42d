"""What was compiled, in words."""

from __future__ import annotations

from collections import Counter

from tensorwright._base.precision import PrecisionOrMixed
from tensorwright._compiler.binary import Binary
from tensorwright._compiler.graph import nodes
from tensorwright._compiler.kernels.convolution import ConvolutionKernel
from tensorwright._compiler.kernels.dense import DenseKernel
from tensorwright._compiler.kernels.formats import Format, available
from tensorwright._compiler.llvm.processor import Processor

_LAYERS = {
    nodes.Convolution: "convolution",
    nodes.Pool: "pool",
    nodes.Dense: "dense",
    nodes.Attention: "attention",
    nodes.MatMul: "product",
    nodes.Norm: "normalisation",
}


def notes_of(binary: Binary, precision: PrecisionOrMixed) -> dict[str, list[str]]:
    """What was compiled, for `explain()`."""
    census = binary.network.census
    layers = [f"{name} x{census[kind]}" for kind, name in _LAYERS.items() if census[kind]]
    count = len(binary.kernels)
    steps = f"{count} step{'s' * (count != 1)} in one native call, for {binary.processor.name}"
    notes = {"compiled": [f"{steps}: {', '.join(layers)}" if layers else steps]}
    if padding := binary.network.padding:
        names = ", ".join(map(repr, sorted(padding.outputs)))
        notes["padding"] = [f"what {padding.mask!r} hides is skipped in calls for {names}"]
    forms = [x.form for x in binary.kernels if isinstance(x, DenseKernel)]
    filters = [x.plan.form for x in binary.kernels if isinstance(x, ConvolutionKernel)]
    if (forms or filters) and (
        precision != "float32" or any(x.description != "float32" for x in forms + filters)
    ):
        notes["precision"] = _precision_notes(forms, filters, precision, binary.processor)
    return notes


def _precision_notes(
    forms: list[Format], filters: list[Format], precision: PrecisionOrMixed, processor: Processor
) -> list[str]:
    used = Counter((form.description, "dense layer") for form in forms)
    used.update((form.description, "convolution") for form in filters)
    counts = (f"{name} in {n} {kind}{'s' * (n != 1)}" for (name, kind), n in used.most_common())
    notes = [", ".join(counts)]
    wanted = "int8" if precision == "mixed" else precision
    actual = available(wanted, processor)
    if actual != wanted and not any(form.method for form in forms):
        notes.append(f"this CPU lacks fast {wanted} products, so {actual} stands in")
    return notes
