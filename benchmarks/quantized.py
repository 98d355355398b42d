"""Files that are quantised already, beside ONNX Runtime on the same file; and int8 beside int16.

python -m benchmarks.quantized [encoders] [decoder] [precision]
"""

import logging
import sys
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import onnx
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

import tensorwright as tw
from benchmarks import peers
from benchmarks.harness import Row, interleave, save
from benchmarks.workloads import PAD, paragraphs, request_for, token_rows
from tensorwright._compiler.llvm import jit
from tensorwright._runtime.session import core_of
from tests.compiler.support import PROCESSORS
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


def encoders():
    """In bulk the peer has a stream a core, and the faster of sorted batches and lone rows."""
    files = {"The hub's int8 MiniLM": hub.download(hub.MINILM_QUANTIZED)}
    for level, tokens in LEVELS.items():
        files[f"4-bit MiniLM, {tokens}"] = in_four_bits("minilm", hub.download(hub.MINILM), level)
    rows, table = token_rows(paragraphs(300)), []
    for name, path in files.items():
        with tw.Session(path) as session:
            table.append(one_request(f"{name}, 40 tokens", path, session, 20))
            ways = {
                "ours": lambda session=session: list(session.map(rows, PAD)),
                "batches": peers.in_streams(peers.on_onnxruntime, path, rows),
                "rows": peers.in_streams(peers.on_onnxruntime, path, rows, [[x] for x in rows]),
            }
            seconds = interleave(ways, 3, pause=0.1)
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
    """The second processor is this one, held to the instructions of AVX2."""
    model, table, host = tw.pretrained(SMOLLM, task="generation"), [], jit.host()
    others = {", AVX2 only": PROCESSORS["avx2"]} if host.has("avx512bw") else {}
    for note, processor in ({"": host} | others).items():
        with patch.object(jit, "host", return_value=processor):
            (narrow, size), (wide, wide_size) = (stepper(model, x) for x in ("int8", "int16"))
        seconds = interleave({"int8": narrow, "int16": wide}, 9, 8, 0.1)
        table.append(Row(f"SmolLM2-135M at int8{note}, a step", "Our int16", *seconds.values()))
    each = size / SMOLLM_WEIGHTS, wide_size / SMOLLM_WEIGHTS
    return [*table, Row("Its memory", "Our int16", *each, "bytes a weight")]


if __name__ == "__main__":
    parts = {"encoders": encoders, "decoder": decoder, "precision": precision}
    for part in sys.argv[1:] or parts:
        save(f"quantized-{part}", parts[part]())
