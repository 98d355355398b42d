"""Pretrained models beside the libraries that they were published for, on awkward inputs."""

import json
from pathlib import Path

import numpy as np
import pytest

import tensorwright as tw
from tests.support import hub
from tests.support.peers import peer
from tests.support.raw_inputs import TEXTS


@pytest.fixture(scope="module")
def theirs():
    with peer("sentence-transformers", Path(__file__).with_name("peer.py")) as call:
        yield call


def ours(model, **inputs):
    with tw.Session(model) as session:
        return {name: x.numpy() for name, x in session.run(inputs).items()}


@pytest.mark.parametrize(
    "source", ["sentence-transformers/all-MiniLM-L6-v2", "intfloat/e5-small-v2"]
)
def test_embeddings(theirs, source):
    found = ours(f"hf://{source}", text=TEXTS)["embedding"]
    np.testing.assert_allclose(found, theirs("embed", source, TEXTS), atol=1e-4, rtol=0)


def test_every_module_and_pooling_method(theirs, tmp_path):
    theirs("save_tiny", str(tmp_path), "FacebookAI/roberta-base")
    # The library now saves lower-casing in tokenizer.json alone, and loses it on loading RoBERTa.
    settings = tmp_path / "model" / "sentence_bert_config.json"
    settings.write_text(json.dumps(json.loads(settings.read_text()) | {"do_lower_case": True}))
    found = ours(tmp_path / "model", text=TEXTS)["embedding"]
    np.testing.assert_allclose(
        found, theirs("embed", f"{tmp_path}/model", TEXTS), atol=1e-4, rtol=0
    )


def test_reranking(theirs):
    source = "cross-encoder/ms-marco-MiniLM-L6-v2"
    queries, texts = [TEXTS[0]] * len(TEXTS) + TEXTS, TEXTS + TEXTS[::-1]
    expected = theirs("rerank", source, list(zip(queries, texts, strict=True)))
    for model in (f"hf://{source}", hub.exported("reranker").parent):
        found = ours(model, query=queries, text=texts)["score"]
        np.testing.assert_allclose(found, expected, atol=1e-4, rtol=0)


def check_classes(model, result, expected, tolerance):
    labels = model.signature.outputs["probabilities"].labels
    for label, row, ranked in zip(result["label"], result["probabilities"], expected, strict=True):
        assert label == ranked[0][0]
        for name, probability in ranked:
            found = max(row[at] for at, other in enumerate(labels) if other == name)
            assert found == pytest.approx(probability, abs=tolerance)


def test_classifying_text(theirs):
    source = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    expected = theirs("classify", source, "text-classification", TEXTS)
    for place in (f"hf://{source}", hub.exported("distilbert").parent):
        model = tw.pretrained(place, long_text="cut")
        check_classes(model, ours(model, text=TEXTS), expected, 1e-4)


@pytest.mark.parametrize("source", ["FacebookAI/roberta-base", "FacebookAI/xlm-roberta-base"])
def test_hidden_states(theirs, source):
    model = tw.pretrained(f"hf://{source}", "embedding", pooling="mean")
    with tw.Session(model.extract(["last_hidden_state"])) as session:
        rows = list(session.map((text,) for text in TEXTS))
    for row, expected in zip(rows, theirs("hidden_states", source, TEXTS), strict=True):
        np.testing.assert_allclose(row["last_hidden_state"], expected, atol=1e-4, rtol=0)
