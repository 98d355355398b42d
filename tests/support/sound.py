"""Recordings for tests. Flite and eSpeak NG synthesised the speech in `fixtures/speech`."""

import io
import wave
from pathlib import Path

import av
import numpy as np

from tensorwright._runtime.generation.sound import Samples

SPEECH = Path(__file__).parents[1] / "fixtures" / "speech"
RATE = 16000


def speech(name):
    return rounded(Samples((SPEECH / f"{name}.opus").read_bytes(), RATE).read(0, 99 * RATE))


def rounded(samples):
    """As a WAV file of 16 bits holds them."""
    return (np.round(samples * 32768).clip(-32768, 32767) / 32768).astype(np.float32)


def chirps(seconds, seed=0):
    """Tones that change ten times a second."""
    pitches = np.random.default_rng(seed).uniform(0.05, 2, int(seconds * 10) + 1)
    return rounded(0.3 * np.sin(pitches.repeat(RATE // 10).cumsum()[: int(seconds * RATE)]))


def wav(samples):
    with wave.open(file := io.BytesIO(), "wb") as sound:
        sound.setparams((1, 2, RATE, 0, "NONE", ""))
        sound.writeframes(np.int16(samples * 32768).tobytes())
    return file.getvalue()


def encoded(samples, format, codec, rate=RATE, layout="mono", **options):
    with av.open(file := io.BytesIO(), "w", format, options=options) as container:
        stream = container.add_stream(codec, rate, layout=layout)
        stream.codec_context.bit_rate = 20_000 if codec == "libopus" else 96_000
        frame = av.AudioFrame.from_ndarray(samples[None], "flt", "mono")
        frame.sample_rate, frame.pts = RATE, 0
        container.mux([*stream.encode(frame), *stream.encode(None)])
    return file.getvalue()
