"""`DecodeImage`: a picture's file to pixels, resized and cropped."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import TYPE_CHECKING

import numpy as np

from tensorwright._base.errors import Error, InputError, ModelError
from tensorwright._base.extras import require
from tensorwright._base.forks import ForkSafeLock
from tensorwright._engines.host.operators import Row
from tensorwright._engines.host.pictures import (
    MOST_PIXELS,
    Picture,
    as_seen,
    check_size,
    open_picture,
)
from tensorwright._onnx.nodes import attribute
from tensorwright._tensor.incoming import Array

if TYPE_CHECKING:
    import onnx_ir as ir

_MOST_SCALED_PIXELS = 1 << 22
_LARGE_PIXELS = 1 << 24
_one_large_picture = ForkSafeLock()  # So that memory does not grow with the threads.
_FILTERS = {"nearest": "NEAREST", "linear": "BILINEAR", "cubic": "BICUBIC", "lanczos": "LANCZOS"}
_ROUNDINGS: dict[str, Callable[[float], int]] = {"down": math.floor, "even": round}
_PIXELS_PER_BYTE = 4


class DecodeImage:
    """Gives a row's pixels, as [height, width, 3]."""

    padding: Sequence[int] = ()

    def __init__(self, node: ir.Node) -> None:
        self._size: tuple[int, ...] = tuple(attribute(node, "size", ()))
        self._shortest_edge: int | None = attribute(node, "shortest_edge")
        method, edge = attribute(node, "method", "linear"), self._shortest_edge
        is_size = len(self._size) in (0, 2) and min(self._size, default=1) > 0
        fits = edge is None or edge >= max(self._size, default=1)
        rounding = attribute(node, "crop_rounding", "down")
        is_known = method in _FILTERS and rounding in _ROUNDINGS
        if not (is_known and is_size and fits and math.prod(self._size) <= MOST_PIXELS):
            raise ModelError("its size, shortest_edge, method or crop_rounding is not valid.")
        self._filter = require("PIL.Image", "image").Resampling[_FILTERS[method]]
        self._rounded = _ROUNDINGS[rounding]

    def compute(self, *cells: bytes) -> Row:
        [data] = cells
        try:
            with open_picture(data, may_halve=bool(self._size or self._shortest_edge)) as stored:
                short, long = sorted(stored.size)
                with _one_large_picture if short * long > _LARGE_PIXELS else nullcontext():
                    picture = as_seen(stored)
                    whole = (long, short) if picture.width > picture.height else (short, long)
                    return (np.asarray(self._resized(picture, whole)),)
        except (Error, MemoryError):
            raise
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

    def _resized(self, picture: Picture, whole: tuple[int, int]) -> Picture:
        """`whole` is its size in the file, which it may have been decoded at half of."""
        size = self._size[::-1]
        scaled = size
        if self._shortest_edge is not None:
            scaled = tuple(self._shortest_edge * side // min(whole) for side in whole)
            size = size or scaled
        if not size:
            return picture
        check_size("would be scaled to", *size)
        corner = [self._rounded((side - kept) / 2) for side, kept in zip(scaled, size, strict=True)]
        if math.prod(scaled) <= max(math.prod(size), _MOST_SCALED_PIXELS):
            # Pillow scales one axis at a time.
            check_size("would be scaled by way of", scaled[0], picture.height)
            ends = (start + kept for start, kept in zip(corner, size, strict=True))
            return picture.resize(scaled, self._filter).crop((*corner, *ends))
        # Scaling only what the crop keeps rounds differently, but keeps a long thin picture cheap.
        box = [
            (corner[axis] + end * size[axis]) * picture.size[axis] / scaled[axis]
            for end in (0, 1)
            for axis in (0, 1)
        ]
        return picture.resize(size, self._filter, box)
