"""Passes over the compiler's graph, one to a file. None changes the graph that it is given.

`network.py` runs them in order. Most map outputs to new outputs:

>>> from tensorwright._compiler.graph.building import apply, number
>>> from tensorwright._compiler.graph.nodes import Input
>>> from tensorwright._compiler.llvm.types import FLOAT32
>>> from tensorwright._compiler.passes.simplify import simplify
>>> x = Input((), ("tokens", 8), FLOAT32, "x")
>>> simplify({"y": apply("Pow", apply("Multiply", x, number(1)), number(2))})
{'y': Map['Multiply'] float32['tokens', 8]}
"""
