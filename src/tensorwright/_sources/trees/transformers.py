"""scikit-learn's imputers, scalers, encoders and selectors, as steps on columns."""

from __future__ import annotations

import importlib
import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tensorwright._base.errors import ModelError, listing
from tensorwright._sources.trees import links
from tensorwright._sources.trees.columns import (
    Add,
    Clip,
    Column,
    Divide,
    Encode,
    Fill,
    Indicate,
    IndicateMissing,
    Multiply,
    Require,
    RoundToFloat32,
    Scale,
    Step,
    Swap,
)

Columns = Sequence[Column]


def transformed(transformer: Any, columns: Columns) -> list[Column]:
    """The columns that a fitted transformer makes of these."""
    if transformer is None or isinstance(transformer, str):
        return [] if transformer == "drop" else list(columns)
    check_supported(transformer)
    return _READERS.get(type(transformer).__name__, _selector)(transformer, columns)


def check_supported(transformer: Any) -> None:
    kind = type(transformer)
    is_listed = kind.__name__ in _READERS or hasattr(transformer, "get_support")
    if not (is_listed and kind.__module__.startswith("sklearn.")):
        raise ModelError(
            f"The step {kind.__name__} is not supported. These are: {listing(_READERS, 20)}. "
            "Apply that step yourself, or write it with tw.trace, and load the steps after it."
        )


def as_accepted(estimator: Any, columns: Columns) -> list[Column]:
    """The columns, which refuse a missing value if the estimator does."""
    if hasattr(estimator, "__sklearn_tags__"):
        allows_nan = estimator.__sklearn_tags__().input_tags.allow_nan
    else:  # Before scikit-learn 1.6.
        allows_nan = estimator._get_tags()["allow_nan"]
    return [column if allows_nan else column.then(Require()) for column in columns]


def _selector(selector: Any, columns: Columns) -> list[Column]:
    return as_accepted(selector, [columns[at] for at in selector.get_support(indices=True)])


def _pipeline(pipeline: Any, columns: Columns) -> list[Column]:
    for _, step in pipeline.steps:
        columns = transformed(step, columns)
    return list(columns)


def _weighted(union: Any, name: str, columns: Columns) -> list[Column]:
    weight = float((union.transformer_weights or {}).get(name, 1))
    if weight <= 0:
        raise ModelError(f"The weight of the step {name!r} is not positive.")
    if weight == 1:
        return list(columns)
    # A weight is a scaler too, and keeps no record of its type.
    arithmetic, scaler = [(Multiply, [weight] * len(columns))], object()
    return _scaled(scaler, columns, arithmetic, None, casts=True)


def _column_transformer(union: Any, columns: Columns) -> list[Column]:
    results = []
    for name, transformer, _ in union.transformers_:
        if chosen := [columns[at] for at in union._transformer_to_input_indices[name]]:
            results += _weighted(union, name, transformed(transformer, chosen))
    return results


def _feature_union(union: Any, columns: Columns) -> list[Column]:
    parts = (_weighted(union, name, transformed(x, columns)) for name, x in union.transformer_list)
    return [column for part in parts for column in part]


def _function(transformer: Any, columns: Columns) -> list[Column]:
    """With no function, it is how a fitted `ColumnTransformer` spells "passthrough"."""
    if transformer.func is not None:
        name = getattr(transformer.func, "__name__", "a function")
        raise ModelError(
            f"The step FunctionTransformer({name}) runs Python code. Apply it yourself, or write "
            "it with tw.trace, and load the steps after it."
        )
    return list(columns)


def _is_blank(value: Any) -> bool:
    """Whether it is one of the ways to spell a missing value, all of which are an empty cell."""
    is_marker = value is None or type(value).__name__ == "NAType"
    return is_marker or bool(value == "" if isinstance(value, str) else value != value)


def _plain(value: Any) -> Any:
    return value if isinstance(value, str) else float(value)


