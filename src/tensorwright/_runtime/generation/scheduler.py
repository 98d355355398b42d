"""The one loop that steps all of a session's sequences.

Before each step it retires the sequences that have ended, and admits waiting ones. A step feeds
each sequence its latest token, and reads a piece of the new prompts beside them. A sequence's
logits have the same bits however that falls, so none of the choices here can change an answer.

Caches grow as they fill. When they would pass the budget, the newest sequence gives up its cache
and waits, and later reads its tokens again.
"""

from __future__ import annotations

import atexit
import os
import threading
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import Any, TypeAlias, TypeVar

import numpy as np

from tensorwright._base.cancellation import Cancellation
from tensorwright._base.errors import ClosedError, InputError
from tensorwright._base.forks import watch_forks
from tensorwright._engines.fused.stepping import BLOCK, Cache
from tensorwright._runtime.generation.networks import Networks
from tensorwright._runtime.generation.prefixes import FinishedPrefixes, Prefix, longest_shared
from tensorwright._runtime.runner import Arrays
from tensorwright._runtime.scope import Scope
from tensorwright._tensor.incoming import Array

R = TypeVar("R")
Advance: TypeAlias = Callable[[Array], Sequence[int]]
"""From the logits after all the tokens so far, to the tokens to read next. None ends a sequence."""

BUDGET_VARIABLE = "TENSORWRIGHT_KV_CACHE_BYTES"
_OUTGREW = f"The sequence outgrew the cache. Raise {BUDGET_VARIABLE}."
_USUAL_BUDGET = 2 << 30
_SHARE_FOR_FINISHED = 1 / 8
MOST_SEQUENCES = 32
# Enough for a product to run at full speed, and few enough that the other sequences barely pause.
_PROMPT_TOKENS_IN_A_STEP = 256
_IDLE_SECONDS = 2.0


@dataclass(eq=False)
class _Sequence:
    tokens: list[int]
    longest: int
    """The most tokens that its cache will hold."""
    advance: Advance
    encoder_inputs: Arrays | None
    cancellation: Cancellation
    cache: Cache
    cross: Cache | None = None
    future: Future[None] = field(default_factory=Future)

    @property
    def unread(self) -> int:
        return len(self.tokens) - self.cache.length

    @property
    def nbytes(self) -> int:
        return self.cache.nbytes + (self.cross.nbytes if self.cross else 0)


