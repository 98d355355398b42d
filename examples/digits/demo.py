"""Wrap a digit classifier to take raw images, and run it on our compiler and on both engines."""

import time
from importlib.util import find_spec

import numpy as np
from train import BRIGHTEST, MODEL, split

import tensorwright as tw
from tensorwright import Float32, Int64, Output, UInt8

ENGINES = {"fused": "Our compiler", "onnxruntime": "ONNX Runtime", "openvino": "OpenVINO"}
network = tw.load(MODEL)


def read_digit(images: Output[UInt8]) -> dict[str, Output[Int64]]:
    pixels = tw.reshape(images, [-1, 64]).cast(Float32) / BRIGHTEST
    probabilities = network({"pixels": pixels})["probabilities"].expect(Float32)
    return {"digit": tw.argmax(probabilities, axis=1)}


def main() -> None:
    _, images, _, labels = split()
    model = tw.trace(read_digit, shapes={"images": ("batch", 8, 8)})
    print(f"loaded  {network}\nwrapped {model}")
    for engine, name in ENGINES.items():
        if engine == "openvino" and not find_spec(engine):
            print(f"{name:12} is not installed on this platform")
            continue
        with tw.Session(model, engine=engine) as session:
            guesses = session.run({"images": images})["digit"].numpy()
            start = time.perf_counter()
            for _ in range(200):
                session.run({"images": images})
            rate = 200 * len(images) / (time.perf_counter() - start)
        accuracy = np.mean(guesses == labels)
        print(f"{name:12} accuracy {accuracy:.1%} on {len(labels)} digits, {rate:,.0f} digits/s")


if __name__ == "__main__":
    main()
