"""Whisper beside transformers' greedy decoding."""

from pathlib import Path

import numpy as np
import pytest

import tensorwright as tw
from tests.support import hub
from tests.support.peers import peer
from tests.support.sound import RATE, chirps, rounded, speech, wav

TINY = "openai/whisper-tiny"


@pytest.fixture(scope="module")
def theirs():
    with peer("sentence-transformers", Path(__file__).with_name("whisper_peer.py")) as call:
        yield call


@pytest.fixture(scope="module")
def tiny():
    hub.download(f"{TINY}/config.json")
    with tw.Session(f"hf://{TINY}") as session:
        yield session


def check(theirs, source, session, clips, language=""):
    """We leave out a segment with no words, and one that transformers hears after the end."""
    rows = session.map({"audio": wav(clip), "language": language} for clip in clips)
    for clip, row in zip(clips, rows, strict=True):
        seconds = len(clip) / RATE
        segments = theirs("transcribe", source, clip, language or None)
        expected = [x for x in segments if x[2].strip()]
        found = row["segment"].tolist()
        assert found == [text.strip() for _, _, text in expected[: len(found)]]
        assert all(start >= seconds for start, _, _ in expected[len(found) :])
        times = np.minimum([x[:2] for x in expected[: len(found)]], seconds).reshape(-1, 2)
        np.testing.assert_allclose(np.stack([row["start"], row["end"]], 1), times, atol=1e-3)


@pytest.mark.parametrize(
    ("settings", "rules", "language"),
    [
        ({}, {}, ""),
        ({}, {"forced_decoder_ids": [[1, None], [2, 24]]}, ""),
        ({}, {"forced_decoder_ids": [[1, 23], [2, 24], [3, 27]]}, "en"),
        ({"activation_function": "relu"}, {"language": "german", "task": "translate"}, ""),
        ({"scale_embedding": True, "encoder_layers": 1}, {"max_new_tokens": 9}, "de"),
        ({"decoder_attention_heads": 4}, {"is_multilingual": False, "max_length": 11}, ""),
    ],
)
def test_tiny_random_models(theirs, tmp_path, settings, rules, language):
    theirs("save_model", str(tmp_path), len(str(rules)), settings, rules)
    with tw.Session(tmp_path) as session:
        clips = [chirps(seconds, at) for at, seconds in enumerate([2, 2, 1.5, 0.3, 1.99])]
        check(theirs, str(tmp_path), session, clips, language)


def test_real_speech(theirs, tiny):
    story = speech("story")
    cuts = [(0, 4), (3, 11.5), (6, 35), (20.5, 37)]
    clips = [story[int(start * RATE) : int(stop * RATE)] for start, stop in cuts]
    check(theirs, TINY, tiny, [*clips, speech("german"), story])


def test_languages_are_detected(tiny):
    found = tiny.run({"audio": [wav(speech("german")), wav(speech("story")[: 5 * RATE])]})
    assert found["detected_language"].tolist() == ["de", "en"]


def test_silence_and_noise_give_no_words(tiny):
    noise = np.random.default_rng(0).normal(size=12 * RATE)
    hum = np.sin(np.arange(8 * RATE) * 2 * np.pi * 50 / RATE)
    quiet = [0 * noise, 3e-4 * noise, 3e-3 * noise, 0.05 * noise, 0.02 * hum]
    assert tiny.run({"audio": [wav(rounded(x)) for x in quiet]})["text"].tolist() == [""] * 5
    words = speech("story")[: 3 * RATE]
    late = tiny.run({"audio": [wav(np.concatenate([np.zeros(60 * RATE), words]))]})
    assert "quiet in the early morning" in late["text"].item()
    assert late["start"].numpy().min() >= 60


def test_int8_gives_nearly_the_same_words(tiny):
    inputs = {"audio": [wav(speech("story"))]}
    with tw.Session(f"hf://{TINY}", precision="int8") as session:
        narrow, wide = (set(x.run(inputs)["text"].item().lower().split()) for x in (session, tiny))
    assert len(narrow & wide) > 0.8 * len(wide)
