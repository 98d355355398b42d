"""What jobs and servers need to know of a model's graph.

The start-up cache keeps each answer, so a second job on a model imports neither it nor ONNX.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from tensorwright._model import Model
from tensorwright._tensor import Field

if TYPE_CHECKING:
    from tensorwright._tables.tracing import Place


def encoded_values(model: Model) -> dict[Place, list[Any]]:
    """The keys of the encoders that each place reaches."""

    def find() -> dict[Place, list[Any]]:
        from tensorwright._tables import tracing

        return tracing.encoded_values(model)

    return model._kept("encoded values", find)


def converted_tree_features(model: Model) -> set[str | Place]:
    """The whole inputs, and the places in others, that reach a converter's trees as they are."""

    def find() -> set[str | Place]:
        from tensorwright._tables import tracing

        return tracing.converted_tree_features(model)

    return model._kept("converted tree features", find)


def classes_of(model: Model | None, field: Field) -> Sequence[object] | None:
    """What each position of an output's last axis stands for, if it has one for each class."""
    if field.labels or model is None or field.dtype._kind != "float" or field.shape.rank != 2:
        return field.labels

    def find() -> Sequence[object] | None:
        from tensorwright._tables import classes

        return classes.classes_of(model, field)

    return model._kept(("classes", field.name), find)


def media_inputs(model: Model | None) -> dict[str, set[str]]:
    """The inputs that take the bytes of `"pictures"`, and those of `"audio"`."""
    if model is None:
        return {}

    def find() -> dict[str, set[str]]:
        from tensorwright._onnx.host_ops import audio_inputs, picture_inputs

        graph = model._ir.graph
        return {"pictures": picture_inputs(graph), "audio": audio_inputs(graph)}

    return model._kept("media inputs", find)


def has_steady_cost(model: Model) -> bool:
    """Whether no input's values can change how much work the model does."""

    def find() -> bool:
        from tensorwright._onnx import cost

        return cost.has_steady_cost(model._ir, model.signature)

    return model._kept("steady cost", find)
