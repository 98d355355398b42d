"""A detector in one file: a photo's bytes in, and boxes in that photo's own pixels out.

Decoding, letterboxing, box suppression and the way back are saved with the network. Name a network
and a photo to use your own: `python letterbox_detector.py yolo.onnx street.jpg`.
"""

import io
import sys
from pathlib import Path
from typing import NamedTuple

from PIL import Image

import tensorwright as tw
from tensorwright import Float32, Int64, Output, String

GREY = 114 / 255


class Detections(NamedTuple):
    boxes: Output[Float32]
    """Left, top, right and bottom."""
    scores: Output[Float32]
    classes: Output[Int64]


def detector(network: tw.Model, side: int) -> tw.Model:
    """Wrap a network from [1, 3, side, side] to [1, 4 + classes, candidates], as YOLOv8 is.

    A candidate has its centre, its width and height, and then a score for each class.
    """

    def detect(image: Output[String]) -> Detections:
        pixels = tw.image.decode(image[None])[0].cast(Float32) / 255
        size = tw.shape(pixels)[:2]
        fitted = tw.maximum(size * side // tw.max(size), 1)
        before = (side - fitted) // 2
        after = side - fitted - before
        resized = tw.image.resize(pixels, fitted, antialias=False)
        boxed = tw.pad(resized, [(before[0], after[0]), (before[1], after[1]), (0, 0)], value=GREY)

        [found] = network((tw.moveaxis(boxed, -1, 0)[None],)).values()
        candidates = found.expect(Float32)[0].mT
        centres, halves, chances = candidates[:, :2], candidates[:, 2:4] / 2, candidates[:, 4:]
        boxes = tw.concat([centres - halves, centres + halves], axis=1)
        scores, classes = tw.max(chances, axis=1), tw.argmax(chances, axis=1)

        # Each class is moved apart from the others, so that a box hides only those of its own.
        apart = boxes + classes[:, None].cast(Float32) * (2 * side)
        kept = tw.image.non_max_suppression(apart, scores, iou_threshold=0.45, score_threshold=0.5)

        def per_corner(height_and_width: Output[Int64]) -> Output[Float32]:
            return height_and_width[[1, 0, 1, 0]].cast(Float32)

        original = (boxes[kept] - per_corner(before)) * per_corner(size) / per_corner(fitted)
        return Detections(tw.clip(original, 0, per_corner(size)), scores[kept], classes[kept])

    return tw.trace(detect, shapes={"image": ()})


def coloured_squares(pixels: Output[Float32]) -> Output[Float32]:
    """A stand-in for a trained network. Each 16 by 16 window is scored as red, green and blue."""
    scores = tw.reshape(tw.nn.average_pool(pixels, 16, stride=1), [3, -1]) ** 4
    x, y = (tw.reshape(at, [-1]) for at in tw.meshgrid(*[tw.arange(8, 121, dtype=Float32)] * 2))
    sides = tw.full_like(x, 16)
    return tw.concat([tw.stack([x, y, sides, sides]), scores])[None]


def sample() -> bytes:
    picture = Image.new("RGB", (640, 360))
    picture.paste("red", (100, 40, 180, 120))
    picture.paste((0, 0, 240), (450, 200, 530, 280))
    picture.save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def main(network: tw.Model, side: int, photo: bytes) -> None:
    model = detector(network, side)
    model.save("detector.onnx")
    print(model)
    with tw.Session("detector.onnx") as session:
        found = session.run({"image": photo})
    for box, score, kind in zip(*(values.tolist() for values in found.values()), strict=True):
        print(f"{[round(edge) for edge in box]} scores {score:.2f} as class {kind}")


if __name__ == "__main__":
    if sys.argv[1:]:
        main(tw.load(sys.argv[1]), 640, Path(sys.argv[2]).read_bytes())
    else:
        main(tw.trace(coloured_squares, shapes={"pixels": (1, 3, 128, 128)}), 128, sample())
