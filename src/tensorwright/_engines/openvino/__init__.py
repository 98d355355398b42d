"""OpenVINO's own runtime."""

from tensorwright._engines.openvino.engine import OpenVino

__all__ = ["OpenVino"]
