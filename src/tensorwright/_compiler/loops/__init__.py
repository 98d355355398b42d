"""Fused loops for element-wise arithmetic, indexing and reductions over tensors of known shapes.

A `lazy` tensor holds an expression for its elements, so `(x * 2 + 1).transposed([1, 0])` moves no
data. Storing it makes one loop; `tiling` fits that loop to its memory, which gives a `kernel_spec`
with no sizes in it; `codegen` writes the spec's assembly; and a `schedule` runs the loops in order.
"""
