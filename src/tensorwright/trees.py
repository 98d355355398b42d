"""Tree models. `tw.load` reads them as LightGBM, XGBoost, CatBoost and scikit-learn hold them."""

from tensorwright._sources.trees import with_contributions

__all__ = ["with_contributions"]
