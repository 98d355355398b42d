"""Transitional."""

from tensorwright._sources.pretrained import Pooling, Task, pretrained

__all__ = ["Pooling", "Task", "pretrained"]
