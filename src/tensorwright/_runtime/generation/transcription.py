"""`Transcribe`: from a recording to its words, one window of 30 seconds at a time.

Each recording has a thread, which decodes its sound and submits each window to the scheduler as a
sequence. So the windows of many recordings share steps, and only one of each is held at once.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from tensorwright._base.cancellation import Cancellation
from tensorwright._base.errors import InputError, RunError, listing
from tensorwright._base.extras import require
from tensorwright._base.forks import watch_forks
from tensorwright._base.languages import language_code
from tensorwright._engines.host.tokenizing import decoded, read_tokenizer
from tensorwright._onnx.nodes import attribute
from tensorwright._runtime.generation.node import DecodingNode
from tensorwright._runtime.generation.scheduler import MOST_SEQUENCES, Scheduler, wait
from tensorwright._runtime.generation.sound import Samples
from tensorwright._runtime.generation.text import as_bytes
from tensorwright._runtime.generation.timestamps import Grammar, Segment, log_total
from tensorwright._runtime.generation.windows import Windows
from tensorwright._runtime.runner import Arrays
from tensorwright._tensor import tensor
from tensorwright._tensor.incoming import Array, object_array


@dataclass
class _Heard:
    """What the decoder made of one window."""

    language: str
    tokens: list[int] = field(default_factory=list)
    no_speech: float | None = None
    """The model's own chance that nobody speaks."""
    logprobs: list[float] = field(default_factory=list)
    """Of the chosen tokens, where that chance is high."""


class Transcriber:
    """Any number of threads may share one."""

    def __init__(self, node: DecodingNode, scheduler: Scheduler) -> None:
        require("av", "audio")
        self.scheduler, self._node, self._grammar = scheduler, node, Grammar.of(node)
        self._tokenizer = read_tokenizer(node)
        self._rate, self._window, self._hop, self._frames = (
            int(attribute(node, key)) for key in ("sampling_rate", "window", "hop", "frames")
        )
        codes, ids = (attribute(node, key, ()) for key in ("languages", "language_ids"))
        self._languages: dict[str, int] = dict(zip(codes, ids, strict=True))
        """Empty for a model of English alone."""
        self.after_fork()
        watch_forks(self)

    def after_fork(self) -> None:
        self._threads = ThreadPoolExecutor(MOST_SEQUENCES, "transcription")

    def start(self, row: Mapping[str, Array], cancellation: Cancellation | None) -> Future[Arrays]:
        audio, language = (as_bytes(row[name].item()) for name in ("audio", "language"))
        code, known = language_code(decoded(language)), [*self._languages] or ["en"]
        if code not in ("", *known):
            raise InputError(
                f"The model has no language {code!r:.40}. Give a code such as 'fr' or an English "
                f"name such as 'French', or none to detect it. Its codes are {listing(known)}."
            )
        return self._threads.submit(self._transcribe, audio, code, cancellation or Cancellation())

    def close(self) -> None:
        self._threads.shutdown(wait=False)

    def _transcribe(self, audio: bytes, given: str, cancellation: Cancellation) -> Arrays:
        language = given or attribute(self._node, "language", "" if self._languages else "en")
        task = attribute(self._node, "task_id" if given else "usual_task_id")
        segments: list[Segment] = []
        spectrogram = partial(self._spectrogram, cancellation)
        with closing(Samples(audio, self._rate)) as samples:
            windows = Windows(samples, self._window, self._hop, self._frames)
            while frames := windows.frames_left():
                cancellation.check()
                if (features := windows.features(spectrogram)) is None:
                    windows.position += frames
                    continue
                heard = self._listen(features, language, task, cancellation)
                found, settled = self._grammar.segments(heard.tokens, frames)
                if self._is_invented(heard):
                    found, settled = [], frames
                else:
                    language = heard.language
                at = windows.position
                segments += [Segment(at + x.start, at + x.end, x.tokens) for x in found]
                windows.position += settled
            return self._outputs(segments, language, samples.count / self._rate)

    def _spectrogram(self, cancellation: Cancellation, sound: Array) -> Array:
        # The call that this thread serves may have been cancelled, and its session closed.
        with self.scheduler._scope._in_use():
            return self.scheduler._networks.spectrogram(sound, cancellation)

    def _listen(
        self, features: Array, language: str, task: int | None, cancellation: Cancellation
    ) -> _Heard:
        """The first logits tell the language, and whether anybody speaks. The rest give tokens."""
        node, grammar, heard = self._node, self._grammar, _Heard(language)
        after_start = bool(self._languages) + (task is not None)
        room = attribute(node, "context") - 1 - after_start
        most = min(attribute(node, "max_new_tokens") or attribute(node, "max_length", room), room)
        doubtful = attribute(node, "no_speech_threshold")

        def advance(logits: Array) -> list[int]:
            if not np.isfinite(logits.max()):
                raise RunError("The model's logits are not finite numbers.")
            if heard.no_speech is None:
                heard.no_speech = math.exp(logits[grammar.zero - 2] - log_total(logits))
                if self._languages:
                    ids = self._languages
                    heard.language = language or max(ids, key=lambda code: logits[ids[code]])
                    return [ids[heard.language], *([] if task is None else [task])]
            grammar.restrict(logits, heard.tokens)
            token = int(logits.argmax())
            if heard.no_speech > doubtful:
                heard.logprobs.append(float(logits[token]) - log_total(logits))
            if token == grammar.end:
                return []
            heard.tokens.append(token)
            return [token] if len(heard.tokens) < most else []

        prompt, inputs = [attribute(node, "decoder_start_token_id")], {"features": features}
        sequence = self.scheduler.submit(prompt, after_start + most, advance, inputs, cancellation)
        wait(sequence, cancellation)
        return heard

    def _is_invented(self, heard: _Heard) -> bool:
        """Whether the model expected no speech, and was unsure of the words that it gave."""
        least = attribute(self._node, "logprob_threshold")
        return bool(heard.logprobs and np.mean(heard.logprobs) < least)

    def _outputs(self, segments: list[Segment], language: str, seconds: float) -> Arrays:
        def text_of(*parts: Segment) -> str:
            words = [token for part in parts for token in part.tokens if token < self._grammar.end]
            return str(self._tokenizer.decode(words)).strip()

        spoken = [segment for segment in segments if text_of(segment)]
        frames = np.array([segment[:2] for segment in spoken]).reshape(-1, 2)
        times = np.minimum(frames * self._hop / self._rate, seconds).astype(np.float32)
        return {
            "text": tensor(text_of(*segments))._array,
            "detected_language": tensor(language)._array,
            "start": times[:, 0],
            "end": times[:, 1],
            "segment": object_array([text_of(segment).encode() for segment in spoken]),
            "count": np.array(len(spoken), np.int64),
        }