class Scheduler:
    """Any number of threads may submit to one. Its own thread runs only while there is work."""

    def __init__(self, networks: Networks, scope: Scope) -> None:
        self._networks, self._scope, self.budget = networks, scope, _budget()
        self._finished = FinishedPrefixes(int(self.budget * _SHARE_FOR_FINISHED))
        self._is_closed = False
        self.after_fork()
        watch_forks(self)
        _open.add(self)

    def after_fork(self) -> None:
        self._changed = threading.Condition()
        self._waiting: deque[_Sequence] = deque()
        self._running: list[_Sequence] = []
        self._thread: threading.Thread | None = None

    def room(self, encoder_inputs: Arrays | None = None) -> int:
        """The most tokens that one sequence can have within the budget."""
        free = self.budget - (self._networks.encoded_bytes(encoder_inputs) if encoder_inputs else 0)
        return max(free, 0) // (self._networks.position_bytes * BLOCK) * BLOCK

    def submit(
        self,
        prompt: Sequence[int],
        most_new: int,
        advance: Advance,
        encoder_inputs: Arrays | None = None,
        cancellation: Cancellation | None = None,
    ) -> Future[None]:
        """Start a sequence, whose `advance` is called on the scheduler's thread."""
        longest = len(prompt) + most_new
        if longest > (room := self.room(encoder_inputs)):
            raise InputError(
                f"The sequence may reach {longest} tokens, and the cache of {self.budget:,} bytes "
                f"holds {room}. Ask for fewer tokens, or raise {BUDGET_VARIABLE}."
            )
        cancellation, cache = cancellation or Cancellation(), self._networks.new_cache()
        sequence = _Sequence([*prompt], longest, advance, encoder_inputs, cancellation, cache)
        sequence.future.set_running_or_notify_cancel()  # Only its cancellation stops it.
        self._scope._acquire()
        with self._changed:
            self._waiting.append(sequence)
            self._changed.notify()
            if self._thread is None:
                self._thread = threading.Thread(target=self._work, name="generation", daemon=True)
                self._thread.start()
        return sequence.future

    def close(self) -> None:
        """End the thread, and any sequence that is left."""
        with self._changed:
            self._is_closed, thread = True, self._thread
            self._changed.notify()
        if thread and thread is not threading.current_thread():
            thread.join()
        self._finished.shrink(0)

    def _work(self) -> None:
        while self._has_work():
            try:
                for sequence in [x for x in self._running if self._reason_to_stop(x)]:
                    self._end(sequence, self._reason_to_stop(sequence))
                self._admit()
                self._step(self._pieces())
            except Exception as error:  # Such as a lack of memory. Nobody may be left waiting.
                for sequence in [*self._running]:
                    self._end(sequence, error)

    def _has_work(self) -> bool:
        with self._changed:
            if not (self._running or self._waiting or self._is_closed):
                self._changed.wait(_IDLE_SECONDS)
            if self._running or self._waiting:
                return True
            self._thread = None
            return False

    def _reason_to_stop(self, sequence: _Sequence) -> Exception | None:
        if self._is_closed:
            return ClosedError("The program is ending.")
        return sequence.cancellation.reason

    def _admit(self) -> None:
        """Start waiting sequences in their order, while this step and the budget have room."""
        while self._waiting:
            sequence = self._waiting[0]
            if reason := self._reason_to_stop(sequence):
                self._end(self._waiting.popleft(), reason)
                continue
            unread = sum(x.unread for x in self._running if x.unread > 1)
            if len(self._running) >= MOST_SEQUENCES or unread >= _PROMPT_TOKENS_IN_A_STEP:
                return
            shared, source = self._shared_prefix(sequence)
            if source and source.cache.length < shared:  # A step or two will have read them.
                return
            capacity, inputs = self._capacity(sequence), sequence.encoder_inputs
            encoded = self._networks.encoded_bytes(inputs) if inputs else 0
            if not self._make_room(capacity * self._networks.position_bytes + encoded):
                if not self._running:
                    self._end(self._waiting.popleft(), InputError(_OUTGREW))
                return
            self._running.append(self._waiting.popleft())
            try:
                if source and shared:
                    sequence.cache = source.cache.copy(shared)
                sequence.cache.reserve(capacity)
                if inputs:
                    sequence.cross = self._networks.encode(inputs, sequence.cancellation)
            except Exception as error:
                self._end(sequence, error)

    def _shared_prefix(self, sequence: _Sequence) -> tuple[int, Prefix | None]:
        if sequence.encoder_inputs:  # Its keys depend on more than its tokens.
            return 0, None
        running = [Prefix(other.tokens, other.cache) for other in self._running]
        # Its last token is read in any case, for the logits.
        return longest_shared(sequence.tokens[:-1], [*self._finished.kept, *running])

    def _capacity(self, sequence: _Sequence) -> int:
        """Room for its tokens and a good many more, since growing copies a cache."""
        length = len(sequence.tokens)
        wanted = max(min(length + max(length // 2, 2 * BLOCK), sequence.longest), length)
        return -(-wanted // BLOCK) * BLOCK

    def _make_room(self, size: int) -> bool:
        """Whether `size` more bytes fit, once the caches of finished sequences have made way."""
        free = self.budget - sum(sequence.nbytes for sequence in self._running) - size
        if free >= 0:
            self._finished.shrink(free)
        return free >= 0

    def _pieces(self) -> dict[_Sequence, int]:
        """How many tokens each sequence reads in this step."""
        pieces, left = {}, _PROMPT_TOKENS_IN_A_STEP
        for sequence in self._running:  # The list may lose its end meanwhile.
            count = 1 if sequence.unread == 1 else min(sequence.unread, left)
            if count and self._grow(sequence):
                pieces[sequence] = count
                left -= count if count > 1 else 0
        return pieces

    def _grow(self, sequence: _Sequence) -> bool:
        """Make room for a sequence's tokens, at the cost of newer sequences or of its own turn."""
        size = self._networks.position_bytes
        if len(sequence.tokens) * size <= sequence.cache.nbytes:
            return True
        capacity = self._capacity(sequence)
        while not self._make_room(capacity * size - sequence.cache.nbytes):
            if len(self._running) == 1:
                raise InputError(_OUTGREW)
            newest = self._running.pop()
            newest.cache, newest.cross = self._networks.new_cache(), None
            self._waiting.appendleft(newest)
            if newest is sequence:
                return False
        sequence.cache.reserve(capacity)
        return True

    def _step(self, pieces: dict[_Sequence, int]) -> None:
        try:
            rows = [_row(sequence, count) for sequence, count in pieces.items()]
            logits = self._networks.step(rows) if rows else []
        except Exception as error:
            for sequence, count in pieces.items():  # Find the ones that are at fault.
                if len(pieces) == 1:
                    self._end(sequence, error)
                else:
                    self._step({sequence: count})
            return
        for sequence, own in zip(pieces, logits, strict=True):
            if not sequence.unread:
                self._advance(sequence, own)

    def _advance(self, sequence: _Sequence, logits: Array) -> None:
        try:
            following = sequence.advance(logits)
        except Exception as error:
            self._end(sequence, error)
            return
        sequence.tokens += following
        if not following:
            self._end(sequence, None)

    def _end(self, sequence: _Sequence, error: Exception | None) -> None:
        if sequence in self._running:
            self._running.remove(sequence)
        if not sequence.encoder_inputs:
            self._finished.add(sequence.tokens, sequence.cache)
        if error:
            sequence.future.set_exception(error)
        else:
            sequence.future.set_result(None)
        self._scope._release()


def wait(future: Future[R], cancellation: Cancellation | None) -> R:
    """A future's result. A cancellation is raised at once, even if its sequence is still queued."""
    woken = threading.Event()
    future.add_done_callback(lambda _: woken.set())
    with cancellation.stopping(woken.set) if cancellation else nullcontext():
        woken.wait()
    return future.result()


def _row(sequence: _Sequence, count: int) -> dict[str, Any]:
    start = sequence.cache.length
    row = {
        "ids": np.array(sequence.tokens[start : start + count], np.int64),
        "cache": sequence.cache,
    }
    return row | {"cross": sequence.cross} if sequence.cross else row


def _budget() -> int:
    stated = os.environ.get(BUDGET_VARIABLE, str(_USUAL_BUDGET))
    if not stated.isdecimal():
        raise InputError(f"Expected {BUDGET_VARIABLE} to be a number of bytes; got {stated!r}.")
    return int(stated)


_open: weakref.WeakSet[Scheduler] = weakref.WeakSet()


@atexit.register
def _close_all() -> None:
    """No thread may be in machine code while the interpreter frees its memory."""
    for scheduler in [*_open]:
        scheduler.close()
