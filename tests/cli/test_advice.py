"""The mistakes that new users make most, and the advice that each gets."""

import io
import pickle
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import tensorwright as tw
from tests.support.cli import tensorwright
from tests.support.models import DIGITS


@pytest.mark.parametrize("source", ["owner/Mini-0.5B", "https://hub.example/owner/Mini-0.5B/"])
def test_a_repositorys_name_or_page_gets_its_address(source):
    with pytest.raises(tw.ModelError, match=r"write hf://owner/Mini-0\.5B\.$"):
        tw.load(source)
    assert "hf://owner/Mini" in tensorwright("serve", source, "--http-port=0", "--grpc-port=0").err


@pytest.mark.parametrize("source", ["owner/model.onnx", "models/absent", "../absent"])
def test_a_mistyped_path_does_not(source, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "models").mkdir()
    with pytest.raises(tw.ModelError, match=r"No such file or directory\.$"):
        tw.load(source)


@pytest.mark.parametrize(
    ("value", "words"),
    [
        (float("nan"), 'missing text is ""'),
        (None, 'missing text is ""'),
        (Image.new("RGB", (2, 2)), "its file's bytes"),
        (io.BytesIO(), r"file\.read"),
        (iter(x for x in "a"), r"list\(value\)"),
        (Path("photo.jpg"), "read_bytes"),
    ],
)
def test_what_is_not_text_gets_the_way_to_give_it(value, words):
    signature = tw.Signature([tw.Field("text", tw.String, ["n"])], [])
    with pytest.raises(tw.DTypeError, match=words):
        signature.check({"text": ["a", value]})


def test_a_files_bytes_may_be_in_any_buffer_but_not_decoded():
    signature = tw.Signature([tw.Field("image", tw.String, ["n"])], [])
    files = signature.check({"image": [bytearray(b"a\0"), memoryview(b"bc"), b"d"]})
    assert files["image"].data.tolist() == [b"a\0", b"bc", b"d"]
    for decoded in (Image.new("RGB", (2, 2)), [np.zeros(9, np.float32)]):
        with pytest.raises(tw.DTypeError, match=r"file's bytes|bytes of its file"):
            signature.check({"image": decoded})


def test_each_way_to_score_points_to_the_one_that_takes_what_it_got():
    frame = pd.DataFrame({"pixels": [[0.0] * 64]})
    with tw.Session(DIGITS) as session, tw.batch.Predictor(session) as predictor:
        for call, words in (
            (lambda: session.run(frame), "Predictor"),
            (lambda: session.map(frame), "Predictor"),
            (lambda: pickle.dumps(session), "Predictor"),
            (lambda: tw.batch.run(session, frame, "out.csv"), "Predictor"),
            (lambda: predictor.predict("in.csv"), r"batch\.run"),
            (lambda: predictor.predict(frame.pixels), "to_frame"),
            (lambda: session.run({"pixels": None}), "None leaves one out"),
            (lambda: tw.batch.Predictor(DIGITS, contribution=True), "mean 'contributions'"),
        ):
            with pytest.raises(tw.InputError, match=words):
                call()
        assert len(predictor.predict(frame.pixels.to_frame())) == 1
        assert len(predictor.predict([dict(frame.iloc[0])])) == 1


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("tree\nversion=v4\n" * 99, r"^Cannot load tree: .* text\.encode"),
        (Path("hf://owner/repo"), "as a str"),
        ("customers.csv", "model comes first"),
        (Path(__file__).parents[1] / "fixtures/whisper/model.safetensors", "Name the folder"),
    ],
    ids=["text", "address", "table", "weights"],
)
def test_what_is_not_a_models_path_is_recognised(source, words):
    with pytest.raises(tw.ModelError, match=words):
        tw.load(source)


def test_tokenizers_1_gets_the_command_that_replaces_it(monkeypatch):
    monkeypatch.setattr("tokenizers.Tokenizer", type("Tokenizer", (), {}))
    sample = Path(__file__).parents[1] / "fixtures" / "host-ops-2-sparse.onnx"
    with pytest.raises(tw.Error, match=r"before 1\.0.*tensorwright\[text\]"):
        tw.Session(sample.read_bytes()).run({"text": ["a"]})


@pytest.mark.parametrize("value", [Path("0.png"), Image.new("RGB", (2, 2))], ids=["path", "PIL"])
def test_a_column_of_paths_or_pictures_gets_the_way_to_give_them(value):
    image = tw.placeholder(tw.String, ["n"], "image")
    model = tw.Model.from_outputs({"pixels": tw.image.decode(image, size=(2, 2))})
    with tw.batch.Predictor(model) as predictor, pytest.raises(tw.DTypeError, match="read_bytes"):
        predictor.predict({"image": [value]})


def test_a_missing_column_is_not_mistaken_for_an_unlike_one_or_for_another_inputs():
    kids, first, second = (tw.placeholder(tw.Float64, ["n"], x) for x in ("kids", "lag_1", "lag_2"))
    with tw.batch.Predictor(tw.Model.from_outputs({"y": kids + first + second})) as predictor:
        for columns, words in (
            ("id lag_1 lag_2", r"'kids'\. The columns"),
            ("kids lag_2", r"'lag_1'\. The columns"),
            ("kid lag_1 lag_2", "Did you mean 'kid'"),
        ):
            with pytest.raises(tw.InputError, match=words):
                predictor.predict({name: [1.0] for name in columns.split()})


def test_arguments_of_another_kind_get_the_right_form(tmp_path):
    output = tmp_path / "out.csv"
    pd.DataFrame({"pixels": [1]}).to_json(columns := tmp_path / "columns.json")
    for call, words in (
        (lambda: tw.batch.Predictor(DIGITS, inputs=["a", "b"]), "inputs such as"),
        (lambda: tw.batch.Predictor(DIGITS, keep=None), "keep to be a list"),
        (lambda: tw.batch.run(DIGITS, [{"pixels": 1}], output), "Predictor"),
        (lambda: tw.batch.run(DIGITS, "in.csv", None), "paths or URLs"),
        (lambda: tw.batch.run(DIGITS, "in.xlsx", output, sheet=1), "sheet's title"),
        (lambda: tw.batch.run(DIGITS, columns, output), "orient='records'"),
    ):
        with pytest.raises(tw.Error, match=words):
            call()


def test_a_missing_extra_names_the_others_that_are_missing(monkeypatch):
    for module in ("filelock", "tokenizers", "python_calamine"):
        monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ImportError, match=r"\[batch\].*\n.*text for .*excel for workbooks\.$"):
        tw.batch.run(DIGITS, "in.csv", "out.csv")
