"""Files that are quantised already, beside ONNX Runtime on the same file; and int8 beside int16.

    python -m benchmarks.quantized [encoders] [decoder] [convolutions] [precision] [avx2]

`avx2` measures again in a process from which AVX-512 and VNNI are hidden. It needs a C compiler.
"""

import itertools
import logging
import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
from onnxruntime import quantization
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

import tensorwright as tw
from benchmarks import peers
from benchmarks.convolutions import NETWORKS, exported, in_streams, sample
from benchmarks.harness import Row, interleave, save, save_table, with_unit
from benchmarks.workloads import PAD, paragraphs, request_for, token_rows
from tensorwright._compiler.llvm import jit
from tensorwright._engines.onnxruntime.probes import saturates_int8
from tensorwright._runtime.session import core_of
from tests.support import hub

EXPORTS = Path(__file__).parents[1] / ".exports"
SMOLLM = "hf://HuggingFaceTB/SmolLM2-135M-Instruct"
SMOLLM_WEIGHTS = 134_515_008
PEER = "ONNX Runtime"
LEVELS = {0: "float32 tokens", 4: "int8 tokens"}


def in_four_bits(name, source, level):
    """The file as ONNX Runtime's quantiser writes it, kept beside the exports."""
    path = EXPORTS / f"{name}-q4-level{level}.onnx"
    if not path.exists():
        logging.disable(logging.INFO)
        options = {"block_size": 32, "is_symmetric": True, "accuracy_level": level or None}
        (tool := MatMulNBitsQuantizer(onnx.load(source), **options)).process()
        path.parent.mkdir(exist_ok=True)
        onnx.save(tool.model.model, path)
    return path


def in_bytes(name, form):
    """As ONNX Runtime's quantisers write it, with uint8 activations, which it runs fastest."""
    path, unsigned = EXPORTS / f"{name}-{form}.onnx", quantization.QuantType.QUInt8
    if not path.exists():
        logging.disable(logging.WARNING)
        if form == "dynamic":
            quantization.quantize_dynamic(exported(name), path, weight_type=unsigned)
        else:
            calls = SimpleNamespace(get_next=partial(next, iter([{"x": sample(name)}]), None))
            options = {"per_channel": True, "activation_type": unsigned}
            kind = quantization.QuantFormat[form]
            quantization.quantize_static(exported(name), path, calls, kind, **options)
    return path


def check_close(found, wanted):
    """Rounded activations make two right answers differ, so this compares directions."""
    a, b = (np.ravel(x).astype(float) for x in (found, wanted))
    assert a @ b / np.linalg.norm(a) / np.linalg.norm(b) > 0.995


def one_request(case, path, session, calls):
    request, theirs = request_for(path), peers.on_onnxruntime(path)
    check_close(next(iter(session.run(request).values())).numpy(), theirs(request))
    ways = {"ours": partial(session.run, request), PEER: partial(theirs, request)}
    seconds = interleave(ways, 9, calls, 0.1)
    return Row(case, PEER, seconds["ours"], seconds[PEER])


def encoders(levels=LEVELS):
    """In bulk the peer has a stream a core, and the faster of sorted batches and lone rows."""
    files = {"The hub's int8 MiniLM": hub.download(hub.MINILM_QUANTIZED)}
    for level in levels:
        path = in_four_bits("minilm", hub.download(hub.MINILM), level)
        files[f"4-bit MiniLM, {LEVELS[level]}"] = path
    rows, table = token_rows(paragraphs(300)), []
    for name, path in files.items():
        with tw.Session(path) as session:
            table.append(one_request(f"{name}, 40 tokens", path, session, 20))
            ways = {
                "ours": lambda session=session: list(session.map(rows, PAD)),
                "batches": peers.in_streams(peers.on_onnxruntime, path, rows),
                "rows": peers.in_streams(peers.on_onnxruntime, path, rows, [[x] for x in rows]),
            }
            seconds = interleave(ways, 5, pause=0.1)
            ours = seconds.pop("ours")
            table.append(Row(f"{name}, 300 paragraphs", PEER, ours, min(seconds.values())))
    return table


