"""A scaler in front of trees rounds as it did in training, in float32 or in float64."""

import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from sklearn import ensemble, linear_model, preprocessing
from sklearn.base import clone
from sklearn.compose import ColumnTransformer, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from tests.trees.frames import agrees

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
RANDOM, SHAPE = np.random.default_rng(0), (800, 4)
VALUES = {
    "counts": RANDOM.integers(0, 30, SHAPE),
    "tenths": RANDOM.normal(5, 1, SHAPE).round(1),
    "continuous": RANDOM.normal(40, 12, SHAPE),
}
XGBOOST = xgboost.XGBRegressor(n_estimators=5, n_jobs=1)
FOREST = ensemble.RandomForestRegressor(2, random_state=0)
HISTOGRAMS = ensemble.HistGradientBoostingRegressor(max_iter=3)
LIGHTGBM = lightgbm.LGBMRegressor(n_estimators=4, n_jobs=1, verbose=-1)


def check(rows, *steps):
    """Train on half of the rows, and score them all."""
    target = np.sin(np.nan_to_num(np.asarray(rows)[:400, :4].astype(float)) * 3).sum(axis=1)
    agrees(clone(make_pipeline(*steps)).fit(rows[:400], target), rows, tolerance=1e-5)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("values", VALUES)
@pytest.mark.parametrize(
    "estimator",
    [XGBOOST, *(pytest.param(x, marks=pytest.mark.slow) for x in (FOREST, HISTOGRAMS, LIGHTGBM))],
    ids=lambda x: type(x).__name__,
)
def test_the_thresholds_show_a_standard_scalers_type(estimator, values, dtype):
    check(VALUES[values].astype(dtype), StandardScaler(), estimator)


@pytest.mark.parametrize(
    "scaler",
    [
        preprocessing.MinMaxScaler((0.1, 0.9), clip=True),
        preprocessing.RobustScaler(),
        preprocessing.RobustScaler(with_centering=False),
        preprocessing.MaxAbsScaler(),
    ],
    ids=str,
)
def test_other_scalers(scaler):
    check(VALUES["continuous"].astype("float32"), scaler, HISTOGRAMS)


def test_an_imputer_shows_what_the_thresholds_do_not():
    rows = (VALUES["counts"] * np.pi).astype("float32")
    rows[::9, 0] = np.nan
    check(rows, SimpleImputer(), StandardScaler(), FOREST)


def test_each_scaler_of_a_frame_has_its_own_type():
    rows = pd.DataFrame(VALUES["tenths"], columns=[*"abcd"]).astype({"a": "f4", "b": "f4"})
    rows = rows.assign(city=np.resize(["Lima", "Oslo", "Zug"], len(rows)), dropped=1.0)
    rows.loc[::7, "a"] = np.nan
    scalers = (StandardScaler(), ["a", "b"]), (StandardScaler(), ["c", "d"])
    check(rows, make_column_transformer(*scalers, (OneHotEncoder(), ["city"])), XGBOOST)


@pytest.mark.parametrize("step", [StandardScaler(), "passthrough"], ids=str)
def test_a_weight(step):
    front = ColumnTransformer([("all", step, slice(4))], transformer_weights={"all": 0.3})
    check(VALUES["tenths"].astype("float32"), front, XGBOOST)


def test_a_linear_model_needs_no_such_care():
    check(
        VALUES["tenths"].astype("float32"), SimpleImputer(), StandardScaler(), linear_model.Ridge()
    )
