"""Models that the compiler takes in part, widened, or a branch at a time."""

import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import openvino
from onnxruntime.transformers.float16 import convert_float_to_float16

import tensorwright as tw
from benchmarks.harness import interleave, save, table
from benchmarks.networks import ENGINES, against_the_faster
from benchmarks.workloads import real_model, request_for
from tests.support import hub
from tests.support.importing import assert_close, on_bare_onnxruntime

LENGTHS = (40, 128)
FOREIGN = "Atan"
FRAMES, PAST = 1500, 30


def checked(session, reference, request, tolerance=1e-4):
    """The call to time, once it has given ONNX Runtime's answers for `reference`."""
    results = {name: x.numpy() for name, x in session.run(request).items()}
    assert_close(results, on_bare_onnxruntime(reference, request), tolerance)
    return partial(session.run, request)


def with_foreign_operator(model):
    """The model with an operator that is not compiled after its third layer."""
    nodes = model.graph.node
    at = max(at for at, node in enumerate(nodes) if "/layer.2/output/" in node.name)
    [result], nodes[at].output[0] = nodes[at].output, "before"
    nodes.insert(at + 1, onnx.helper.make_node(FOREIGN, ["before"], [result]))
    return model


def beside_the_plain_file(case, changed, parts, reference=None, tolerance=1e-4):
    """Race the engines on a changed MiniLM, and print our share of the plain file's speed."""
    path, engines = real_model("minilm"), {x: engine(changed) for x, engine in ENGINES.items()}
    with tw.Session(path) as plain, tw.Session(changed) as session:
        assert [part.engine for part in session.backend] == parts, session.explain()
        for tokens in LENGTHS:
            request, title = request_for(path, tokens), f"{case}, {tokens} tokens"
            ways = {x: partial(run, request) for x, run in {**engines, "plain": plain.run}.items()}
            ways["ours"] = checked(session, reference or changed, request, tolerance)
            seconds = interleave(ways, 11, 10, 0.1)
            print(f"{title}: {seconds['plain'] / seconds['ours']:.0%} of the plain file's speed")
            yield against_the_faster(title, seconds)


def foreign_operator(folder):
    onnx.save(with_foreign_operator(onnx.load(real_model("minilm"))), path := folder / "odd.onnx")
    parts = ["fused", "onnxruntime", "fused"]
    return beside_the_plain_file(f"MiniLM with `{FOREIGN}` in the middle", path, parts)


def float16(folder):
    plain = real_model("minilm")
    halved = convert_float_to_float16(onnx.load(plain), keep_io_types=True)
    onnx.save(halved, path := folder / "half.onnx")
    return beside_the_plain_file("MiniLM in float16", path, ["fused"], plain, 5e-3)


def against_the_engines(case, path, engines, request, calls):
    with tw.Session(path) as session:
        ways = {name: partial(run, request) for name, run in engines.items()}
        ways["ours"] = checked(session, path, request)
        return against_the_faster(case, interleave(ways, 9, calls, 0.1))


def deberta(folder):
    path = real_model("deberta")
    on_onnxruntime = ENGINES["ONNX Runtime"](path)
    for tokens in LENGTHS:
        request, fixed = request_for(path, tokens), openvino.Core().read_model(path)
        fixed.reshape({name: x.shape for name, x in request.items()})  # It loads in no other way.
        engines = {"ONNX Runtime": on_onnxruntime, "OpenVINO": ENGINES["OpenVINO"](fixed)}
        yield against_the_engines(f"DeBERTa-v3 base, {tokens} tokens", path, engines, request, 1)


def whisper_step(folder):
    path = hub.exported("whisper", "decoder_model_merged.onnx")
    random, request = np.random.default_rng(0), {}
    for name, field in tw.load(path).signature.inputs.items():
        if name.startswith("past_key_values"):
            _, heads, _, features = field.shape.dims
            shape = (1, heads, FRAMES if "encoder" in name else PAST, features)
            request[name] = random.standard_normal(shape, np.float32)
    request["encoder_hidden_states"] = random.standard_normal((1, FRAMES, 384), np.float32)
    request |= {"input_ids": np.array([[440]]), "use_cache_branch": np.array([True])}
    # OpenVINO cannot load the merged file, so it gets the branch as optimum exports it alone.
    branch = hub.exported("whisper", "decoder_with_past_model.onnx")
    names, on_branch = tw.load(branch).signature.inputs, ENGINES["OpenVINO"](branch)
    engines = {
        "ONNX Runtime": ENGINES["ONNX Runtime"](path),
        "OpenVINO": lambda feeds: on_branch({name: feeds[name] for name in names}),
    }
    case = "whisper-tiny's merged decoder, the 31st token"
    yield against_the_engines(case, path, engines, request, 10)


CASES = {case.__name__: case for case in (foreign_operator, float16, deberta, whisper_step)}


def main(names):
    with tempfile.TemporaryDirectory() as folder:
        rows = [row for name in names or CASES for row in CASES[name](Path(folder))]
    print(table(rows)) if names else save("regions", rows)


if __name__ == "__main__":
    main(sys.argv[1:])
