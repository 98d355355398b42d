"""One request to two convolutional models after `tune`, beside each bare engine."""

import numpy as np
import onnxruntime
import openvino

import tensorwright as tw
from benchmarks.harness import Row, interleave, save
from tests.support import hub
from tests.support.resnet import resnet

TUNING_SECONDS = 30


def compare(case, model, request, calls):
    data = model.to_bytes()
    bare = onnxruntime.InferenceSession(data)
    core = openvino.Core()
    properties = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": "f32"}
    infer = (
        core.compile_model(core.read_model(data), "CPU", properties).create_infer_request().infer
    )
    with tw.Session(model) as session:
        session.tune([request], budget=TUNING_SECONDS)
        (actual,), (expected,) = session.run(request).values(), bare.run(None, request)
        np.testing.assert_allclose(
            actual, expected, rtol=0, atol=1e-4 * max(abs(expected).max(), 1)
        )
        ways = {
            "ours": lambda: session.run(request),
            "ONNX Runtime": lambda: bare.run(None, request),
            "OpenVINO": lambda: infer(request),
        }
        seconds = interleave(ways, rounds=31, calls=calls, pause=0.1)
    ours = seconds.pop("ours")
    return [Row(case, peer, ours, s) for peer, s in seconds.items()]


def main():
    image = np.random.default_rng(0).random((1, 3, 224, 224), np.float32)
    piper = tw.load(hub.download(hub.PIPER))
    save(
        "latency",
        compare("ResNet-50, one image", tw.load(resnet()), {"pixels": image}, 3)
        + compare("A piper voice, 60 phonemes", piper, hub.piper_request(), 2),
    )


if __name__ == "__main__":
    main()