def _simple_imputer(imputer: Any, columns: Columns) -> list[Column]:
    """It drops a column that it never saw a value in."""
    absent, results, texts = imputer.missing_values, [], set()
    was_float32 = imputer._fit_dtype == np.float32
    statistics = imputer.statistics_.astype(np.float32) if was_float32 else imputer.statistics_
    for at, (column, value) in enumerate(zip(columns, statistics, strict=True)):
        if isinstance(value, str):
            texts.add(at)
        elif _is_blank(value):
            continue
        if _is_blank(absent):
            blank = absent if at in texts else math.nan
            results.append(column.then(Fill(_plain(value), blank, was_float32)))
        else:
            results.append(column.then(Require(), Swap(_plain(absent), _plain(value))))
    if imputer.indicator_ is not None:
        results += _missing_indicator(imputer.indicator_, columns, texts)
    return results


def _missing_indicator(indicator: Any, columns: Columns, texts: Any = ()) -> list[Column]:
    absent = indicator.missing_values
    if _is_blank(absent):
        for_numbers: Step = IndicateMissing()
        for_text = Encode({}, 1.0, 0.0, is_text=True, blank=absent)
    else:
        for_numbers = Indicate(_plain(absent))
        for_text = Encode({absent: 1.0}, None, 0.0, is_text=True)
    return [
        columns[at].then(for_text if at in texts else for_numbers) for at in indicator.features_
    ]


def _scaled(
    scaler: Any,
    columns: Columns,
    arithmetic: Sequence[tuple[Callable[[float], Step], Any]],
    statistic: Any,
    *,
    limits: Sequence[float] = (),
    casts: bool = False,
) -> list[Column]:
    """`statistic` has the training data's type. If it `casts`, its operands take the data's."""
    last = [Clip(*map(float, limits))] if getattr(scaler, "clip", False) else []
    was_float32 = None if statistic is None else statistic.dtype == np.float32

    def steps(at: int, kind: Callable[[Any], Any]) -> list[Step]:
        return [*(step(float(kind(x[at]))) for step, x in arithmetic if x is not None), *last]

    results, rounding = [], RoundToFloat32()
    for at, column in enumerate(columns):
        narrow = (x for step in steps(at, np.float32 if casts else float) for x in (step, rounding))
        scale = Scale(scaler, len(columns), (*steps(at, float),), (rounding, *narrow), was_float32)
        results.append(column.then(scale) if scale.in_float64 else column)
    return results


def _subtract(centre: float) -> Step:
    return Add(-centre)


def _standard_scaler(scaler: Any, columns: Columns) -> list[Column]:
    arithmetic = (_subtract, scaler.mean_ if scaler.with_mean else None), (Divide, scaler.scale_)
    release = importlib.import_module("sklearn").__version__.split(".")[:2]
    return _scaled(scaler, columns, arithmetic, None, casts=[*map(int, release)] >= [1, 8])


def _robust_scaler(scaler: Any, columns: Columns) -> list[Column]:
    arithmetic = (_subtract, scaler.center_), (Divide, scaler.scale_)
    return _scaled(scaler, columns, arithmetic, scaler.center_)


def _min_max_scaler(scaler: Any, columns: Columns) -> list[Column]:
    arithmetic = (Multiply, scaler.scale_), (Add, scaler.min_)
    return _scaled(scaler, columns, arithmetic, scaler.data_min_, limits=scaler.feature_range)


def _max_abs_scaler(scaler: Any, columns: Columns) -> list[Column]:
    return _scaled(scaler, columns, [(Divide, scaler.scale_)], scaler.max_abs_, limits=(-1, 1))


def _binarizer(binarizer: Any, columns: Columns) -> list[Column]:
    steps = Require(), Add(-float(binarizer.threshold)), links.is_positive
    return [column.then(*steps) for column in columns]


