"""The machine code for each kind of step.

A kernel computes one stored node, and the nodes that are inlined into it. `lines` is the general
one. `dense` and `attention` do the heavy work, and compute their epilogues and masks with the same
`elements`. For `gelu(x @ w + b)`, a task of `dense` has the shared `product` routine multiply some
tokens by one panel of `packing`'s weights, and then applies `b` and `gelu` as it stores the sums.

`matmul` multiplies two computed tensors. `convolution`, `winograd` and `depthwise` slide windows,
and `filters` chooses among them.
"""
