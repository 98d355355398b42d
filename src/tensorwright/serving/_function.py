"""`Function`, which pickles from the first release look for in this module."""

from tensorwright._runtime.function import Function

__all__ = ["Function"]
