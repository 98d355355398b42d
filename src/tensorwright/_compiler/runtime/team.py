"""`Team`: the caller and its helpers, running requests in machine code."""

from __future__ import annotations

import ctypes
from functools import cache, partial

import numpy as np
from numpy.typing import NDArray

from tensorwright._base.cancellation import Cancellation
from tensorwright._base.forks import watch_forks
from tensorwright._compiler.llvm import jit
from tensorwright._compiler.llvm.types import CACHE_LINE
from tensorwright._compiler.runtime.buffers import address_of, aligned_zeros
from tensorwright._compiler.runtime.driver import driver_text
from tensorwright._compiler.runtime.requests import CANCELLED, Request
from tensorwright._compiler.runtime.thread_pool import ThreadPool


@cache
def loaded_driver() -> tuple[jit.NativeFunction, jit.NativeFunction]:
    code = jit.MachineCode(driver_text(jit.host()), jit.host())
    return code.function("lead", 3), code.function("linger", 1)


class Team:
    """Each helper watches a mailbox for a moment after a request, and then sleeps."""

    def __init__(self, threads: int) -> None:
        self.threads = threads
        self._lead, self._linger = loaded_driver()
        self._pool = ThreadPool(threads, 1)
        self.after_fork()
        watch_forks(self)

    def after_fork(self) -> None:
        """Forget the parent's helpers, and the requests that they had."""
        self._mailboxes = aligned_zeros(self.threads * CACHE_LINE, np.dtype(np.uint8))
        self._first_mailbox = address_of(self._mailboxes)
        self._awake: set[int] = set()
        self._callers: list[None] = []

    def run(
        self,
        request: NDArray[np.int64],
        address: int,
        threads: int,
        cancellation: Cancellation | None,
    ) -> None:
        """Run the request at an address on at most `threads` threads, with the GIL released."""
        callers = self._callers
        callers.append(None)
        try:
            # Other callers keep cores busy too.
            helpers = min(threads - 1, self.threads - len(callers))
            if helpers > 0 and (asleep := set(range(helpers)) - self._awake):
                self._awake |= asleep
                self._pool.start([partial(self._help, helper) for helper in asleep])
            if cancellation is None:
                self._lead(address, self._first_mailbox, max(helpers, 0))
                return
            with cancellation.stopping(partial(request.__setitem__, Request.STOP, CANCELLED)):
                self._lead(address, self._first_mailbox, max(helpers, 0))
        finally:
            callers.pop()

    def _help(self, helper: int) -> None:
        mailbox = self._first_mailbox + helper * CACHE_LINE
        self._linger(mailbox)
        self._awake.discard(helper)
        # A caller may have taken this helper for awake while it waited for the GIL.
        if ctypes.c_int64.from_address(mailbox).value and helper not in self._awake:
            self._awake.add(helper)
            self._pool.start([partial(self._help, helper)])

    def close(self) -> None:
        self._pool.close()
