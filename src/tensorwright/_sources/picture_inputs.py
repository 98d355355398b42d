"""From a picture's file to a network's pixels, as transformers or timm would prepare them.

Both resize with Pillow, as `image.decode` does, so the pixels are the same to the bit.
"""

import math
import re
from typing import Any

import numpy as np

from tensorwright._base.errors import ModelError, listing
from tensorwright._graph import Output
from tensorwright._ops import image
from tensorwright._ops.creation import placeholder
from tensorwright._ops.manipulation import permute_dims
from tensorwright._sources import timm
from tensorwright._sources.repository import Repository, Settings
from tensorwright._sources.workbench import Workbench
from tensorwright.dtypes import Float32, String, UInt8

_METHODS: dict[int, Any] = {0: "nearest", 1: "lanczos", 2: "linear", 3: "cubic"}
_TIMM_METHODS = {"bicubic": 3, "bilinear": 2, "lanczos": 1, "nearest": 0}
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
    "MobileNetV2": _CROPPING | {"size": {"shortest_edge": 256}, "resample": 2},
    "Siglip": {"default_to_square": False, "size": [224, 224]},
    "ViT": {"resample": 2},
}
"""The classes of transformers that we follow, with their defaults where those are not common."""
_USUAL_PROCESSORS = {
    **{name.lower(): name for name in _PROCESSORS},
    **dict.fromkeys(("convnextv2", "regnet", "resnet"), "ConvNext"),
    **dict.fromkeys(("swin", "vit_mae", "vit_msn"), "ViT"),
    "dinov2": "Bit",
    "mobilenet_v2": "MobileNetV2",
}
"""By `model_type`, for a repository that names none."""
_CONVNEXT_WARPS_FROM = 384
_HARMLESS = (
    *("do_convert_rgb", "processor_class", "feature_extractor_type", "data_format"),
    *("device", "disable_grouping", "return_tensors"),
)


def pixel_inputs(repository: Repository, config: Settings, bench: Workbench) -> Output[Float32]:
    """Make an input of encoded pictures, and turn it into [n, 3, height, width]."""
    data = placeholder(String, ["n"], "image")
    if timm.is_timm(config):
        file = timm.preparation(config)
        pixels = _as_timm_decodes(data, file)
        options = _COMMON | {
            "image_mean": file.get("mean", [0.485, 0.456, 0.406]),
            "image_std": file.get("std", [0.229, 0.224, 0.225]),
        }
    else:
        file = _processor_file(repository)
        options = _processor_options(file, config)
        pixels = _as_transformers_decodes(data, options, file)
    x = permute_dims(bench.named("pixels", pixels), (0, 3, 1, 2)).cast(Float32)
    if options["do_rescale"]:
        x = x * np.float32(options["rescale_factor"])
    if options["do_normalize"]:
        mean, deviation = (np.array(options[key], "f4") for key in ("image_mean", "image_std"))
        x = (x - mean.reshape(-1, 1, 1)) / deviation.reshape(-1, 1, 1)
    return bench.named("pixel_values", x)


def _processor_file(repository: Repository) -> Settings:
    """A model of both text and pictures may keep the settings in a section of another file."""
    if "image_processor" in (both := repository.settings("processor_config.json")):
        return Settings(both.file, both["image_processor"])
    if (name := "preprocessor_config.json") not in repository.names:
        raise ModelError(f"It has no {name}, which says how its pictures are prepared.")
    return repository.settings(name)


def _processor_options(file: Settings, config: Settings) -> dict[str, Any]:
    named = file.get("image_processor_type") or file.get("feature_extractor_type")
    family = str(config.get("model_type")).removesuffix("_vision_model")
    processor = str(named or config.get("image_processor_type") or _USUAL_PROCESSORS.get(family))
    kind = re.sub(r"(ImageProcessor|FeatureExtractor)(Fast|Pil)?$", "", processor)
    if kind not in _PROCESSORS:
        problem = f"the processor {processor}, which Tensorwright does not implement"
        raise ModelError(
            f"{file.file} names {problem if named else 'no image_processor_type'}. "
            f"It has those of {listing(_PROCESSORS)}."
        )
    options = {key: file.get(key, x) for key, x in (_COMMON | _PROCESSORS[kind]).items()}
    if options["resample"] not in _METHODS:
        raise file.refusal("resample")
    file.refuse_others(*_HARMLESS)
    return options


def _as_transformers_decodes(
    data: Output[String], options: dict[str, Any], file: Settings
) -> Output[UInt8]:
    size, method = options["size"], _METHODS[options["resample"]]
    crop = _plane(options["crop_size"], file, "crop_size") if options["do_center_crop"] else None
    edge = _shortest_edge(size, options["default_to_square"])
    if not options["do_resize"]:
        pixels = image.decode(data)
    else:
        least = _plane(edge or size, file, "size")
        if crop and (crop[0] > least[0] or crop[1] > least[1]):
            raise file.refusal("crop_size", " It is larger than size, and would need padding.")
        if edge is None:
            pixels = image.decode(data, size=least, method=method)
        elif "crop_pct" not in options:
            return image.decode(data, size=crop, shortest_edge=edge, method=method)
        elif options["crop_pct"] > 1:
            raise file.refusal("crop_pct")
        else:
            scaled = int(edge / options["crop_pct"]) if edge < _CONVNEXT_WARPS_FROM else None
            pixels = image.decode(data, size=edge, shortest_edge=scaled, method=method)
    return image.center_crop(pixels, crop) if crop else pixels


def _as_timm_decodes(data: Output[String], file: Settings) -> Output[UInt8]:
    """At the size of training, as timm's default is. `test_input_size` is for validation."""
    channels, side, width = file.get("input_size", (3, 224, 224))
    if (channels, width) != (3, side):
        raise file.refusal("input_size")
    if (share := file.get("crop_pct") or 0.875) > 1:
        raise file.refusal("crop_pct")
    scaled = math.floor(side / share)
    method = _METHODS[_TIMM_METHODS[file.one_of("interpolation", *_TIMM_METHODS)]]
    if file.one_of("crop_mode", "center", "squash") == "center":
        return image.decode(
            data, size=side, shortest_edge=scaled, method=method, crop_rounding="even"
        )
    start = round((scaled - side) / 2)
    kept = slice(start, start + side)
    return image.decode(data, size=scaled, method=method)[:, kept, kept]


def _shortest_edge(size: Any, is_square: bool) -> int | None:
    if isinstance(size, int):
        return None if is_square else size
    is_edge = isinstance(size, dict) and [key for key in size if size[key]] == ["shortest_edge"]
    return size["shortest_edge"] if is_edge else None


def _plane(size: Any, file: Settings, key: str) -> tuple[int, int]:
    if isinstance(size, dict) and {name for name in size if size[name]} == {"height", "width"}:
        return size["height"], size["width"]
    if isinstance(size, list) and len(size) == 2:
        return size[0], size[1]
    if isinstance(size, int):
        return size, size
    raise file.refusal(key)