def decoder():
    table = []
    for level, tokens in LEVELS.items():
        path = in_four_bits("smollm", hub.exported("smollm"), level)
        with tw.Session(path) as session:
            table.append(one_request(f"4-bit SmolLM2-135M, {tokens}, a step", path, session, 8))
    return table


def convolutions(names=("resnet18", "resnet50", "mobilenet"), in_bulk=True):
    for name, form in itertools.product(names, ("QDQ", "QOperator", "dynamic")):
        path, feeds, case = (
            in_bytes(name, form),
            {"x": sample(name)},
            f"{NETWORKS[name][0]}, {form}",
        )
        with tw.Session(path) as session, tw.Session(path, "onnxruntime") as unsaturated:
            check_close(*(x.run(feeds)["y"].numpy() for x in (session, unsaturated)))
            ways = {
                "ours": partial(session.run, feeds),
                PEER: partial(peers.on_onnxruntime(path), feeds),
            }
            if form != "dynamic" and saturates_int8():
                ways[f"{PEER}, exact"] = partial(unsaturated.run, feeds)
            ours = (seconds := interleave(ways, 5, 6, 0.06)).pop("ours")
            yield from (Row(f"{case}, one call", peer, ours, x) for peer, x in seconds.items())
            if not in_bulk:
                continue
            rows = [{"x": feeds["x"][0]}] * (count := 16 * peers.THREADS)
            streams = [peers.on_onnxruntime(path, 1) for _ in range(peers.THREADS)]
            ways = {
                "ours": lambda session=session, rows=rows: list(session.map(rows)),
                PEER: partial(in_streams, streams, feeds, count),
            }
            seconds = interleave(ways, 3, pause=0.06).values()
            yield Row(f"{case}, a picture in bulk", PEER, *(x / count for x in seconds))


def stepper(model, precision):
    """A function that takes one step after 64 tokens, and the bytes of constants that it reads."""
    networks = core_of(tw.Session(model, precision=precision))._networks
    cache = networks.new_cache()
    networks.step([{"ids": np.arange(1000, 1064), "cache": cache}])

    def step():
        cache.length = 64
        networks.step([{"ids": np.array([100]), "cache": cache}])

    buffers = (x for kernel in networks._step._launcher.binary.kernels for x in kernel.buffers)
    held = {x.array.ctypes.data: x.array.nbytes for x in buffers if x.array is not None}
    return step, sum(held.values())


def precision():
    model = tw.pretrained(SMOLLM, task="generation")
    steps = {x: stepper(model, x) for x in ("int8", "int16")}
    seconds = interleave({x: step for x, (step, _) in steps.items()}, 9, 8, 0.1)
    lines = [["SmolLM2-135M at", "A step", "Bytes a weight"]]
    for name, (_, size) in steps.items():
        lines.append([name, with_unit(seconds[name], "s"), f"{size / SMOLLM_WEIGHTS:.2f}"])
    return lines


def without_vnni():
    """Start a process whose CPU, to ONNX Runtime and to the compiler, has only AVX2."""
    with tempfile.TemporaryDirectory() as folder:
        source, library = Path(__file__).with_name("only_avx2.c"), f"{folder}/only_avx2.so"
        subprocess.run(["cc", "-O", "-shared", "-fPIC", "-o", library, source], check=True)
        command = [sys.executable, "-m", "benchmarks.quantized", "on-avx2"]
        subprocess.run(command, env=os.environ | {"LD_PRELOAD": library}, check=True)


def on_avx2():
    assert jit.host().lanes == 8 and saturates_int8(), "AVX-512 or VNNI is still in use"
    save("quantized-avx2", [*encoders(levels=()), *convolutions(["resnet18", "mobilenet"], False)])
    save_table("quantized-precision-avx2", precision())


if __name__ == "__main__":
    parts = {
        "encoders": lambda: save("quantized-encoders", encoders()),
        "decoder": lambda: save("quantized-decoder", decoder()),
        "convolutions": lambda: save("quantized-convolutions", list(convolutions())),
        "precision": lambda: save_table("quantized-precision", precision()),
        "avx2": without_vnni,
    }
    for part in sys.argv[1:] or parts:
        (parts | {"on-avx2": on_avx2})[part]()
