"""Exact 64-bit feature hashing in front of a scikit-learn model, in one ONNX file.

The same graph makes the training features, so training and serving cannot drift apart.
It needs `pip install scikit-learn skl2onnx`.
"""

from typing import Any

import numpy as np
from skl2onnx import to_onnx
from sklearn.linear_model import LogisticRegression

import tensorwright as tw
from tensorwright import Float32, Output, UInt64

BUCKETS = 256


def splitmix64(x: Output[UInt64]) -> Output[UInt64]:
    """A well-mixed hash. Every step wraps at 64 bits, exactly as it does in C."""
    x = x + 0x9E3779B97F4A7C15
    x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9
    x = (x ^ (x >> 27)) * 0x94D049BB133111EB
    return x ^ (x >> 31)


def features(ids: Output[UInt64]) -> Output[Float32]:
    """Each row's ids, counted in buckets. The hash's top bit gives a sign, so collisions cancel."""
    hashes = splitmix64(ids)
    signs = tw.where(hashes >> 63 == 1, -1.0, 1.0)
    return tw.sum(tw.one_hot(hashes % BUCKETS, BUCKETS) * signs[..., None], axis=1)


def main() -> None:
    # Each session lists five product ids, all far above 2 ** 53. Three products mean a purchase.
    random = np.random.default_rng(0)
    products = np.uint64(2**63) + np.arange(30, dtype=np.uint64)
    sessions = random.choice(products, (2000, 5))
    outcomes = np.where(np.isin(sessions, products[:3]).any(axis=1), "buys", "leaves")

    training = tw.evaluate(features, {"ids": sessions[:1500]}).numpy()
    fitted = LogisticRegression(C=10).fit(training, outcomes[:1500])
    converted: Any = to_onnx(fitted, training[:1])
    regression = tw.load(converted)

    def predict(ids: Output[UInt64]) -> dict[str, Output[tw.DataType]]:
        outcome, probabilities = regression((features(ids),)).values()
        return {"outcome": outcome, "probabilities": probabilities}

    model = tw.trace(predict, shapes={"ids": ("batch", "products")})
    model.save("hashing.onnx")
    print(model)
    with tw.Session("hashing.onnx") as session:
        predicted = session.run({"ids": sessions[1500:]})["outcome"].numpy()
    print(f"accuracy {np.mean(predicted == outcomes[1500:]):.1%} on 500 unseen sessions")


if __name__ == "__main__":
    main()
