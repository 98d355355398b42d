"""The closed set of operations: each one's type rule, shape rule, NumPy meaning and lowering."""
