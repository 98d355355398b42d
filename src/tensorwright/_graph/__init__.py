"""Graphs of typed operations."""

from tensorwright._graph.graph import Graph
from tensorwright._graph.op import Input, Op
from tensorwright._graph.output import Output
from tensorwright._graph.output_like import OutputLike
from tensorwright._graph.scopes import device, name_scope
from tensorwright._graph.sparse import OutputIndexedSlices, SparseOutput

__all__ = [
    "Graph",
    "Input",
    "Op",
    "Output",
    "OutputIndexedSlices",
    "OutputLike",
    "SparseOutput",
    "device",
    "name_scope",
]
