"""`DecodeImage`: a picture's file to upright RGB pixels."""

import contextlib
import io
import math
import re
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from tensorwright._base.errors import Error, InputError, ModelError
from tensorwright._base.extras import require
from tensorwright._engines.host.operators import Row
from tensorwright._onnx.nodes import attribute
from tensorwright._tensor.incoming import Array

MOST_PIXELS = 1 << 26
"""A photo of 64 megapixels fits. Pillow holds four bytes for each."""
_MOST_SCALED_PIXELS = 1 << 22
_LARGE_PIXELS = 1 << 24
_one_large_picture = threading.Lock()  # So that memory does not grow with the threads.
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "TIFF", "BMP")
_FILTERS = {"nearest": "NEAREST", "linear": "BILINEAR", "cubic": "BICUBIC", "lanczos": "LANCZOS"}
_FILE_NAME = re.compile(rb"[^\0\n]{1,1000}\.\w{3,4}")
_PIXELS_PER_BYTE = 4


class DecodeImage:
    """Gives a row's pixels, as [height, width, 3]."""

    padding: Sequence[int] = ()

    def __init__(self, node: ir.Node) -> None:
        self._pillow, self._ops = require("PIL.Image", "image"), require("PIL.ImageOps", "image")
        self._size: tuple[int, ...] = tuple(attribute(node, "size", ()))
        self._shortest_edge: int | None = attribute(node, "shortest_edge")
        method, edge = attribute(node, "method", "linear"), self._shortest_edge
        is_size = len(self._size) in (0, 2) and min(self._size, default=1) > 0
        fits = edge is None or edge >= max(self._size, default=1)
        if not (method in _FILTERS and is_size and fits and math.prod(self._size) <= MOST_PIXELS):
            raise ModelError("its size, shortest_edge or method is not valid.")
        self._filter = self._pillow.Resampling[_FILTERS[method]]

    def compute(self, *cells: bytes) -> Row:
        [data] = cells
        try:
            with self._pillow.open(io.BytesIO(data), formats=_FORMATS) as picture:
                _check_pixels("has", *picture.size)
                is_large = math.prod(picture.size) > _LARGE_PIXELS
                with _one_large_picture if is_large else contextlib.nullcontext():
                    self._ops.exif_transpose(picture, in_place=True)
                    return (np.asarray(self._resized(self._as_rgb(picture))),)
        except (Error, MemoryError):
            raise
        except self._pillow.UnidentifiedImageError:
            raise InputError(_not_a_picture(data)) from None
        except (self._pillow.DecompressionBombError, self._pillow.DecompressionBombWarning):
            raise InputError(f"The picture is over the limit of {MOST_PIXELS:,} pixels.") from None
        except Exception as error:  # Pillow's readers raise many kinds.
            raise InputError(f"The picture is damaged: {error}") from error

    def likely_shape(self, size: int) -> tuple[int, ...]:
        side = self._shortest_edge or math.isqrt(size * _PIXELS_PER_BYTE)
        return (*(self._size or (side, side)), 3)

    def join(self, rows: Sequence[Row]) -> list[Array]:
        if not rows:
            return [np.empty((0, *(self._size or (1, 1)), 3), np.uint8)]
        for position, [pixels] in enumerate(rows):
            if pixels.shape != rows[0][0].shape:
                raise InputError(
                    f"Picture {position} has shape {list(pixels.shape)}, and picture 0 has "
                    f"{list(rows[0][0].shape)}. Give tw.image.decode a size, or use map."
                )
        return [np.stack([pixels for [pixels] in rows])]

    def _as_rgb(self, picture: Any) -> Any:
        if picture.mode.startswith("I;16"):  # Pillow's own conversion would clip at 255.
            picture = self._pillow.fromarray((np.asarray(picture) >> 8).astype(np.uint8))
        elif picture.mode in ("I", "F"):
            raise InputError(
                "The picture holds signed, 32-bit or floating-point samples, whose range it does "
                "not state. Save it with 8 or 16 bits."
            )
        picture.info.pop("transparency", None)  # Alpha is dropped, as transformers' pipelines do.
        return picture if picture.mode == "RGB" else picture.convert("RGB")

    def _resized(self, picture: Any) -> Any:
        if self._shortest_edge is None:
            return picture.resize(self._size[::-1], self._filter) if self._size else picture
        scaled = [self._shortest_edge * side // min(picture.size) for side in picture.size]
        size = self._size[::-1] or scaled
        _check_pixels("would be scaled to", *size)
        corner = [(whole - kept) // 2 for whole, kept in zip(scaled, size, strict=True)]
        if math.prod(scaled) <= max(math.prod(size), _MOST_SCALED_PIXELS):
            ends = (start + kept for start, kept in zip(corner, size, strict=True))
            return picture.resize(scaled, self._filter).crop((*corner, *ends))
        # Scaling only what the crop keeps rounds differently, but keeps a long thin picture cheap.
        box = [
            (corner[axis] + end * size[axis]) * picture.size[axis] / scaled[axis]
            for end in (0, 1)
            for axis in (0, 1)
        ]
        return picture.resize(size, self._filter, box)


def _check_pixels(verb: str, width: int, height: int) -> None:
    if width * height > MOST_PIXELS:
        raise InputError(
            f"The picture {verb} {width:,} by {height:,} pixels, over the limit of {MOST_PIXELS:,}."
        )


def _not_a_picture(data: bytes) -> str:
    expected = "Expected the bytes of a JPEG, PNG, WebP, GIF, TIFF or BMP file"
    if data.isascii() and _FILE_NAME.fullmatch(data):
        name = data.decode()
        return f"{expected}, got the name {name!r:.80}. Read it, as with Path(name).read_bytes()."
    return f"{expected}, got {f'{len(data):,} that start with {data[:12]!r}' if data else 'none'}."
