"""A recording as windows of its spectrogram, without those in which nobody can be speaking."""

from collections.abc import Callable

import numpy as np

from tensorwright._runtime.generation.sound import Samples
from tensorwright._tensor.incoming import Array

_SILENCE = 1e-4
"""About three steps of 16-bit sound."""
_BLOCK_BANDS, _BLOCK_FRAMES, _EDGE_FRAMES, _FEWEST_BLOCKS = 8, 10, 2, 10
_STEADY = 6 / 40
"""6 dB, in the spectrogram's units. By chance, a block of noise rises up to about 4 dB."""


class Windows:
    """The window that starts at the frame `position`, which only moves forwards.

    As in transformers, a recording shorter than a window is filled with silence to make one, and
    whatever lies past the end of the spectrogram reads as 0.
    """

    def __init__(self, samples: Samples, window: int, hop: int, frames: int) -> None:
        self._samples, self._hop, self._frames, self._margin = samples, hop, frames, window // 2
        self._size = (frames - 1) * hop + window
        self.position = 0
        self._is_short = len(samples.read(0, frames * hop + 1)) <= frames * hop

    def frames_left(self) -> int:
        """Up to a window's worth."""
        return max(self._frames - self.position, 0) if self._is_short else self._recorded_frames()

    def features(self, spectrogram: Callable[[Array], Array]) -> Array | None:
        """[bands, frames], or `None` for silence or steady noise, where Whisper invents words."""
        sound, origin = self._read(), 0 if self._is_short else self.position
        skipped = self.position - origin
        if np.abs(sound[skipped * self._hop :]).max(initial=0) < _SILENCE:
            return None
        if self._is_short:
            sound = np.pad(sound, (0, self._frames * self._hop - len(sound)))
        # Frames are centred on their times, so the ends of a recording are mirrored.
        sound = np.pad(sound, (max(self._margin - origin * self._hop, 0), self._margin), "reflect")
        sound = np.pad(sound, (0, max(self._size - len(sound), 0)))[: self._size]
        kept = spectrogram(sound)[:, skipped : skipped + self.frames_left()]
        if _is_steady(kept[:, : self._recorded_frames()]):
            return None
        return np.pad(kept, ((0, 0), (0, self._frames - kept.shape[1])))

    def _recorded_frames(self) -> int:
        self._read()
        return min(max(self._samples.count // self._hop - self.position, 0), self._frames)

    def _read(self) -> Array:
        start = 0 if self._is_short else self.position * self._hop - self._margin
        return self._samples.read(max(start, 0), start + self._size + self._hop)


def _is_steady(features: Array) -> bool:
    """Whether no range of pitch rises much above its usual level, as it does for a syllable."""
    inner = features[:, _EDGE_FRAMES:-_EDGE_FRAMES]  # A recording's ends are clicks.
    rows, columns = len(inner) // _BLOCK_BANDS, inner.shape[1] // _BLOCK_FRAMES
    if columns < _FEWEST_BLOCKS or not rows:  # One vowel is steady too.
        return False
    blocks = inner[: rows * _BLOCK_BANDS, : columns * _BLOCK_FRAMES]
    levels = blocks.reshape(rows, _BLOCK_BANDS, columns, _BLOCK_FRAMES).mean(axis=(1, 3))
    return bool((levels.max(axis=1) - np.median(levels, axis=1)).max() < _STEADY)
