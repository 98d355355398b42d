"""Which pixels of a photo decide its label: the gradient of the best score, saved as a picture.

It needs what `image_classifier.py` does. Name a picture file to explain it.
"""

import sys
from pathlib import Path
from typing import NamedTuple

from image_classifier import SAMPLES, class_names, decode, logits, resnet50
from PIL import Image

import tensorwright as tw
from tensorwright import Float32, Output, String, UInt8


class Explanation(NamedTuple):
    label: Output[String]
    picture: Output[UInt8]


def explainer(network: tw.Model, labels: list[str]) -> tw.Model:
    def explain(image: Output[String]) -> Explanation:
        pixels = decode(image).cast(Float32)
        scores = logits(network, pixels)
        effect = tw.max(tw.abs(tw.gradients(tw.max(scores, axis=1), pixels)), axis=-1)
        smooth = tw.nn.average_pool(effect[:, None], 15, stride=1, padding=7)[:, 0, :, :, None]
        light = smooth / tw.max(smooth, axis=(1, 2), keepdims=True)
        return Explanation(
            tw.lookup(tw.argmax(scores, axis=1), labels), (pixels * light).to_uint8()
        )

    return tw.trace(explain, shapes={"image": ["n"]})


def main(path: Path) -> None:
    explainer(resnet50(), class_names()).save("saliency.onnx")
    with tw.Session("saliency.onnx") as session:
        result = session.run({"image": [path.read_bytes()]})
    Image.fromarray(result["picture"].numpy()[0]).save("saliency.png")
    print(f"saliency.png is lit where {path.name} looks like: {result['label'].item()}")


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else SAMPLES / "china.jpg")