def _one_hot_encoder(encoder: Any, columns: Columns) -> list[Column]:
    """A category's number is the place of its 1, or -1 if it has none."""
    results, start = [], 0
    for at, width in enumerate(encoder._n_features_outs):

        def place(block: Any, start: int = start, width: int = width) -> Any:
            rows, ones = block[:, start : start + width].nonzero()
            places = np.full(block.shape[0], -1.0)
            places[rows] = ones
            return places[:, None]

        [codes] = _encoded(encoder, at, columns[at], place)
        results += [codes.then(Indicate(float(code))) for code in range(width)]
        start += width
    return results


def _numbering_encoder(encoder: Any, columns: Columns) -> list[Column]:
    """It gives each feature as many numbers as any other."""

    def own(block: Any, at: int) -> Any:
        return block.reshape(len(block), len(columns), -1)[:, at]

    return [
        result
        for at, column in enumerate(columns)
        for result in _encoded(encoder, at, column, lambda block, at=at: own(block, at))  # type: ignore[misc]
    ]


def _encoded(encoder: Any, at: int, column: Column, own: Callable[[Any], Any]) -> list[Column]:
    """Ask the encoder itself for each category, so that all of its options are kept."""
    categories = encoder.categories_[at].tolist()
    known = [x for x in categories if not _is_blank(x)]
    blanks = [x for x in categories if _is_blank(x)]
    last = column.steps[-1] if column.steps else None
    if isinstance(last, Fill) and last.value == "":  # The imputer made them.
        blanks, column = [""], Column(column.feature, column.steps[:-1])
        spelling = last.blank
    else:
        spellings = [*blanks, *([last.blank] if isinstance(last, Fill) else [])]
        if len(spellings) > 1:
            raise ModelError(
                f"Its {type(encoder).__name__} tells {listing(spellings)} apart, and each is an "
                "empty cell. Spell missing values in one way, and train again."
            )
        spelling = spellings[0] if spellings else math.nan
    is_text = any(isinstance(x, str) for x in known)
    unknown = "an unknown category" if is_text else max(map(_number, known), default=0) + 1
    while unknown in known:
        unknown += "?"  # type: ignore[operator]

    def results(values: list[Any]) -> Any:
        rows = np.tile(np.array([x[0] for x in encoder.categories_], object), (len(values), 1))
        rows[:, at] = values
        return own(_transformed_rows(encoder, rows))

    def result_if_taken(value: Any) -> Any:
        try:
            return results([value])[0].tolist()
        except (ValueError, TypeError):
            return None

    table = results(known or blanks)
    others = [result_if_taken(x) for x in (blanks[0] if blanks else math.nan, unknown)]
    encoders = (
        Encode.of(dict(zip(known, numbers, strict=False)), *(x and x[n] for x in others))
        for n, numbers in enumerate(table.T.astype(float).tolist())
    )
    return [column.then(replace(encoder, blank=spelling)) for encoder in encoders]


def _number(category: Any) -> float:
    if not isinstance(category, int | float | np.number | np.bool_):
        raise ModelError(
            f"One of its categories is {category!r:.60}. A feature's categories must be all text "
            "or all numbers: convert the column, and train again."
        )
    return category  # type: ignore[return-value]


def _transformed_rows(encoder: Any, rows: Any) -> Any:
    """As an array or a sparse matrix, whatever `set_output` asked for."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Of unknown categories, and of the lack of names.
        block = encoder.transform(rows)
    return block if hasattr(block, "tocsr") else np.asarray(block)


_READERS: dict[str, Callable[[Any, Columns], list[Column]]] = {
    "Pipeline": _pipeline,
    "ColumnTransformer": _column_transformer,
    "FeatureUnion": _feature_union,
    "FunctionTransformer": _function,
    "SimpleImputer": _simple_imputer,
    "MissingIndicator": _missing_indicator,
    "StandardScaler": _standard_scaler,
    "RobustScaler": _robust_scaler,
    "MinMaxScaler": _min_max_scaler,
    "MaxAbsScaler": _max_abs_scaler,
    "Binarizer": _binarizer,
    "OneHotEncoder": _one_hot_encoder,
    "OrdinalEncoder": _numbering_encoder,
    "TargetEncoder": _numbering_encoder,
}
