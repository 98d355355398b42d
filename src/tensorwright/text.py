"""Text, on outputs."""

from tensorwright._sources.tokenizer import Tokenizer

__all__ = ["Tokenizer"]

Tokenizer.__module__ = __name__  # Pickles name a class's module, and the private one may move.
