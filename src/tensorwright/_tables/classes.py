"""The classes of a classifier whose file does not put them in its signature."""

from collections.abc import Iterator, Sequence

import onnx_ir as ir

from tensorwright._model import Model
from tensorwright._onnx.nodes import attribute, constant, operator
from tensorwright._tensor import Field

_SCORES = "probabilit"
"""Every converter has this in the name of a classifier's scores."""


def classes_of(model: Model, field: Field) -> Sequence[object] | None:
    """What each column of an output of floats `[n, width]` stands for, if those are classes."""
    graph, width = model._ir.graph, field.shape[1]
    producer = next(x for x in graph.outputs if x.name == field.name).producer()
    is_softmax = producer is not None and operator(producer) in ("Softmax", "LogSoftmax")
    if not (isinstance(width, int) and width > 1 and (is_softmax or _SCORES in field.name.lower())):
        return None
    stated = {tuple(labels) for labels in _stated_classes(graph) if len(labels) == width}
    return stated.pop() if len(stated) == 1 else range(width)


def _stated_classes(graph: ir.Graph) -> Iterator[Sequence[int | str]]:
    """Those that a classifier's node lists, or that are looked up by the position of a maximum."""
    for node in graph:
        for name in node.attributes:
            if name.startswith("classlabels_"):
                yield attribute(node, name)
        if operator(node) == "ai.onnx.ml.ArrayFeatureExtractor" and (index := node.inputs[1]):
            chooser, table = index.producer(), constant(node.inputs[0])
            if chooser and operator(chooser) == "ArgMax" and table is not None:
                yield [x.decode() if isinstance(x, bytes) else x for x in table.ravel().tolist()]
