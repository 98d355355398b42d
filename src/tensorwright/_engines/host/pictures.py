"""A picture's file, opened as a person sees it: upright, in 8-bit RGB, and over white."""

import io
import math
from contextlib import suppress
from typing import Any

import numpy as np

from tensorwright._base.errors import InputError
from tensorwright._base.extras import require
from tensorwright._base.files import unexpected_file

MOST_PIXELS = 1 << 26
"""A photo of 64 megapixels fits. Pillow holds four bytes for each."""
MOST_SIDE = 1 << 18
"""Pillow also spends up to 56 bytes on each line and column, however few pixels those have."""
_MOST_PASSES = 100
"""Over `MOST_PIXELS`. A progressive JPEG usually has 10 scans, and each visits every pixel."""

_FORMATS = ("PNG", "WEBP", "GIF", "TIFF", "BMP", "AVIF")
_JPEG_START, _JPEG_SCAN = b"\xff\xd8\xff", b"\xff\xda"
_TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
# TIFF's tags.
_SUBFILE_TYPE, _BITS, _PHOTOMETRIC, _TILE_WIDTH, _TILE_LENGTH = 254, 258, 262, 322, 323
_SAMPLE_FORMAT, _DNG_VERSION = 339, 50706
_PREVIEW, _WHITE_IS_ZERO, _SIGNED = 1, 0, 2
_MOST_PREVIEWS = 32

Picture = Any
"""Pillow's image."""


def open_picture(data: bytes, *, may_halve: bool) -> Picture:
    """Read a file's header, and refuse a picture that is too costly or is not one page.

    With `may_halve`, a JPEG may be over the limit if half its width and height are within it.
    """
    picture = _identified(data)
    most = MOST_PIXELS
    if picture.format == "JPEG":
        # A progressive file's coefficients are all held, at whatever scale it is decoded.
        is_progressive = picture.info.get("progressive")
        most *= (2 if is_progressive else 4) if may_halve else 1
        scans = data.count(_JPEG_SCAN) if is_progressive else 1
        if scans * math.prod(picture.size) > _MOST_PASSES * MOST_PIXELS:
            raise InputError(f"The picture has {scans:,} scans, which is too many for its size.")
    check_size("has", picture.width, picture.height, most)
    if picture.format == "TIFF":
        _check_tiff(picture, data)
    if _has_pages(picture):
        raise InputError("The file has several pages. Save each as a file of its own.")
    return picture


def as_seen(picture: Picture) -> Picture:
    """Decode an open picture. One that is over the limit comes out at half its size."""
    if math.prod(picture.size) > MOST_PIXELS:
        picture.draft(None, (picture.width // 2, picture.height // 2))
    picture.load()
    with suppress(Exception):  # Viewers show a picture whose EXIF is damaged.
        require("PIL.ImageOps", "image").exif_transpose(picture, in_place=True)
    return _over_white(_in_8_bits(picture))


def check_size(verb: str, width: int, height: int, most: int = MOST_PIXELS) -> None:
    if width * height > most or max(width, height) > MOST_SIDE:
        limit = f"{most:,}" if width * height > most else f"{MOST_SIDE:,} a side"
        raise InputError(
            f"The picture {verb} {width:,} by {height:,} pixels, over the limit of {limit}."
        )


def _identified(data: bytes) -> Picture:
    pillow, file = require("PIL.Image", "image"), io.BytesIO(data)
    if data.startswith(_JPEG_START):  # `open` would refuse a phone's 200 megapixels.
        return require("PIL.JpegImagePlugin", "image").JpegImageFile(file)
    try:
        return pillow.open(file, formats=_FORMATS)
    except (pillow.DecompressionBombError, pillow.DecompressionBombWarning):
        raise InputError(f"The picture is over the limit of {MOST_PIXELS:,} pixels.") from None
    except pillow.UnidentifiedImageError:
        if data[4:8] == b"ftyp" and (heif := require("pillow_heif", "image")).is_supported(data):
            return heif.HeifImageFile(io.BytesIO(data))
        raise InputError(_not_a_picture(data)) from None


def _check_tiff(picture: Picture, data: bytes) -> None:
    tags = picture.tag_v2
    # Most raw formats are TIFF files, of which Pillow would read only the preview.
    if _DNG_VERSION in tags or data[8:10] == b"CR" or tags.get(_SUBFILE_TYPE, 0) & _PREVIEW:
        raise InputError("The file is a camera's raw data, or starts with a preview. Save a JPEG.")
    check_size("has tiles of", tags.get(_TILE_WIDTH, 1), tags.get(_TILE_LENGTH, 1))
    if picture.mode in ("I", "F") or _SIGNED in tags.get(_SAMPLE_FORMAT, ()):
        raise InputError(
            "The picture holds signed, 32-bit or floating-point samples, whose range it does not "
            "state. Save it with 8 or 16 bits."
        )


def _has_pages(picture: Picture) -> bool:
    """Previews are not pages, and neither are the frames of an animation."""
    if picture.format != "TIFF":
        return bool(picture.format == "HEIF" and picture.n_frames > 1)
    for frame in range(1, _MOST_PREVIEWS):
        try:
            picture.seek(frame)
        except EOFError:
            picture.seek(0)
            return False
        if not picture.tag_v2.get(_SUBFILE_TYPE, 0) & _PREVIEW:
            break
    return True


def _in_8_bits(picture: Picture) -> Picture:
    """Pillow leaves deep grey samples as they are stored, and its conversion would clip them."""
    if not picture.mode.startswith("I;16"):
        return picture
    tags, samples = getattr(picture, "tag_v2", {}), np.asarray(picture)
    grey = (samples >> tags.get(_BITS, [16])[0] - 8).astype(np.uint8)
    if tags.get(_PHOTOMETRIC) == _WHITE_IS_ZERO:
        grey = ~grey
    if "transparency" in picture.info:
        grey[samples == picture.info["transparency"]] = 255
    return require("PIL.Image", "image").fromarray(grey)


def _over_white(picture: Picture) -> Picture:
    if not picture.has_transparency_data:
        return picture if picture.mode == "RGB" else picture.convert("RGB")
    clear = picture if picture.mode == "RGBA" else picture.convert("RGBA")
    white = require("PIL.Image", "image").new("RGB", picture.size, "white")
    white.paste(clear, mask=clear)
    return white


def _not_a_picture(data: bytes) -> str:
    if data.startswith(_TIFF_STARTS):
        return "The TIFF file is damaged, or of a kind that Pillow cannot read. Save it as PNG."
    return unexpected_file("a JPEG, PNG, WebP, HEIC, AVIF, GIF, TIFF or BMP file", data)
