"""A detector that takes an image of any size, and gives boxes in that image's own pixels.

Letterboxing, non-maximum suppression and the way back are saved in the same file as the network.
"""

from typing import NamedTuple

import numpy as np

import tensorwright as tw
from tensorwright import Float32, Int64, Output, UInt8

SIDE = 128


class Detections(NamedTuple):
    boxes: Output[Float32]
    """Left, top, right and bottom."""
    scores: Output[Float32]


def detector(network: tw.Model) -> tw.Model:
    """Wrap a network from [1, 3, SIDE, SIDE] to candidate `boxes` [n, 4] and `scores` [n]."""

    def detect(image: Output[UInt8]) -> Detections:
        size = tw.shape(image)[:2]
        fitted = tw.maximum(size * SIDE // tw.max(size), 1)
        before = (SIDE - fitted) // 2
        after = SIDE - fitted - before
        resized = tw.image.resize(image.cast(Float32) / 255, fitted)
        boxed = tw.pad(resized, [(before[0], after[0]), (before[1], after[1]), (0, 0)], value=0.45)

        found = network((tw.moveaxis(boxed, -1, 0)[None],))
        boxes, scores = found["boxes"].expect(Float32), found["scores"].expect(Float32)
        kept = tw.image.non_max_suppression(boxes, scores, iou_threshold=0.1, score_threshold=0.8)

        def per_corner(height_and_width: Output[Int64]) -> Output[Float32]:
            return height_and_width[[1, 0, 1, 0]].cast(Float32)

        original = (boxes[kept] - per_corner(before)) * per_corner(size) / per_corner(fitted)
        return Detections(tw.clip(original, 0, per_corner(size)), scores[kept])

    return tw.trace(detect, shapes={"image": ("height", "width", 3)})


def bright_squares(pixels: Output[Float32]) -> Detections:
    """A stand-in for a trained network: every 16 by 16 window, scored by its brightness."""
    scores = tw.nn.average_pool(tw.mean(pixels, axis=1, keepdims=True), 16, stride=1)
    left, top = tw.meshgrid(*[tw.arange(SIDE - 15, dtype=Float32)] * 2)
    boxes = tw.stack([left, top, left + 16, top + 16], axis=-1)
    return Detections(tw.reshape(boxes, [-1, 4]), tw.reshape(scores, [-1]))


def main() -> None:
    model = detector(tw.trace(bright_squares, shapes={"pixels": (1, 3, SIDE, SIDE)}))
    model.save("detector.onnx")
    print(model)
    image = np.zeros((360, 640, 3), np.uint8)
    image[40:120, 100:180] = 255
    image[200:280, 450:530] = 240
    with tw.Session("detector.onnx") as session:
        found = session.run({"image": image})
    for box, score in zip(found["boxes"].tolist(), found["scores"].tolist(), strict=True):
        print(f"{[round(edge) for edge in box]} scores {score:.2f}")


if __name__ == "__main__":
    main()
