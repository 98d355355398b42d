"""Scoring tables by columns. The `tensorwright batch` command does it for whole files.

>>> import tensorwright as tw
>>> model = tw.Model.from_outputs({"y": tw.placeholder(tw.Int64, ["n"], "x") * 2})
>>> with Predictor(model, keep=["id"]) as predictor:
...     predictor({"id": ["a", "b"], "x": [1, 2]}).to_pydict()
{'id': ['a', 'b'], 'y': [2, 4]}
"""

from tensorwright.batch._predictor import Predictor

Predictor.__module__ = __name__  # Ray pickles the class, and the private module may move.

__all__ = ["Predictor"]
