"""The closed set of operations, each with its rules side by side.

For example, `movement.Transpose((1, 0))` has three methods. `infer` turns the `Spec` of a
`float32[n, 3]` into that of a `float32[3, n]`. `compute` is NumPy's `transpose`, which folds
constants. `lower` writes one ONNX `Transpose` node, through the helpers in `lowering`.
"""
