"""From a file, bytes or a hub address to a `Model`."""

from tensorwright._sources.loading import Source, load

__all__ = ["Source", "load"]
