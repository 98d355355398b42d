"""Compiling a model by hand, for any processor and format."""

from functools import partial

import numpy as np

from tensorwright._compiler.binary import Binary
from tensorwright._compiler.graph import nodes
from tensorwright._compiler.graph.translation import Translation
from tensorwright._compiler.graph.traversal import ordered
from tensorwright._compiler.kernels.formats import choose_format
from tensorwright._compiler.launching import Launcher
from tensorwright._compiler.llvm import jit
from tensorwright._compiler.llvm.processor import Processor
from tensorwright._compiler.network import optimize
from tensorwright._compiler.runtime.team import Team
from tensorwright._compiler.tables import with_narrow_tables
from tensorwright._convert.importing import import_model
from tests.support.importing import assert_close, interpreted
from tests.support.models import loaded

_AVX2 = "+avx,+avx2,+fma,+f16c"
_AVX512 = f"{_AVX2},+avx512f,+avx512bw,+avx512dq,+avx512vl"
_X86 = "x86_64-unknown-linux-gnu"
PROCESSORS = {
    "sse": Processor(_X86, "x86-64", "+sse2"),
    "avx2": Processor(_X86, "haswell", _AVX2),
    "avx-vnni": Processor(_X86, "alderlake", f"{_AVX2},+avxvnni"),
    "avx512": Processor(_X86, "skylake-avx512", _AVX512),
    "avx512-vnni": Processor(_X86, "cooperlake", f"{_AVX512},+avx512vnni,+avx512bf16"),
    "neon": Processor("aarch64-unknown-linux-gnu", "neoverse-n1", "+neon,+dotprod"),
}
RUNNABLE = [
    name
    for name, processor in PROCESSORS.items()
    if processor.is_arm == jit.host().is_arm
    and all(jit.host().has(feature[1:]) for feature in processor.features.split(","))
]


def network_of(model, precision="float32", processor=None):
    translation = Translation(import_model(loaded(model)._ir))
    assert not translation.refusals
    return with_narrow_tables(optimize(translation), precision, processor or jit.host())


def functions_in(model):
    found = ordered(network_of(model).roots.values())
    return [node.function for node in found if isinstance(node, nodes.Map)]


def compiled(model, processor=None, precision="float32", format_of=None):
    """A function from feeds to every output, on the compiler and nothing else."""
    processor = PROCESSORS[processor] if processor else jit.host()
    binary = Binary(
        network_of(model, precision, processor),
        processor,
        format_of or partial(choose_format, precision, processor),
    )
    binary.load()
    launcher, names = Launcher(binary, Team(2)), list(binary.network.output_shapes)
    return lambda feeds, threads=2: dict(
        zip(names, launcher.run(feeds, names, threads), strict=True)
    )


def assert_right(run, model, feeds, tolerance=1e-5):
    assert_close(run(feeds), interpreted(model, feeds, float64=True), tolerance)


def arrays(results):
    return {name: np.asarray(tensor) for name, tensor in results.items()}
