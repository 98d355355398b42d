"""The engines that run ONNX, behind one protocol (`protocol.py`).

Each engine has a folder, and answers two questions: which nodes it would get wrong (`refusal`),
and how to compile the others so that they are right (`safeguarded`). Choosing between engines is
the job of `_planning`.

For example, ONNX Runtime refuses an int64 `Pow`, which it would compute in float64. It takes an
int64 `Div`, and adds a few nodes so that `MIN / -1` does not kill the process.

The files beside the folders hold what several engines share.
"""
