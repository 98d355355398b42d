"""Programs and files made with a release keep working."""

import inspect
from pathlib import Path

import numpy as np

import tensorwright as tw
from tests.support import surface

FIXTURES = Path(__file__).parents[1] / "fixtures"


def test_the_public_surface_is_the_recorded_one():
    """A line may be added, or gain an optional parameter. Any other change breaks a program."""
    assert list(surface.lines()) == (FIXTURES / "public-api.txt").read_text().splitlines()


def test_everything_public_has_a_docstring():
    def documentable(value):
        return callable(value) or isinstance(value, property | classmethod | staticmethod)

    bare = [
        path
        for path, value in surface.members()
        if (documentable(value) or inspect.ismodule(value)) and not value.__doc__
    ]
    assert bare == []


def test_a_model_saved_in_format_1_still_opens_whole():
    model = tw.load(FIXTURES / "model-1.onnx")
    assert model.metadata == {"author": "tests"}
    assert model.signature == tw.Signature(
        [
            tw.Field("z", tw.Complex64, ["n"]),
            tw.Field("q", tw.QInt8, ["n"]),
            tw.Field("handle", tw.Resource, []),
        ],
        [
            tw.Field("square", tw.Complex64, ["n"]),
            tw.Field("flipped", tw.QInt8, ["n"]),
            tw.Field("same", tw.Resource, []),
        ],
    )
    handle = object()
    result = tw.Session(model).run({"z": [1j, 1 + 2j], "q": [3, -4], "handle": handle})
    assert result["square"].tolist() == [-1, -3 + 4j]
    assert result["flipped"] == tw.tensor([-4, 3], tw.QInt8)
    assert result["same"].item() is handle


def test_a_classifier_saved_in_format_1_keeps_its_labels():
    model = tw.load(FIXTURES / "classifier-1.onnx")
    labels = model.signature.outputs["output_probability"].labels
    assert labels == ("setosa", "versicolor", "virginica")
    result = tw.Session(model).run({"X": [[5.1, 3.5, 1.4, 0.2]]})
    assert (
        labels[np.argmax(result["output_probability"])] == result["output_label"].item() == "setosa"
    )
