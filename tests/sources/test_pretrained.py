import json
import os
import pickle
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest

import tensorwright as tw
from tests.support import hub
from tests.support.cli import tensorwright
from tests.support.raw_inputs import (
    TEXTS,
    photo,
    picture_repository,
    saved,
    text_repository,
    update_json,
)

MINILM = "hf://sentence-transformers/all-MiniLM-L6-v2"
SHORT = ["a quiet film.", "loud!", "", "films " * 99]


def run(model, **inputs):
    with tw.Session(model) as session:
        return {name: x.numpy() for name, x in session.run(inputs).items()}


def test_the_encoder_agrees_with_an_export_and_both_are_compiled():
    hub.download(hub.MINILM)
    exported = tw.pretrained("hf://Xenova/all-MiniLM-L6-v2", pooling="mean", max_length=256)
    found = []
    for model in (MINILM, exported):
        with tw.Session(model) as session:
            found.append(session.run({"text": TEXTS})["embedding"].numpy())
            assert [part.engine for part in session.backend] == ["host", "fused"]
    built, means = found
    np.testing.assert_allclose(built, means / np.linalg.norm(means, axis=1)[:, None], atol=1e-5)
    assert "encoder.layer.0.attention.self.query.weight" in tw.load(MINILM).weights


def test_what_was_loaded_once_loads_offline():
    hub.download(hub.MINILM)
    code = f"import tensorwright as tw; print(tw.load({MINILM!r}))"
    expected = repr(tw.load(MINILM))
    offline = os.environ | {"HF_HUB_OFFLINE": "1"}
    assert (
        subprocess.check_output([sys.executable, "-c", code], env=offline, text=True).strip()
        == expected
    )


@pytest.mark.parametrize("engine", ["auto", "onnxruntime"])
def test_rows_get_one_answer_alone_together_and_from_a_saved_file(tmp_path, engine):
    model = pickle.loads(pickle.dumps(tw.load(text_repository(tmp_path))))
    texts = SHORT * 700
    with tw.Session(model, engine) as session:
        alone = [session.run({"text": [text]})["embedding"].numpy()[0] for text in SHORT] * 700
        np.testing.assert_allclose(session.run({"text": texts})["embedding"], alone, atol=1e-5)
        mapped = [row["embedding"] for row in session.map({"text": text} for text in texts)]
        np.testing.assert_allclose(mapped, alone, atol=1e-5)
        assert "Rows share batches" in session.explain()
        with pytest.raises(tw.InputError, match="Row 2800: Expected UTF-8"):
            session.run({"text": [*texts, b"\xff"]})


def test_extract_gives_the_plain_onnx_behind_the_tokenizer(tmp_path):
    model = tw.load(text_repository(tmp_path))
    names = ["input_ids", "attention_mask", "token_type_ids"]
    data = model.extract(["embedding"], names).to_bytes()
    onnx.checker.check_model(data)
    assert b"Tokenize" not in data and not [
        x for x in onnx.load_from_string(data).opset_import if x.domain
    ]
    tokens = run(model.extract(names), text=SHORT)
    [plain] = onnxruntime.InferenceSession(data).run(None, tokens)
    np.testing.assert_allclose(plain, run(model, text=SHORT)["embedding"], atol=1e-5)


def test_a_pretrained_model_can_be_called_in_a_graph(tmp_path):
    model = tw.load(text_repository(tmp_path))

    def doubled(words: tw.Output[tw.String]) -> tw.Output[tw.Float32]:
        return model({"text": words})["embedding"].expect(tw.Float32) * 2

    with tw.Session(tw.trace(doubled, shapes={"words": ["batch"]})) as session:
        found = [row["output"] for row in session.map((text,) for text in SHORT)]
        assert "Rows share batches" in session.explain()
    np.testing.assert_allclose(found, run(model, text=SHORT)["embedding"] * 2, atol=1e-5)


@pytest.mark.parametrize("goal", ["latency", "throughput"])
def test_tuning_takes_raw_rows(tmp_path, goal):
    model = tw.load(text_repository(tmp_path))
    with tw.Session(model) as session:
        session.tune([{"text": text} for text in SHORT], goal=goal, budget=0.5, verbose=False)
    with tw.Session(model) as session:
        assert f"Tuned for {goal}" in session.explain()


