"""The peer of `benchmarks.pictures`."""

import functools
import io

from PIL import Image
from transformers import pipeline


@functools.cache
def loaded(source):
    return pipeline("image-classification", source, device="cpu")


def classify(source, files, batch_size=8):
    pictures = [Image.open(io.BytesIO(data)) for data in files]
    return [row[0]["label"] for row in loaded(source)(pictures, batch_size=batch_size)]
