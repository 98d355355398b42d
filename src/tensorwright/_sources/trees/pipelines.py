"""A live object of any of the libraries, with the pipeline in front of it."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from types import ModuleType
from typing import Any

import numpy as np

from tensorwright._base.errors import ModelError
from tensorwright._sources.trees import catboost, lightgbm, sklearn, xgboost
from tensorwright._sources.trees.columns import Swap
from tensorwright._sources.trees.precision import settled
from tensorwright._sources.trees.trained import Trained, plain_columns
from tensorwright._sources.trees.transformers import check_supported, transformed

_READERS = {"lightgbm": lightgbm, "xgboost": xgboost, "catboost": catboost, "sklearn": sklearn}


def read_object(whole: Any) -> tuple[Trained, Callable[[Any], Mapping[str, Any]]]:
    """The model, and a function that gives the object's own outputs under our names."""
    estimator, front = whole, []
    while True:
        _check_fitted(estimator)
        reader = _reader(estimator)
        if type(estimator).__name__ == "Pipeline":
            front += [step for _, step in estimator.steps[:-1]]
            estimator = estimator.steps[-1][1]
        elif hasattr(estimator, "best_estimator_"):  # A search for settings.
            estimator = estimator.best_estimator_
        else:
            break
    trained: Trained = reader.read_object(estimator)
    if front := [step for step in front if not isinstance(step, str | None)]:
        trained = _behind(front, trained, blanks_sparse_zeros=reader is xgboost)
        trained = settled(trained, estimator)
    if type(estimator).__name__ in ("Booster", "CatBoost"):
        return trained, partial(_raw_answers, trained, partial(reader.answers, estimator))
    return trained, partial(_answers, trained, whole)


def _reader(estimator: Any) -> ModuleType:
    """A class of the user's own may predict in any way."""
    kind = type(estimator)
    if (reader := _READERS.get(kind.__module__.partition(".")[0])) is None:
        raise ModelError(
            f"{kind.__name__} is not one of the classes of LightGBM, XGBoost, CatBoost or "
            "scikit-learn."
        )
    if not hasattr(estimator, "predict") or kind.__name__ == "CVBooster":
        raise ModelError(f"A {kind.__name__} is not one trained model that can predict.")
    return reader


def _check_fitted(estimator: Any) -> None:
    if hasattr(estimator, "is_fitted"):
        is_fitted = estimator.is_fitted()
    elif hasattr(estimator, "__sklearn_is_fitted__"):
        is_fitted = estimator.__sklearn_is_fitted__()
    else:
        is_fitted = not hasattr(estimator, "fit") or any(x.endswith("_") for x in vars(estimator))
    if not is_fitted:
        raise ModelError(f"The {type(estimator).__name__} is not trained. Call its fit first.")


def _behind(front: list[Any], trained: Trained, *, blanks_sparse_zeros: bool) -> Trained:
    check_supported(front[0])
    names = sklearn.names_of(front[0])
    columns, is_sparse = plain_columns(names if isinstance(names, int) else len(names)), False
    for step in front:
        columns, is_sparse = transformed(step, columns), _gives_sparse(step, is_sparse)
    if len(columns) != trained.feature_count:
        raise ModelError(
            f"Its steps give {len(columns)} columns, and its estimator takes "
            f"{trained.feature_count}."
        )
    if is_sparse and blanks_sparse_zeros:  # XGBoost takes what a matrix does not store for missing.
        columns = [column.then(Swap(0.0, math.nan)) for column in columns]
    behind = [columns[own.feature].then(*own.steps) for own in trained.columns]
    return replace(trained, names=names, columns=behind)


def _gives_sparse(step: Any, takes_sparse: bool) -> bool:
    if hasattr(step, "steps"):
        for _, inner in step.steps:
            takes_sparse = _gives_sparse(inner, takes_sparse)
        return takes_sparse
    if hasattr(step, "transformer_list"):
        return any(_gives_sparse(inner, takes_sparse) for _, inner in step.transformer_list)
    return bool(getattr(step, "sparse_output_", getattr(step, "sparse_output", takes_sparse)))


def _answers(trained: Trained, estimator: Any, rows: Any) -> dict[str, Any]:
    if trained.classes is None:
        return {"prediction": estimator.predict(rows)}
    shares = {} if trained.link is None else {"probabilities": estimator.predict_proba(rows)}
    return shares | {"label": estimator.predict(rows)}


def _raw_answers(
    trained: Trained, predict: Callable[[Any], dict[str, Any]], rows: Any
) -> dict[str, Any]:
    """A library's own class calls everything a score, and gives only one for two classes."""
    answers = predict(rows)
    if (scores := answers.pop("scores", None)) is None:
        return answers
    if trained.classes is None:
        return {"prediction": scores}
    return {"probabilities": np.column_stack([1 - scores, scores]) if scores.ndim == 1 else scores}
