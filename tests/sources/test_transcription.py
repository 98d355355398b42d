"""Recordings and their transcripts.

The fixture is a tiny random Whisper that transformers saved, whose window is two seconds.
"""

import shutil
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import tensorwright as tw
from tensorwright._runtime.generation.sound import Samples, duration
from tests.support.raw_inputs import update_json
from tests.support.sound import RATE, chirps, encoded, rounded, wav

WHISPER = Path(__file__).parents[1] / "fixtures" / "whisper"
CLIP, TEXT = chirps(2), "t t o t s t t t t"
TONE = rounded(0.3 * np.sin(np.arange(3 * RATE) / 5))


@pytest.fixture(scope="module")
def session():
    with tw.Session(tw.load(WHISPER).to_bytes()) as opened:
        yield opened


def transcripts(session, *files, **options):
    rows = session.map({"audio": file, **options} for file in files)
    return [{name: value.tolist() for name, value in row.items()} for row in rows]


def test_segments_are_those_of_transformers(session):
    [row] = transcripts(session, wav(CLIP))
    assert row["segment"] == ["t", "t", "o", "t", "s", "t", "t t t"]
    assert row["start"] == pytest.approx([0.06, 0.56, 1.68, 1.72, 1.88, 2, 2])
    assert row["end"] == pytest.approx([0.56, 1.3, 1.72, 1.82, 2, 2, 2])
    assert row["text"] == TEXT


def test_a_transcript_is_the_same_alone_and_among_others(session):
    files = [wav(chirps(seconds, at)) for at, seconds in enumerate([0.4, 7, 2, 3.1])]
    together = transcripts(session, *files)
    assert together == [transcripts(session, file)[0] for file in files]
    assert 5 < together[1]["end"][-1] <= 7
    assert session.run({"audio": files})["count"].tolist() == [len(x["end"]) for x in together]


def test_a_language_may_be_given(session):
    for given, code in {"en": "en", "DE": "de", "German": "de", "<|de|>": "de"}.items():
        assert transcripts(session, wav(CLIP), language=given)[0]["detected_language"] == code
    with pytest.raises(tw.InputError, match=r"no language 'fr'. Give a code .* codes are .*'de'"):
        session.run({"audio": [wav(CLIP)], "language": ["fr"]})


def test_silence_and_steady_sound_give_no_words(session):
    noise = rounded(0.01 * np.random.default_rng(0).normal(size=2 * RATE))
    for row in transcripts(
        session, *map(wav, (CLIP[:0], np.zeros(5 * RATE), noise, TONE[: 2 * RATE]))
    ):
        assert (row["text"], row["segment"], row["detected_language"]) == ("", [], "")


@pytest.mark.parametrize(
    ("format", "codec", "rate", "layout"),
    [
        ("wav", "pcm_s24le", 44100, "stereo"),
        ("wav", "pcm_mulaw", 8000, "mono"),
        ("flac", "flac", 48000, "mono"),
        ("mp3", "libmp3lame", 44100, "stereo"),
        ("ipod", "aac", 44100, "mono"),
        ("webm", "libopus", 48000, "mono"),
    ],
)
def test_each_format_gives_one_channel_at_the_models_rate(format, codec, rate, layout):
    data = encoded(TONE, format, codec, rate, layout)
    samples = Samples(data, RATE).read(0, 9 * RATE)
    assert (len(samples) / RATE, duration(data)) == pytest.approx((3, 3), abs=0.1)
    assert samples.std() == pytest.approx(TONE.std(), rel=0.1)
    assert np.abs(np.fft.rfft(samples[:RATE])).argmax() == round(RATE / 5 / 2 / np.pi)


def test_a_tag_that_is_not_utf8_does_no_harm():
    plain, tag = wav(TONE), b"LIST\x10\0\0\0INFOIART\4\0\0\0Zo\xeb\0"
    chunks = plain[8:36] + tag + plain[36:]
    tagged = b"RIFF" + len(chunks).to_bytes(4, "little") + chunks
    assert np.array_equal(*(Samples(data, RATE).read(0, 9 * RATE) for data in (plain, tagged)))


@pytest.mark.slow
def test_a_long_recording_is_not_held_whole():
    samples = Samples(encoded(np.tile(TONE, 40), "flac", "flac"), RATE)
    tracemalloc.start()
    for second in range(120):
        assert len(samples.read(second * RATE, (second + 1) * RATE)) == RATE
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10 * RATE * 4


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "got none"),
        (b"calls/monday.mp3", "got the name"),
        (wav(CLIP)[:9000], "cut short"),
        (encoded(np.tile(TONE, 3), "flac", "flac")[:20_000], "cut short|damaged"),
        (encoded(CLIP, "ipod", "aac")[:3000], "Expected the bytes of a recording"),
        (encoded(CLIP * np.float32("nan"), "wav", "pcm_f32le"), "not finite"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_damaged_file_is_refused(session, data, cause):
    with pytest.raises(tw.InputError, match=f"Row 1: .*({cause})"):
        session.run({"audio": [wav(CLIP), data]})


def test_a_playlist_is_not_followed(session, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("other.wav").write_bytes(wav(CLIP))
    with pytest.raises(tw.InputError, match="Expected the bytes of a recording"):
        session.run({"audio": [b"ffconcat version 1.0\nfile other.wav\n"]})


def test_a_folder_of_recordings_is_a_table(session, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("calls").mkdir()
    files = {
        "1.wav": wav(CLIP),
        "2.MP3": b"",
        "10.flac": encoded(CLIP, "flac", "flac"),
        "a.csv": b"x",
    }
    for name, data in files.items():
        Path("calls", name).write_bytes(data)
    summary = tw.batch.run(WHISPER, "calls", "out.csv", errors="bad.csv")
    assert (summary.scored, summary.bad, summary.ignored) == (2, 1, ("calls/a.csv",))
    found = pd.read_csv("out.csv")
    assert found["path"].tolist() == ["calls/1.wav", "calls/10.flac"]
    assert found["text"].tolist() == [TEXT] * 2
    with tw.batch.Predictor(session) as predictor:
        assert predictor.predict(pd.DataFrame({"audio": [wav(CLIP)]}))["text"][0] == TEXT


@pytest.mark.parametrize(
    ("file", "key", "value"),
    [
        ("generation_config", "num_beams", 5),
        ("generation_config", "condition_on_prev_tokens", True),
        ("generation_config", "language", "klingon"),
        ("generation_config", "no_timestamps_token_id", None),
        ("preprocessor_config", "dither", 0.1),
        ("preprocessor_config", "chunk_length", 3),
    ],
)
def test_a_setting_that_is_not_honoured_is_refused(tmp_path, file, key, value):
    shutil.copytree(WHISPER, tmp_path, dirs_exist_ok=True)
    update_json(tmp_path / f"{file}.json", **{key: value})
    with pytest.raises(tw.ModelError, match=key):
        tw.load(tmp_path)


def test_the_kept_sample_transcribes_in_the_language_that_it_was_saved_with():
    with tw.Session(WHISPER.with_name("host-ops-2-transcription.onnx")) as sample:
        [row] = transcripts(sample, wav(CLIP))
    assert (row["detected_language"], row["segment"]) == ("en", ["t", "t", "t t", "q", "t", "t t"])
