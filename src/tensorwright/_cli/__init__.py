"""The `tensorwright` command: parse, call the library, print."""

from tensorwright._cli.app import main

__all__ = ["main"]
