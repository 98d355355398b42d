"""Tree and linear models as their libraries hold them, read into standard ONNX.

1. `loading` tells whose object or file it has, and calls that library's reader: `lightgbm`,
   `xgboost`, `catboost` or `sklearn`. `pipelines` reads the steps in front of any of them.
2. Each reader gives a `Trained` (`trained.py`): its `columns`, its trees in one plain form, and
   its `links`. A library's habits end here.
3. `folding` moves what it can of the columns' steps into the trees' thresholds.
4. `scoring` states the computation once, as calls of ONNX operators. `writing` turns those calls
   into a model, and `checking` runs them in NumPy, to compare with a live object's own answers.

So with a `StandardScaler` in front of XGBoost, the test `float32((x - 40) / 8) < 0.5` becomes
`x <= t` on the user's own float64, for the largest `t` that passes.
"""

from tensorwright._sources.trees.contributions import with_contributions
from tensorwright._sources.trees.loading import (
    SUFFIXES,
    from_file,
    from_object,
    is_trained,
    is_tree_file,
)

__all__ = [
    "SUFFIXES",
    "from_file",
    "from_object",
    "is_trained",
    "is_tree_file",
    "with_contributions",
]
