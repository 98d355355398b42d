"""`Part`: one piece of a session's backend."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Part:
    """A piece of a model that one engine runs."""

    engine: str
    """The engine's name."""
    native: object
    """The engine's own object, such as an `InferenceSession` or a `CompiledModel`."""
