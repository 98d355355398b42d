"""Scoring tables by columns. `Predictor` does it for a frame, and `run` for whole files.

>>> import tensorwright as tw
>>> model = tw.Model.from_outputs({"y": tw.placeholder(tw.Int64, ["n"], "x") * 2})
>>> with Predictor(model, keep=["id"]) as predictor:
...     predictor({"id": ["a", "b"], "x": [1, 2]}).to_pydict()
{'id': ['a', 'b'], 'y': [2, 4]}
"""

from tensorwright.batch._predictor import Predictor
from tensorwright.batch._run import run
from tensorwright.batch._summary import Summary

__all__ = ["Predictor", "Summary", "run"]

# Pickles name a class by its module, and the private ones may move.
Predictor.__module__ = Summary.__module__ = run.__module__ = __name__
