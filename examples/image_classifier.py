"""An image classifier in one ONNX file: uint8 pixels of any size in, the top labels out.

It needs `pip install pillow safetensors scikit-learn` and the `hub` extra, and downloads 100 MB
the first time. Name image files to classify them.
"""

import json
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
from huggingface_hub import hf_hub_download
from PIL import Image
from safetensors.numpy import load_file
from sklearn.datasets import load_sample_image

import tensorwright as tw
from tensorwright import Float32, Int64, Output, String, UInt8

REPOSITORY = "microsoft/resnet-50"
MEAN, DEVIATION = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]


class Prediction(NamedTuple):
    labels: Output[String]
    probabilities: Output[Float32]


def classifier(network: tw.Model, labels: list[str]) -> tw.Model:
    """Wrap any ImageNet network from [batch, 3, 224, 224] to logits."""

    def classify(image: Output[UInt8], k: Output[Int64]) -> Prediction:
        size = tw.shape(image)[:2]
        resized = tw.image.resize(image.cast(Float32), size * 256 // tw.min(size), method="cubic")
        pixels = (tw.image.center_crop(resized, (224, 224)) / 255 - MEAN) / DEVIATION
        [logits] = network((tw.moveaxis(pixels, -1, 0)[None],)).values()
        probabilities, classes = tw.top_k(tw.nn.softmax(logits.expect(Float32)[0]), k)
        return Prediction(tw.lookup(classes, labels), probabilities)

    return tw.trace(classify, shapes={"image": ("height", "width", 3), "k": ()})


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


def main(paths: list[str]) -> None:
    names = json.loads(Path(hf_hub_download(REPOSITORY, "config.json")).read_text())["id2label"]
    model = classifier(resnet50(), [names[str(index)] for index in range(len(names))])
    model.save("classifier.onnx")
    print(model)
    images = {path: np.asarray(Image.open(path).convert("RGB")) for path in paths}
    samples = {name: load_sample_image(name) for name in ("flower.jpg", "china.jpg")}
    with tw.Session("classifier.onnx") as session:
        for name, image in (images or samples).items():
            top = session.run({"image": image, "k": 3})
            pairs = zip(top["labels"].tolist(), top["probabilities"].tolist(), strict=True)
            print(f"{name}: {'; '.join(f'{label} {chance:.0%}' for label, chance in pairs)}")


if __name__ == "__main__":
    main(sys.argv[1:])
