"""What a release pickled still loads, and new pickles do not depend on private modules."""

import pickle
import pickletools
import subprocess
import sys

import pytest

import tensorwright as tw
from tests.support import pickles

STORED = pickle.loads((pickles.FIXTURES / "pickles-1.pickle").read_bytes())


def load(group):
    """The samples of stored data. The file's functions and classes are code, and may move."""
    samples = STORED[group].items()
    return {name: pickle.loads(data) for name, data in samples if name != "served function"}


def test_stored_values_load():
    stored, made = load("values"), pickles.values()
    assert stored == {name: made[name] for name in stored}


def test_stored_models_load():
    stored = load("models")
    for name, model in pickles.models().items():
        assert (stored[name].signature, stored[name].metadata) == (model.signature, model.metadata)
    assert tw.Session(stored["traced model"]).run({"x": [1]})["y"].tolist() == [2]


def test_a_stored_error_and_graph_load():
    stored = load("others")
    assert repr(stored["error"]) == "ShapeError('cause')"
    assert isinstance(stored["empty graph"], tw.Graph)


def test_a_stored_predictor_and_the_later_members_of_a_field_load():
    predictor, fields = pickle.loads((pickles.FIXTURES / "pickles-2.pickle").read_bytes())
    with predictor:
        assert predictor.predict([{"id": "a", "n": 1}]) == [{"id": "a", "y": 2}]
    assert fields == [
        tw.Field("prompt_name", tw.String, ["n"], categories=["query"], broadcasts=True),
        tw.Field("start", tw.Int64, ["n", "longest"], count="count"),
    ]


def modules_named(data):
    words = {word for _, word, _ in pickletools.genops(data) if isinstance(word, str)}
    return {word for word in words if word.startswith("tensorwright")}


def test_new_pickles_name_nothing_private():
    with pytest.raises(tw.DTypeError) as caught:
        _ = tw.String.max
    values = pickles.values()
    data = pickle.dumps([values, pickles.models(), caught.value, tw.batch.Predictor])
    assert modules_named(data) == {"tensorwright", "tensorwright.batch"}
    assert pickle.loads(data)[0] == values


def test_a_program_need_not_name_a_class_to_pickle_its_instances():
    code = """
import pickle, sys
from tensorwright import Int8, Model, placeholder, tensor
model = Model.from_outputs({"y": placeholder(Int8, [], "x") + 1})
sys.stdout.buffer.write(pickle.dumps([model, model.signature, tensor([1.5]), tensor([1]).shape]))
"""
    data = subprocess.check_output([sys.executable, "-c", code])
    assert modules_named(data) == {"tensorwright"}
    model, signature, *_ = pickle.loads(data)
    assert model.signature == signature
