"""The public functions on outputs, one file a family.

A function checks its arguments with the helpers in `arguments`, and then builds primitives or calls
other functions. For example, `tw.stack([a, b])` is no primitive: it adds an axis to each operand
and joins them with `concat`. So it needs no shape rule, lowering or gradient of its own.
"""
