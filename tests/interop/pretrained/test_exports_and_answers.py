"""Following the advice to export a network, and answering questions as transformers 4 does."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

import tensorwright as tw
from tests.support.peers import peer
from tests.support.raw_inputs import WORDS, write_json

CITY = (
    "🙂 The Zürich Polytechnic opened in 1855. Its main building, by Gottfried Semper, stands "
    "above the old town, and 24,500 students use it."
)
FILLER = "".join(f"Hall {at} was painted again that spring, at a small cost. " for at in range(45))


@pytest.fixture(scope="module")
def theirs():
    with peer("exporters", Path(__file__).with_name("export_peer.py")) as call:
        yield call


def test_answers(theirs):
    source = "distilbert/distilbert-base-cased-distilled-squad"
    pairs = [(x, CITY) for x in ("Who designed it?", "When did it open?", "How many study there?")]
    pairs += [("Who designed the main building?", FILLER + CITY), ("Why?", "Loud!")]
    with tw.Session(f"hf://{source}") as session:
        for row, expected in zip(session.map(pairs), theirs("answer", source, pairs), strict=True):
            assert row["answer"].item() == expected["answer"]
            assert (row["start"].item(), row["end"].item()) == (expected["start"], expected["end"])
            assert row["score"].item() == pytest.approx(min(expected["score"], 1), abs=1e-4)


@pytest.mark.parametrize(
    "task", ["embedding", "classification", "entities", "question-answering", "sparse-embedding"]
)
def test_the_advice_to_export_ends_in_the_right_answers(theirs, tmp_path, task):
    folder, exported = tmp_path / "my model", tmp_path / "exported"
    (tmp_path / "vocab.txt").write_text("\n".join(WORDS))
    theirs("save_electra", str(folder), task, str(tmp_path / "vocab.txt"))
    if task == "embedding":
        kinds = {"": "Transformer", "pool": "Pooling", "unit": "Normalize"}
        modules = [{"path": x, "type": f"sentence_transformers.{kinds[x]}"} for x in kinds]
        (folder / "modules.json").write_text(json.dumps(modules))
        write_json(folder / "pool" / "config.json", pooling_mode="cls")
    with pytest.raises(tw.ModelError, match=r'file="exported/model\.onnx"') as refusal:
        tw.pretrained(folder, task)
    [command] = re.findall(r"optimum-cli .*", str(refusal.value))
    theirs("run_command", command.replace("exported/", str(exported)))

    model = tw.pretrained(folder, task, file=exported / "model.onnx")
    row = ("loud films!", "a quiet film.")[: len(model.signature.inputs)]
    expected, name = theirs("forward", str(folder), task, row), "logits"
    if task == "embedding":
        expected, name = expected[:, 0] / np.linalg.norm(expected[:, 0]), "embedding"
    with tw.Session(model.extract([name])) as inner, tw.Session(model) as whole:
        found = inner.run(tuple([text] for text in row))[name]
        assert next(whole.map([row])).keys() == model.signature.outputs.keys()
    np.testing.assert_allclose(found, expected, atol=1e-4 * np.abs(expected).max(), rtol=0)
