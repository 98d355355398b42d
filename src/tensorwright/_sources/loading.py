"""`load`: a model from wherever the user keeps it."""

import copyreg
from typing import Unpack

from tensorwright._model import Model
from tensorwright._sources.opening import Source
from tensorwright._sources.options import ModelKeywords, ModelOptions


def load(source: "Model | Source", **model_options: Unpack[ModelKeywords]) -> Model:
    """Load an ONNX model from a path, bytes, a `ModelProto` or `"hf://owner/repo/path.onnx"`.

    A trained LightGBM, XGBoost, CatBoost or scikit-learn object loads too, as does a file that its
    library saved (`.txt`, `.json`, `.ubj` or `.cbm`). It has one input for each feature, and gives
    its library's answers or is refused.

    External data is read on demand, from the model's own folder only. A whole repository,
    `"hf://owner/repo"`, or a folder is loaded by `tw.pretrained`.

    `model_options` are the arguments of `tw.pretrained`, of which `long_text` and `defaults` also
    change a saved model, and `contributions=True` for trees. One that does not apply is an error.
    """
    return ModelOptions(**model_options).make(source)


# A model is pickled as its ONNX bytes, so a pickle names only the public `load`.
copyreg.pickle(Model, lambda model: (load, (model.to_bytes(),)))
