"""The mistakes that new users make most, and the advice that each gets."""

from pathlib import Path

import pytest

import tensorwright as tw
from tests.support.cli import tensorwright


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
        ({"role": "user"}, "json.dumps"),
        (Path("photo.jpg"), "read_bytes"),
    ],
)
def test_what_is_not_text_gets_the_way_to_give_it(value, words):
    signature = tw.Signature([tw.Field("text", tw.String, ["n"])], [])
    with pytest.raises(tw.DTypeError, match=words):
        signature.check({"text": ["a", value]})
