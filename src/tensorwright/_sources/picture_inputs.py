"""From a picture's file to a network's input, as `preprocessor_config.json` describes it."""

import re
from typing import Any

import numpy as np

from tensorwright._base.errors import ModelError, listing
from tensorwright._graph import Output
from tensorwright._ops import image
from tensorwright._ops.creation import placeholder
from tensorwright._ops.manipulation import permute_dims
from tensorwright._sources.repository import Repository, Settings
from tensorwright._sources.workbench import Workbench
from tensorwright.dtypes import Float32, String

_METHODS: dict[int, Any] = {0: "nearest", 1: "lanczos", 2: "linear", 3: "cubic"}
_COMMON = {
    "do_resize": True,
    "size": 224,
    "default_to_square": True,
    "resample": 3,
    "do_center_crop": False,
    "crop_size": 224,
    "do_rescale": True,
    "rescale_factor": 1 / 255,
    "do_normalize": True,
    "image_mean": 0.5,
    "image_std": 0.5,
}
_CROPPING = {"default_to_square": False, "do_center_crop": True}
_CLIP = _CROPPING | {
    "image_mean": [0.48145466, 0.4578275, 0.40821073],
    "image_std": [0.26862954, 0.26130258, 0.27577711],
}
_PROCESSORS: dict[str, Any] = {
    "Beit": {},
    "Bit": _CLIP,
    "CLIP": _CLIP,
    "ConvNext": {"default_to_square": False, "size": 384, "crop_pct": 224 / 256},
    "DeiT": {"size": 256, "do_center_crop": True},
    "MobileNetV2": _CROPPING | {"size": 256, "resample": 2},
    "Siglip": {},
    "ViT": {"resample": 2},
}
"""The classes of transformers that we follow, with their defaults where those are not common."""
_CONVNEXT_WARPS_FROM = 384
_HARMLESS = ("do_convert_rgb", "processor_class", "feature_extractor_type", "data_format")


def pixel_inputs(repository: Repository, bench: Workbench) -> dict[str, Output[Any]]:
    """Make an input of encoded pictures, and turn it into `pixel_values`."""
    file = repository.settings("preprocessor_config.json")
    processor = str(file.get("image_processor_type") or file.get("feature_extractor_type"))
    family = re.sub(r"(ImageProcessor|FeatureExtractor)(Fast|Pil)?$", "", processor)
    if family not in _PROCESSORS:
        raise ModelError(
            f"{file.file} names the processor {processor}, which Tensorwright does not implement. "
            f"It has those of {listing(_PROCESSORS)}."
        )
    options = {key: file.get(key, x) for key, x in (_COMMON | _PROCESSORS[family]).items()}
    if options["resample"] not in _METHODS:
        raise file.refusal("resample")
    file.refuse_others(*_HARMLESS)
    x = bench.named("pixels", _decoded(placeholder(String, ["n"], "image"), options, file))
    x = permute_dims(x, (0, 3, 1, 2)).cast(Float32)
    if options["do_rescale"]:
        x = x * options["rescale_factor"]
    if options["do_normalize"]:
        mean, deviation = (np.float32(options[key]) for key in ("image_mean", "image_std"))
        x = (x - mean.reshape(-1, 1, 1)) / deviation.reshape(-1, 1, 1)
    return {"pixel_values": bench.named("pixel_values", x)}


def _decoded(data: Output[String], options: dict[str, Any], file: Settings) -> Output[Any]:
    size, method = options["size"], _METHODS[options["resample"]]
    crop = _plane(options["crop_size"], file, "crop_size") if options["do_center_crop"] else None
    if not options["do_resize"]:
        pixels = image.decode(data)
    elif (edge := _shortest_edge(size, options["default_to_square"])) is None:
        pixels = image.decode(data, size=_plane(size, file, "size"), method=method)
    elif "crop_pct" not in options:
        return image.decode(data, size=crop, shortest_edge=edge, method=method)
    else:
        scaled = int(edge / options["crop_pct"]) if edge < _CONVNEXT_WARPS_FROM else None
        pixels = image.decode(data, size=edge, shortest_edge=scaled, method=method)
    return image.center_crop(pixels, crop) if crop else pixels


def _shortest_edge(size: Any, is_square: bool) -> int | None:
    if isinstance(size, int):
        return None if is_square else size
    is_edge = isinstance(size, dict) and [key for key in size if size[key]] == ["shortest_edge"]
    return size["shortest_edge"] if is_edge else None


def _plane(size: Any, file: Settings, key: str) -> tuple[int, int]:
    if isinstance(size, dict) and {name for name in size if size[name]} == {"height", "width"}:
        return size["height"], size["width"]
    if isinstance(size, int):
        return size, size
    raise file.refusal(key)
