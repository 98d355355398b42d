"""Programs and files made with a release keep working."""

import inspect
from pathlib import Path

import numpy as np
import onnx
import pytest

import tensorwright as tw
from tensorwright._onnx.digest import digest
from tests.support import surface
from tests.support.models import parse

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


def test_a_device_scope_saved_in_format_1_still_holds():
    with pytest.raises(tw.Error, match="gpu:7"):
        tw.Session(FIXTURES / "placed-1.onnx")


def test_a_models_identity_is_its_meaning_and_not_its_encoding():
    def identity(change):
        graph = """(float[n] x) => (float[n] y) <float k = {2}, string s = {"a"}> {
            t = LeakyRelu<alpha = 0.0>(x)
            y = Mul(t, k)
        }"""
        proto = parse(graph)
        change(proto.graph)
        return digest(tw.load(proto)._ir)

    def set_to(owner, name, value):
        return lambda graph: setattr(owner(graph), name, value)

    plain = identity(lambda graph: None)
    same = [
        set_to(lambda graph: graph.node[0], "doc_string", "leaks"),
        lambda graph: graph.value_info.append(onnx.helper.make_tensor_value_info("t", 1, ["n"])),
        lambda graph: graph.initializer[0].CopyFrom(
            onnx.numpy_helper.from_array(np.float32(2), "k")
        ),
    ]
    different = [
        set_to(lambda graph: graph.node[1], "op_type", "Add"),
        set_to(lambda graph: graph.node[0].attribute[0], "f", -0.0),
        set_to(lambda graph: graph.input[0].type.tensor_type.shape.dim[0], "dim_value", 0),
        lambda graph: graph.node[0].ClearField("attribute"),
        lambda graph: graph.node[0].metadata_props.add(key="tensorwright.loaded"),
        lambda graph: graph.initializer[0].float_data.__setitem__(0, 3),
        lambda graph: graph.initializer[1].string_data.__setitem__(0, b"b"),
    ]
    assert {identity(change) for change in same} == {plain}
    assert len({plain, *map(identity, different)}) == len(different) + 1
