import pickle
from pathlib import Path

import numpy as np
import onnx
import pytest
import tokenizers

import tensorwright as tw
from tensorwright import Float32, Output, String
from tensorwright._engines.host import tokenizing
from tests.support import hub
from tests.support.raw_inputs import TEXTS, photo, saved, text_repository, update_json

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.fixture
def tiny(tmp_path):
    return tw.text.Tokenizer(text_repository(tmp_path), max_length=6)


def model_of(tokenizer, *names):
    return tw.Model.from_outputs(tokenizer(*(tw.placeholder(String, ["n"], x) for x in names)))


@pytest.mark.parametrize("engine", ["auto", "host", "onnxruntime", "reference"])
def test_rows_are_cut_and_padded(tiny, engine):
    with tw.Session(model_of(tiny, "text"), engine) as session:
        result = session.run({"text": ["Loud!", "", "A quiet, quiet film."]})
        assert session.backend[0].engine == "host"
        assert session.run({"text": []})["input_ids"].shape[0] == 0
    assert result["input_ids"].tolist() == [
        [2, 8, 9, 3, 0, 0],
        [2, 3, 0, 0, 0, 0],
        [2, 5, 6, 1, 6, 3],
    ]
    assert result["attention_mask"].numpy().sum(axis=1).tolist() == [4, 2, 6]


def test_map_gives_each_row_at_its_own_length(tiny):
    with tw.Session(model_of(tiny, "a", "b")) as session:
        rows = list(session.map([("loud", "films"), ("", "a"), ("a", "a")]))
        with pytest.raises(tw.ShapeError):
            session.run((["a"], ["a", "b"]))
    assert [row["input_ids"].tolist() for row in rows] == [
        [2, 8, 3, 7, 11, 3],
        [2, 3, 5, 3],
        [2, 5, 3, 5, 3],
    ]
    assert rows[0]["token_type_ids"].tolist() == [0, 0, 0, 1, 1, 1]


@pytest.mark.slow
@pytest.mark.parametrize("repository", ["Xenova/all-MiniLM-L6-v2", "FacebookAI/roberta-base"])
def test_long_texts_get_the_librarys_tokens_from_their_beginnings(repository, monkeypatch):
    path = hub.download(f"{repository}/tokenizer.json")
    library = tokenizers.Tokenizer.from_file(path)
    library.no_padding()
    library.enable_truncation(256)
    texts = [*TEXTS, " " * 20_000 + "late words", "a" * 20_000 + " b", "é" * 5001]
    pairs = [(a, b) for a in texts[:1] + texts[7:8] for b in texts[6:]]
    pairs += [(a * 900, b * 900) for a in ("a b ", "extraordinary ") for b in ("x ", "university ")]
    tokenizer, longest = tw.text.Tokenizer(path, max_length=256), []
    with tw.Session(model_of(tokenizer, "a", "b")) as session:
        for pair, row in zip(pairs, session.map(pairs), strict=True):
            assert row["input_ids"].tolist() == library.encode(*pair).ids
    with tw.Session(model_of(tokenizer, "a")) as session:
        for text, row in zip(texts, session.map((text,) for text in texts), strict=True):
            assert row["input_ids"].tolist() == library.encode(text).ids
        encode = tokenizing.Tokenize._encode
        monkeypatch.setattr(
            tokenizing.Tokenize, "_encode", lambda *x: longest.append(len(x[1][0])) or encode(*x)
        )
        session.run({"a": ["word " * 10**6]})
    assert max(longest) < 10_000


@pytest.mark.parametrize(
    ("repository", "files"),
    [
        ("cross-encoder/ms-marco-MiniLM-L6-v2", ["vocab.txt"]),
        ("FacebookAI/roberta-base", ["vocab.json", "merges.txt"]),
    ],
)
def test_a_bare_vocabulary_gives_what_tokenizer_json_does(tmp_path, repository, files):
    for name in ["config.json", *files]:
        data = Path(hub.download(f"{repository}/{name}")).read_bytes()
        (tmp_path / name).write_bytes(data.replace(b"\n", b"\r\n"))
    whole = tokenizers.Tokenizer.from_file(hub.download(f"{repository}/tokenizer.json"))
    texts = tw.constant(TEXTS)
    built, given = (tw.evaluate(tw.text.Tokenizer(x, 64)(texts, texts)) for x in (tmp_path, whole))
    assert built == given


