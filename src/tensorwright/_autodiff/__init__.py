"""Reverse-mode differentiation of a graph. A gradient is more ops in that same graph.

`backward` visits the ops from the newest to the oldest. Each result has a cotangent, which is the
gradient of the final sum with respect to it, and `rules` says what that adds to the cotangent of
each operand. A branch is differentiated inside a new `cond`, on a `replay` of its ops. A called
model is imported into the primitives, and `calls` lets the rules read its inner values.

>>> import tensorwright as tw
>>> x = tw.placeholder(tw.Float32, [2], "x")
>>> tw.evaluate(tw.gradients(x * x, x), {x: [3, 4]}).tolist()
[6.0, 8.0]
"""
