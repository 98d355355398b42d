"""Which part of a model the compiler takes, and which engine runs each of the rest.

`compiling.compile_program` is the way in. The compiler `claims` regions, `selection` keeps those
that pay by the rule in `costs`, and the `planner` gives every other node to an engine that computes
it correctly. `plans` holds the result, and makes another plan for a call that needs one.

For example, take `y = Neg(Pow(x, x))` on a few int64 numbers. No region pays. ONNX Runtime computes
integer powers in float64 and OpenVINO in 32 bits, so both refuse `Pow`, and no rewrite helps. The
plan has two parts: `Pow` on the reference engine, then `Neg` on ONNX Runtime. Its `explain()`
quotes both refusals.
"""
