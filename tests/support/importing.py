"""Running a model through the importer and the interpreter, with no engine."""

from pathlib import Path

import numpy as np

import tensorwright as tw
from tensorwright._convert.importing import import_model
from tensorwright._graph.interpreter import interpret

TINY = Path(__file__).parents[1] / "fixtures" / "exports"


def interpreted(model, feeds, *, float64=False, may_assume=False):
    """Each output by name. Raises `RunError` at an opaque op."""
    graph = import_model(tw.load(model)._ir, may_assume=may_assume)
    shapes = {name: np.shape(value) for name, value in feeds.items()}
    assert graph.first_unmet(graph.bind(shapes.items())) is None
    given = {graph.inputs[name]: value for name, value in feeds.items()}
    results = interpret(list(graph.outputs.values()), given, float64=float64)
    return dict(zip(graph.outputs, results, strict=True))
