"""The `config.json` that timm saves, restated in the words of transformers."""

import re
from typing import Any

from tensorwright._sources.repository import Settings

_RESNETS = re.compile(r"(wide_)?resne(t|xt)\d+[cdst]?(_2|_\d+x\d+d)?")
"""The architectures that differ only in what their weights show."""


def is_timm(config: Settings) -> bool:
    return "architecture" in config and config.get("model_type") in (None, "timm_wrapper")


def preparation(config: Settings) -> Settings:
    """How pictures are prepared. Old files have this beside the other settings."""
    return Settings(config.file, config.get("pretrained_cfg", config.items()))


def family_of(config: Settings) -> str:
    name = str(config["architecture"]).partition(".")[0]
    return f"timm/{'resnet' if _RESNETS.fullmatch(name) else name}"


def with_head_and_labels(config: Settings) -> Settings:
    """`config`, with the class and the labels that transformers' wrapper would have."""
    stated = preparation(config).items() | config.items()
    classes = stated.get("num_classes", 1000)
    added: dict[str, Any] = {
        "architectures": ["TimmWrapperForImageClassification" if classes else "TimmWrapperModel"],
        "num_labels": classes,
    }
    if names := stated.get("label_names", stated.get("labels")):
        added["id2label"] = {str(at): name for at, name in enumerate(names)}
        if isinstance(names, dict):
            added["id2label"] = names
    return Settings(config.file, added | config.items())
