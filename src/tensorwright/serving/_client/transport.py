"""The errors that pickles from the first release look for in this module."""

from tensorwright.serving._transport.errors import NotOfferedError, NotRunError

__all__ = ["NotOfferedError", "NotRunError"]
