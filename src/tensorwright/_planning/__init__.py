"""Which engine runs which part of a model.

No engine computes every operator correctly, so a model is cut into parts, each on an engine that
gets it right. `compiling.compile_program` is the way in, and `planner` describes the stages.

For example, take `y = Neg(Pow(x, x))` on int64. ONNX Runtime computes integer powers in float64 and
OpenVINO in 32 bits, so both refuse `Pow`, and no rewrite helps. The program has two parts: `Pow` on
the reference engine, then `Neg` on ONNX Runtime. Its `explain()` quotes both refusals.
"""
