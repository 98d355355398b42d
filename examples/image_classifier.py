"""An image classifier in one file: the bytes of photos in, the top labels out.

It needs `pip install safetensors scikit-learn` and the `hub` and `image` extras, and downloads
100 MB the first time. Name picture files to classify them.

`tw.load("hf://microsoft/resnet-50")` does all of this. Here the network is written out instead, to
show the ops.
"""

import json
import sys
from importlib import resources
from pathlib import Path
from typing import NamedTuple

import numpy as np
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file

import tensorwright as tw
from tensorwright import Float32, Output, String, UInt8

REPOSITORY = "microsoft/resnet-50"
MEAN, DEVIATION = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
SAMPLES = Path(str(resources.files("sklearn.datasets.images")))


class Prediction(NamedTuple):
    labels: Output[String]
    probabilities: Output[Float32]


def decode(image: Output[String]) -> Output[UInt8]:
    return tw.image.decode(image, size=(224, 224), shortest_edge=256, method="cubic")


def logits(network: tw.Model, pixels: Output[Float32]) -> Output[Float32]:
    """Any ImageNet network's logits, for [n, 224, 224, 3] pixels from 0 to 255."""
    [result] = network((tw.moveaxis((pixels / 255 - MEAN) / DEVIATION, -1, 1),)).values()
    return result.expect(Float32)


def classifier(network: tw.Model, labels: list[str]) -> tw.Model:
    def classify(image: Output[String]) -> Prediction:
        scores = logits(network, decode(image).cast(Float32))
        probabilities, classes = tw.top_k(tw.nn.softmax(scores), 3)
        return Prediction(tw.lookup(classes, labels), probabilities)

    return tw.trace(classify, shapes={"image": ["n"]})


def class_names() -> list[str]:
    names = json.loads(Path(hf_hub_download(REPOSITORY, "config.json")).read_text())["id2label"]
    return [names[str(index)] for index in range(len(names))]


def resnet50() -> tw.Model:
    """The network itself, from its published weights. With an ONNX file, this is `tw.load`."""
    weights = load_file(hf_hub_download(REPOSITORY, "model.safetensors"))

    def conv(x: Output[Float32], layer: str, stride: int = 1) -> Output[Float32]:
        kernel = weights[f"resnet.{layer}.convolution.weight"]
        scale, shift, mean, variance = (
            weights[f"resnet.{layer}.normalization.{part}"]
            for part in ("weight", "bias", "running_mean", "running_var")
        )
        gain = scale / np.sqrt(variance + 1e-5)
        kernel = kernel * gain[:, None, None, None]
        return tw.nn.conv(
            x, kernel, shift - mean * gain, stride=stride, padding=kernel.shape[-1] // 2
        )

    def network(pixels: Output[Float32]) -> Output[Float32]:
        x = tw.nn.max_pool(tw.nn.relu(conv(pixels, "embedder.embedder", 2)), 3, stride=2, padding=1)
        for stage, depth in enumerate((3, 4, 6, 3)):
            for index in range(depth):
                block = f"encoder.stages.{stage}.layers.{index}"
                stride = 2 if stage and not index else 1
                y = tw.nn.relu(conv(x, f"{block}.layer.0"))
                y = tw.nn.relu(conv(y, f"{block}.layer.1", stride))
                shortcut = x if index else conv(x, f"{block}.shortcut", stride)
                x = tw.nn.relu(conv(y, f"{block}.layer.2") + shortcut)
        features = tw.mean(x, axis=(2, 3))
        return features @ weights["classifier.1.weight"].T + weights["classifier.1.bias"]

    return tw.trace(network, shapes={"pixels": ("batch", 3, 224, 224)})


def main(paths: list[Path]) -> None:
    model = classifier(resnet50(), class_names())
    model.save("classifier.onnx")
    print(model)
    with tw.Session("classifier.onnx") as session:
        results = session.map({"image": path.read_bytes()} for path in paths)
        for path, top in zip(paths, results, strict=True):
            pairs = zip(top["labels"].tolist(), top["probabilities"].tolist(), strict=True)
            print(f"{path.name}: {'; '.join(f'{label} {chance:.0%}' for label, chance in pairs)}")


if __name__ == "__main__":
    main([*map(Path, sys.argv[1:])] or [SAMPLES / "flower.jpg", SAMPLES / "china.jpg"])
