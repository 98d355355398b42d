"""The log-mel spectrogram that Whisper reads: the loudness in each band of pitch, over time."""

import numpy as np

import tensorwright as tw
from tensorwright._graph import Output
from tensorwright._tensor.incoming import Array
from tensorwright.dtypes import Float32

_HIGHEST_HERTZ = 8000
_DECADES = 8
"""How far below the loudest point the quietest may lie."""
# Slaney's scale is linear up to 1,000 Hz, or 15 mels, and then has 27 mels to a factor of 6.4.
_KNEE_HERTZ, _KNEE_MELS, _LOG_OF_A_MEL = 1000, 15, np.log(6.4) / 27


def log_mel(
    samples: Output[Float32], rate: int, window: int, hop: int, bands: int
) -> Output[Float32]:
    """From [n, samples] to [n, bands, frames], with a frame of `window` samples at each `hop`."""
    waves = tw.nn.conv(samples[:, None], _windowed_waves(window)[:, None], stride=hop).mT
    squares, pitches = waves * waves, window // 2 + 1
    power = squares[..., :pitches] + squares[..., pitches:]
    logs = tw.log(tw.maximum(power @ _mel_filters(rate, pitches, bands), 1e-10)) / float(np.log(10))
    logs = tw.maximum(logs, tw.max(logs, axis=(1, 2), keepdims=True) - _DECADES)
    return ((logs + 4) / 4).mT


def _windowed_waves(size: int) -> Array:
    """The Fourier transform's cosines and then its sines, under a Hann window."""
    turn = 2 * np.pi * np.arange(size) / size
    angles = np.arange(size // 2 + 1)[:, None] * turn
    waves: Array = np.concatenate([np.cos(angles), np.sin(angles)]) * (1 - np.cos(turn)) / 2
    return waves.astype(np.float32)


def _mel_filters(rate: int, pitches: int, bands: int) -> Array:
    """Overlapping triangles of equal area, evenly spaced in mels, as [pitches, bands]."""
    top = _KNEE_MELS + np.log(_HIGHEST_HERTZ / _KNEE_HERTZ) / _LOG_OF_A_MEL
    mels = np.linspace(0, top, bands + 2)
    above = np.exp((mels - _KNEE_MELS) * _LOG_OF_A_MEL)
    corners = _KNEE_HERTZ * np.where(mels < _KNEE_MELS, mels / _KNEE_MELS, above)
    low, peak, high = corners[:-2], corners[1:-1], corners[2:]
    hertz = np.linspace(0, rate // 2, pitches)[:, None]
    heights = np.minimum((hertz - low) / (peak - low), (high - hertz) / (high - peak))
    filters: Array = heights.clip(0) * 2 / (high - low)
    return filters.astype(np.float32)
