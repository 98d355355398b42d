"""Train the manual's digit classifier, and write it beside this file as digits.onnx.

The data is scikit-learn's copy of "Optical Recognition of Handwritten Digits" (E. Alpaydin and
C. Kaynak, UCI Machine Learning Repository): 1,797 images of 8x8 pixels, each from 0 to 16.
"""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier

MODEL = Path(__file__).with_name("digits.onnx")
BRIGHTEST = 16


def split() -> list[NDArray[Any]]:
    """Training images, test images, training labels and test labels. Images are uint8 8x8."""
    pixels, labels = load_digits(return_X_y=True)
    images = np.asarray(pixels, np.uint8).reshape(-1, 8, 8)
    return [np.asarray(part) for part in train_test_split(images, labels, random_state=0)]


def export(network: MLPClassifier) -> onnx.ModelProto:
    """The network as ONNX: `pixels` [batch, 64] from 0 to 1, to `probabilities` [batch, 10]."""
    weights = zip(("w1", "w2", "b1", "b2"), (*network.coefs_, *network.intercepts_), strict=True)
    graph = helper.make_graph(
        [
            helper.make_node("Gemm", ["pixels", "w1", "b1"], ["hidden"]),
            helper.make_node("Relu", ["hidden"], ["active"]),
            helper.make_node("Gemm", ["active", "w2", "b2"], ["logits"]),
            helper.make_node("Softmax", ["logits"], ["probabilities"]),
        ],
        "digits",
        [helper.make_tensor_value_info("pixels", onnx.TensorProto.FLOAT, ["batch", 64])],
        [helper.make_tensor_value_info("probabilities", onnx.TensorProto.FLOAT, ["batch", 10])],
        [numpy_helper.from_array(np.asarray(array, np.float32), name) for name, array in weights],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)


def main() -> None:
    images, _, labels, _ = split()
    network = MLPClassifier((64,), max_iter=1000, random_state=0)
    network.fit(images.reshape(-1, 64) / BRIGHTEST, labels)
    onnx.save(export(network), MODEL)


if __name__ == "__main__":
    main()
