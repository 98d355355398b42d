"""A recording's file as one channel of samples, decoded a piece at a time."""

import io
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from tensorwright._base.errors import InputError
from tensorwright._base.extras import require
from tensorwright._base.files import unexpected_file
from tensorwright._tensor.incoming import Array

# FFmpeg also reads playlists, which would make it open other files and addresses.
_OPTIONS = {
    "format_whitelist": "wav,w64,aiff,caf,au,flac,mp3,aac,ogg,mov,matroska,amr,asf,avi,mpeg,mpegts",
    "protocol_whitelist": "none",
}
# By default, handling small packets and probing them for other codecs outweighs the decoding.
_FOR_WAV = {"max_size": "65536", "max_probe_packets": "1"}
_STATE_THEIR_LENGTH = ("flac", "mov")
_UNKNOWN_WAV_BYTES = 0x7FF00000
"""A program that writes to a pipe states a size of about 2 or 4 GiB."""
_EXPECTED = "a recording, such as WAV, MP3, M4A, FLAC, Ogg or WebM"


class Samples:
    """Reads forwards, and holds only what was last asked for."""

    def __init__(self, data: bytes, rate: int) -> None:
        self._pieces, self._held = _decoded(data, rate), np.zeros(0, np.float32)
        self.count = 0
        """The samples that have been decoded so far."""

    def read(self, start: int, stop: int) -> Array:
        """Those of these samples that exist. `start` is never less than it was before."""
        first, pieces = self.count - len(self._held), [self._held]
        while self.count < stop and (piece := next(self._pieces, None)) is not None:
            pieces.append(piece)
            self.count += len(piece)
        self._held = np.concatenate(pieces)[start - first :]
        if not np.isfinite(self._held).all():
            raise InputError("The recording is damaged: some samples are not finite numbers.")
        return self._held[: stop - start]

    def close(self) -> None:
        self._pieces.close()


def duration(data: bytes) -> float:
    """In seconds, as the file states it, or else as decoding finds it."""
    with _opened(data) as container:
        if container.duration:
            return float(container.duration / 1e6)
    return sum(map(len, _decoded(data, 8000))) / 8000


def _decoded(data: bytes, rate: int) -> Generator[Array, None, None]:
    av, count = require("av", "audio"), 0
    with _opened(data) as container:
        resampler, form = None, None
        for frame in _frames(container):
            # Files that were joined end to end may change their rate or channels.
            if form != (form := (frame.format.name, frame.layout.name, frame.sample_rate)):
                yield from _resampled(resampler, None)
                resampler = av.AudioResampler("flt", "mono", rate, frame_size=rate)
            count += frame.samples / frame.sample_rate
            yield from _resampled(resampler, frame)
        yield from _resampled(resampler, None)
        stream = container.streams.best("audio")
        stated = float((stream.duration or 0) * stream.time_base)
        if container.format.name.startswith(_STATE_THEIR_LENGTH) and count < stated - 1:
            raise InputError(f"The recording is cut short, at {count:.0f} s of {stated:.0f} s.")


def _resampled(resampler: Any, frame: Any) -> list[Array]:
    """With no frame, what the resampler still holds."""
    return [piece.to_ndarray()[0] for piece in resampler.resample(frame)] if resampler else []


def _frames(container: Any) -> Iterator[Any]:
    """Only the first packet and the last may be unreadable, since tags can be taken for sound."""
    fault = None
    for index, packet in enumerate(container.demux(container.streams.best("audio"))):
        if fault and packet.size:
            raise fault
        try:
            yield from packet.decode()
        except require("av", "audio").InvalidDataError as error:
            fault = error if index else None


@contextmanager
def _opened(data: bytes) -> Iterator[Any]:
    av = require("av", "audio")
    if (
        data.startswith(b"RIFF")
        and len(data) < int.from_bytes(data[4:8], "little") < _UNKNOWN_WAV_BYTES
    ):
        raise InputError("The recording is cut short: its header states more bytes than it has.")
    options = _OPTIONS | _FOR_WAV if data.startswith(b"RIFF") else _OPTIONS
    # Before 19, which needs Python 3.12, PyAV fails on a tag that is not UTF-8 unless told not to.
    lenient = {"metadata_errors": "ignore"} if int(av.__version__.partition(".")[0]) < 19 else {}
    try:
        container = av.open(io.BytesIO(data), container_options=options, **lenient)
    except (av.FFmpegError, ValueError, OSError):
        raise InputError(unexpected_file(_EXPECTED, data)) from None
    with container:
        if not container.streams.audio:
            raise InputError("The file has no sound.")
        try:
            yield container
        except InputError:
            raise
        except (av.FFmpegError, ValueError, OSError) as error:
            raise InputError(f"The recording is damaged: {error}") from None
