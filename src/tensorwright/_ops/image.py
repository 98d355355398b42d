"""Functions on images and boxes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal, overload

from tensorwright._base.errors import InputError, ShapeError
from tensorwright._graph.kinds import ElementT, ShortFloatT
from tensorwright._graph.output import Output, apply, as_operands
from tensorwright._ops.arguments import (
    Size,
    Sizes,
    arguments_of,
    checked,
    dims_of,
    length,
    not_negative,
    rows_of,
    size_of,
    sizes_of,
)
from tensorwright._ops.creation import arange
from tensorwright._ops.manipulation import along, moveaxis
from tensorwright._primitives.layers import NonMaxSuppression, Resize
from tensorwright._primitives.opaque import HostCall
from tensorwright._primitives.spec import (
    ELEMENTS,
    SHORT_FLOATS,
    Spec,
    axes_of,
    one_of,
    replaced,
    whole,
)
from tensorwright.dtypes import Int64, String, UInt8

DECODE_METHODS = ("linear", "cubic", "nearest", "lanczos")


def decode(
    data: Output[String],
    /,
    *,
    size: int | tuple[int, int] | None = None,
    shortest_edge: int | None = None,
    method: Literal["linear", "cubic", "nearest", "lanczos"] = "linear",
    crop_rounding: Literal["down", "even"] = "down",
) -> Output[UInt8]:
    """Turn [n] encoded files into [n, height, width, 3] pixels, upright and RGB.

    It takes JPEG, PNG, WebP, HEIC, AVIF, GIF, TIFF and BMP, and needs the `image` extra to run.
    A transparent picture is laid over white.

    Args:
        data: Each file's bytes.
        size: The (height, width) to resize to, or one number for a square. Without it, the
            pictures of one call must come out the same size.
        shortest_edge: Scale the shorter side to this instead, and crop the middle to `size`.
        method: Pillow's filter for resizing.
        crop_rounding: How half an odd margin is rounded: `"down"` as in transformers, or to
            `"even"` as in torchvision and timm.
    """
    with arguments_of("decode", data):
        one_of(method, "method", *DECODE_METHODS)
        attributes: dict[str, Any] = {"method": method}
        one_of(crop_rounding, "crop_rounding", "down", "even")
        if crop_rounding != "down":
            attributes["crop_rounding"] = crop_rounding
        if size is not None:
            sides = size if isinstance(size, Sequence) else (size, size)
            attributes["size"] = [whole(side, "size") for side in sides]
            if len(sides) != 2 or min(sides) < 1:
                raise InputError(f"size is a (height, width) pair of 1 or more; got {size!r}.")
        if shortest_edge is not None:
            attributes["shortest_edge"] = whole(shortest_edge, "shortest_edge")
            if shortest_edge < max(attributes.get("size", [1])):
                raise InputError(
                    f"shortest_edge is at least 1 and at least size; got {shortest_edge}."
                )
        spec = Spec(UInt8, (rows_of(data), *attributes.get("size", (None, None)), 3))
    return apply(HostCall((spec,), "DecodeImage", attributes), data)


def _plane(
    x: Output[Any], size: Sizes, axes: tuple[int, int]
) -> tuple[Output[Int64], tuple[int, ...]]:
    sizes, found = sizes_of(size), axes_of(axes, dims_of(x))
    if sizes._spec.dims != (2,) or len(found) != 2:
        raise ShapeError("size is a (height, width) pair, and axes says where those two are.")
    return sizes, found


@overload
def resize(
    x: Output[ShortFloatT],
    /,
    size: Sizes,
    *,
    method: Literal["linear", "cubic"] = "linear",
    antialias: bool = True,
    axes: tuple[int, int] = (-3, -2),
) -> Output[ShortFloatT]: ...
@overload
def resize(
    x: Output[ElementT],
    /,
    size: Sizes,
    *,
    method: Literal["nearest"],
    antialias: bool = True,
    axes: tuple[int, int] = (-3, -2),
) -> Output[ElementT]: ...
def resize(
    x: Output[Any],
    /,
    size: Sizes,
    *,
    method: str = "linear",
    antialias: bool = True,
    axes: tuple[int, int] = (-3, -2),
) -> Output[Any]:
    """Resample images [..., height, width, channels] to `size`, as Pillow does.

    Without `antialias`, shrinking samples without averaging, as OpenCV does. `"nearest"` never
    averages, and takes any type. For channels first, pass `axes=(-2, -1)`.
    """
    with arguments_of("resize", x, accepts=ELEMENTS if method == "nearest" else SHORT_FLOATS):
        one_of(method, "method", "linear", "cubic", "nearest")
        sizes, plane = _plane(x, size, axes)
        valid = checked(sizes, sizes < 1, "an image's size must be 1 or more")
        if method == "nearest":
            resized = x
            for axis, new in zip(plane, valid, strict=True):
                resized = along(resized, axis, (2 * arange(new) + 1) * length(x, axis) // (2 * new))
        else:
            planes = apply(Resize(method, bool(antialias)), moveaxis(x, plane, (-2, -1)), valid)
            resized = moveaxis(planes, (-2, -1), plane)
        return _with_plane(resized, plane, sizes)


def _with_plane(x: Output[Any], plane: tuple[int, ...], sizes: Output[Int64]) -> Output[Any]:
    dims = dims_of(x)
    for axis, size in zip(plane, sizes._spec.sizes or (), strict=True):
        dims = replaced(dims, axis, size)
    x._spec = x._spec._replace(dims=dims)
    return x


def center_crop(
    x: Output[ElementT], /, size: Sizes, *, axes: tuple[int, int] = (-3, -2)
) -> Output[ElementT]:
    """The middle of images [..., height, width, channels], which must be at least `size`.

    An odd margin leaves its extra pixel at the end. For channels first, pass `axes=(-2, -1)`.
    """
    with arguments_of("center_crop", x):
        sizes, plane = _plane(x, size, axes)
        for axis, new in zip(plane, not_negative(sizes, "a size"), strict=True):
            margin = length(x, axis) - new
            start = checked(margin, margin < 0, "the image is smaller than the crop") // 2
            x = along(x, axis, slice(start, start + new))
        return _with_plane(x, plane, sizes)


def non_max_suppression(
    boxes: Output[ShortFloatT],
    scores: Output[ShortFloatT],
    /,
    *,
    iou_threshold: Output[ShortFloatT] | float = 0.5,
    score_threshold: Output[ShortFloatT] | float | None = None,
    max_boxes: Size | None = None,
) -> Output[Int64]:
    """The positions of the boxes that overlap no better box by more than `iou_threshold`.

    `boxes` is [n, 4], two opposite corners each, and `scores` is [n]. The best comes first, and
    only scores above `score_threshold` count.
    """
    limits = [iou_threshold] if score_threshold is None else [iou_threshold, score_threshold]
    corners, ranks, *thresholds = as_operands("non_max_suppression", [boxes, scores, *limits])
    count = length(ranks, 0) if max_boxes is None else size_of(max_boxes, "max_boxes")
    count = not_negative(count[None], "max_boxes")
    return apply(NonMaxSuppression(), corners, ranks, count, *thresholds)
