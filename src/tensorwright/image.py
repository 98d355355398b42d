"""Images and boxes, on outputs."""

from tensorwright._ops.image import center_crop, decode, non_max_suppression, resize

__all__ = ["center_crop", "decode", "non_max_suppression", "resize"]
