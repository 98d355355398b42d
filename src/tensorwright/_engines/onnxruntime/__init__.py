"""ONNX Runtime, the default engine.

It is given any node that it has a kernel for (`kernels`), unless that kernel is known to be wrong
(`capabilities`). Faults that a few more nodes can mend are mended (`repairs`, `hazards`). Its graph
optimisers are off, but for those that tests have shown to be right (`optimizers`).

For example, take `MatMul(Transpose(x), v)`. Both nodes have sound kernels, so neither is refused.
One optimiser would fold the transpose into the product, which is wrong when `v` is a vector. So
`engine` compiles this model with that optimiser off, for the device that `providers` finds, and
`session` runs it.
"""
