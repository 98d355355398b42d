"""Classify handwritten digits that the model has never seen, on both engines."""

import time
from importlib.util import find_spec

import numpy as np
from train import BRIGHTEST, MODEL, split

import tensorwright as tw


def main() -> None:
    _, images, _, labels = split()
    pixels = images.reshape(-1, 64).astype(np.float32) / BRIGHTEST
    model = tw.load(MODEL)
    print(model)
    for engine in ("onnxruntime", "openvino"):
        if not find_spec(engine):
            print(f"{engine:12} is not installed on this platform")
            continue
        with tw.Session(model, engine=engine) as session:
            guesses = session.run({"pixels": pixels})["probabilities"].numpy().argmax(axis=1)
            start = time.perf_counter()
            for _ in range(200):
                session.run({"pixels": pixels})
            rate = 200 * len(pixels) / (time.perf_counter() - start)
        accuracy = np.mean(guesses == labels)
        print(f"{engine:12} accuracy {accuracy:.1%} on {len(labels)} digits, {rate:,.0f} digits/s")


if __name__ == "__main__":
    main()
