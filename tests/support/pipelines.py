"""scikit-learn models, exported with the converter's defaults."""

import functools

import numpy as np


@functools.cache
def iris_classifier():
    """A fitted classifier with string labels, its ModelProto, and float32 rows for input `X`."""
    from skl2onnx import to_onnx
    from sklearn.datasets import load_iris
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    iris = load_iris()
    rows = iris.data.astype(np.float32)
    fitted = make_pipeline(StandardScaler(), LogisticRegression()).fit(
        rows, iris.target_names[iris.target]
    )
    return fitted, to_onnx(fitted, rows[:1]), rows
