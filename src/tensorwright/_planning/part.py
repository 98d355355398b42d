"""`Part`: what a session's `backend` lists."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Part:
    """A piece of a model that one engine runs."""

    engine: str
    """The engine's name."""
    native: object
    """The engine's own object, such as an `InferenceSession` or a `CompiledModel`."""
    nodes: tuple[str, ...] = field(default=(), repr=False)
    """The names of its nodes. One that the planner added has the original's name, `~` and more."""
