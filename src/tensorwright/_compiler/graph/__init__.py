"""The compiler's own form of a network: few kinds of node, and every size an expression.

`translation` makes it from the imported primitives. A reshape that only adds axes, a transpose, a
slice and a broadcast all become one `View`, so that exporters' spellings of one thing look alike.

>>> from tensorwright._compiler.graph import building
>>> from tensorwright._compiler.graph.nodes import Input
>>> from tensorwright._compiler.llvm.types import FLOAT32
>>> x = Input((), (1, "tokens", 8), FLOAT32, "x")
>>> x.shape
('tokens', 8)
>>> building.transposed(building.transposed(x)) is x
True
"""
