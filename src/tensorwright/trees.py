"""Tree models. `tw.load` reads them as LightGBM, XGBoost, CatBoost and scikit-learn hold them."""

from tensorwright._model import Model
from tensorwright._sources import Source, load

__all__ = ["with_contributions"]


def with_contributions(model: "Model | Source") -> Model:
    """The same model, with the output `contributions`: the exact TreeSHAP value of each feature.

    A row has a value for each feature and then `bias`, named in the field's `labels`. They add up
    to its raw score. With more than two classes, or several targets, there is a row for each.
    `model` is a trained object or its library's file, or what `tw.load` made or saved of one.
    """
    return load(model, contributions=True)