def test_it_works_anywhere_in_a_graph(tiny):
    def count(text: Output[String], flag: Output[tw.Boolean]) -> dict[str, Output[tw.Int64]]:
        def tokens(x):
            return tw.sum(tiny(x)["attention_mask"], axis=1)

        prompted = tw.onnx.op("StringConcat", "a ", text)[0].expect(String)
        return {
            "prompted": tokens(prompted),
            "first": tokens(text[:1]),
            "constant": tokens(tw.constant(["loud"])),
            "branch": tw.cond(flag, lambda: tokens(text), lambda: tokens(text) * 0),
        }

    with tw.Session(tw.trace(count, shapes={"text": ["n"], "flag": []})) as session:
        result = session.run({"text": ["film", ""], "flag": True})
    found = {name: x.tolist() for name, x in result.items()}
    assert found == {"prompted": [4, 3], "first": [3], "constant": [3], "branch": [3, 2]}


@pytest.mark.parametrize("reads_mask", [False, True])
def test_code_that_sees_padding_still_gives_each_row_its_own_answer(tiny, reads_mask):
    def mean(text: Output[String], shift: Output[Float32]) -> Output[Float32]:
        tokens = tiny(text)
        ids = tokens["input_ids"] * tokens["attention_mask"] if reads_mask else tokens["input_ids"]
        return tw.mean(ids.cast(Float32), axis=1) + shift

    rows = [("loud !", 1.0), ("", 2.0), ("a", 3.0)]
    with tw.Session(tw.trace(mean, shapes={"text": ["n"], "shift": ["n"]})) as session:
        found = [row["output"].item() for row in session.map(rows)]
    np.testing.assert_allclose(found, [22 / 4 + 1, 5 / 2 + 2, 10 / 3 + 3], rtol=1e-6)


def test_bytes_that_are_not_text_fail_their_row(tiny):
    with tw.Session(model_of(tiny, "text")) as session:
        rows = session.map([("a",), (b"caf\xe9",)])
        assert next(rows)["input_ids"].tolist() == [2, 5, 3]
        with pytest.raises(tw.InputError, match="Row 1: Expected UTF-8 text, but byte 3 is 0xe9"):
            next(rows)


def test_mistakes_are_named(tiny, tmp_path):
    with pytest.raises(tw.ShapeError, match=r"x\[None\]"):
        tiny(tw.placeholder(String, []))
    with pytest.raises(tw.DTypeError, match="expected strings"):
        tiny(tw.placeholder(Float32, ["n"]))
    with pytest.raises(tw.InputError, match="max_length"):
        tw.text.Tokenizer(tmp_path, max_length=0)
    with pytest.raises(tw.ModelError, match="no room beside 2 special tokens"):
        tw.Session(model_of(tw.text.Tokenizer(tmp_path, max_length=2), "text"))
    with pytest.raises(tw.ModelError, match=r"not in the format of tokenizer.json"):
        tw.text.Tokenizer(tmp_path / "config.json")
    update_json(tmp_path / "tokenizer_config.json", truncation_side="left")
    with pytest.raises(tw.ModelError, match="truncation_side to 'left'"):
        tw.text.Tokenizer(tmp_path)


@pytest.mark.parametrize(
    "settings", [{"unk_token": None}, {"model_max_length": "512"}, {"added_tokens_decoder": [1]}]
)
def test_malformed_settings_are_a_model_error(tiny, tmp_path, settings):
    update_json(tmp_path / "tokenizer_config.json", tokenizer_class="BertTokenizer", **settings)
    with pytest.raises(tw.ModelError, match="malformed"):
        tw.text.Tokenizer(tmp_path)


def test_a_tokenizer_pickles_by_its_public_name(tiny):
    assert b"._" not in pickle.dumps(tiny)
    assert pickle.loads(pickle.dumps(tiny)).max_length == 6


def test_the_kept_sample_of_version_1_runs():
    picture = saved(photo().resize((1, 1)).point(lambda _: 7), "PNG")
    with tw.Session(FIXTURES / "host-ops-1.onnx") as session:
        result = session.run({"query": ["Loud"], "text": ["quiet films!"], "image": [picture]})
    assert result["input_ids"].tolist() == [[2, 8, 3, 6, 7, 3]]
    assert result["token_type_ids"].tolist() == [[0, 0, 0, 1, 1, 1]]
    np.testing.assert_array_equal(result["pixels"], np.full((1, 2, 3, 3), 7, np.uint8), strict=True)


def test_a_later_version_asks_for_an_upgrade():
    proto = onnx.load(FIXTURES / "host-ops-1.onnx")
    next(x for x in proto.opset_import if x.domain == "tensorwright").version = 3
    with pytest.raises(tw.ModelError, match=r"version 3 .* Upgrade"):
        tw.Session(proto)
