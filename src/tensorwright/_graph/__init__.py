"""Graphs of typed operations.

An `Output` is one result of one `Op`, and an op belongs to one `Graph`. Each op holds a primitive,
which has its rules. `output.build` is the one place where an op is made: it asks the primitive for
the results' types and shapes, and adds the op to the graph that `graph.graph_for` picks.

>>> import tensorwright as tw
>>> y = tw.placeholder(tw.Float32, ["n", 3], "x") * 2
>>> y.op, [operand.op.type for operand in y.op.inputs]
(<Op Multiply = Multiply(x:0, Constant:0)>, ['Placeholder', 'Constant'])
"""

from tensorwright._graph.graph import Graph
from tensorwright._graph.op import Input, Op
from tensorwright._graph.output import Output
from tensorwright._graph.output_like import OutputLike
from tensorwright._graph.scopes import device, name_scope
from tensorwright._graph.sparse import OutputIndexedSlices, SparseOutput
from tensorwright._graph.variable import Variable

__all__ = [
    "Graph",
    "Input",
    "Op",
    "Output",
    "OutputIndexedSlices",
    "OutputLike",
    "SparseOutput",
    "Variable",
    "device",
    "name_scope",
]