def test_a_classifier_names_its_classes(tmp_path):
    model = tw.pretrained(text_repository(tmp_path, "classification"), long_text="cut")
    result = run(model, text=SHORT)
    assert model.signature.outputs["probabilities"].labels == ("bad", "good")
    assert result["label"].tolist() == [
        ["bad", "good"][x] for x in result["probabilities"].argmax(1)
    ]
    np.testing.assert_allclose(result["probabilities"].sum(axis=1), 1, atol=1e-6)


@pytest.mark.parametrize(
    ("file", "changes", "message"),
    [
        ("sentence_bert_config.json", {"query_length": 32}, "query_length to 32"),
        ("1_Pooling/config.json", {"pooling_mode": "attention"}, "pooling_mode to 'attention'"),
        ("1_Pooling/config.json", {"pooling_mode_new": True}, "pooling_mode_new"),
        ("config_sentence_transformers.json", {"default_prompt_name": "q"}, "default_prompt_name"),
        ("config.json", {"max_position_embeddings": None}, "Give max_length"),
        ("config.json", {"model_type": "albert"}, "no tokenizer.json"),
        ("tokenizer_config.json", {"model_max_length": "long"}, "malformed"),
    ],
)
def test_a_setting_that_is_not_implemented_is_refused_by_name(tmp_path, file, changes, message):
    update_json(text_repository(tmp_path) / file, **changes)
    with pytest.raises(tw.ModelError, match=message):
        tw.load(tmp_path)


def test_what_is_not_stated_is_asked_for(tmp_path):
    folder = text_repository(tmp_path)
    with pytest.raises(tw.InputError, match="takes 40 tokens at most"):
        tw.pretrained(folder, max_length=41)
    (folder / "modules.json").write_text(json.dumps([{"type": "their.Code", "path": ""}]))
    with pytest.raises(tw.ModelError, match=r"type to 'their.Code'"):
        tw.load(folder)
    (folder / "modules.json").unlink()
    with pytest.raises(tw.ModelError, match="does not state how to pool"):
        tw.load(folder)
    update_json(folder / "config.json", architectures=["BertForMaskedLM"])
    with pytest.raises(tw.ModelError, match="BertForMaskedLM is for"):
        tw.load(folder)
    (folder / "model.onnx").rename(folder / "model_int8.onnx")
    with pytest.raises(tw.ModelError, match=r"Choose among 'model_int8.onnx'"):
        tw.pretrained(folder, "embedding", pooling="cls")
    assert tw.pretrained(folder, "embedding", file="model_int8.onnx", pooling="cls").signature
    (folder / "model_int8.onnx").unlink()
    with pytest.raises(tw.ModelError, match=r"optimum-cli export onnx .* feature-extraction"):
        tw.pretrained(folder, "embedding", pooling="cls")
    (folder / "model.safetensors").write_text("version https://git-lfs.github.com/spec/v1")
    with pytest.raises(tw.ModelError, match="Git LFS pointer"):
        tw.pretrained(folder, "embedding", pooling="cls")


def test_the_commands_take_pictures(tmp_path):
    file, folder = tmp_path / "classifier.onnx", picture_repository(tmp_path / "model")
    files = [saved(photo(name), "JPEG") for name in ("flower.jpg", "china.jpg")]
    for at, data in enumerate(files):
        (tmp_path / f"{at}.JPG").write_bytes(data)
    assert "image: string[n]" in tensorwright("export", folder, "-o", file).out
    done = tensorwright("run", file, *(f"image={tmp_path}/{at}.JPG" for at in (0, 1)), "--json")
    expected = run(folder, image=files)["probabilities"]
    np.testing.assert_allclose(json.loads(done.out)["probabilities"], expected, atol=1e-6)
    for command in (["inspect", "--plan"], ["tune", "--budget", 0.2]):
        assert tensorwright(command[0], file, *command[1:]).status == 0
    update_json(folder / "preprocessor_config.json", do_flip_channel_order=True)
    assert "do_flip_channel_order" in tensorwright("run", folder).err


def test_a_batch_job_takes_text(tmp_path):
    folder, table = text_repository(tmp_path / "model"), tmp_path / "in.csv"
    table.write_text("id,Review\n" + "".join(f"{at},{text}\n" for at, text in enumerate(SHORT)))
    done = tensorwright(
        "batch", folder, table, "--input", "text=Review", "-o", tmp_path / "o.jsonl"
    )
    assert done.status == 0, done.err
    found = [json.loads(x)["embedding"] for x in (tmp_path / "o.jsonl").read_text().splitlines()]
    np.testing.assert_allclose(found, run(folder, text=SHORT)["embedding"], atol=1e-5)
