"""The models and their queues. Nothing here knows a protocol."""

from tensorwright.serving._core.calls import Call, Core, Prediction, Records
from tensorwright.serving._core.repository import Repository, VersionState
from tensorwright.serving._core.servable import Servable

__all__ = ["Call", "Core", "Prediction", "Records", "Repository", "Servable", "VersionState"]
