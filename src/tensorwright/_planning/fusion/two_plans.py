"""The choice, call by call, between fused loops and a plan that is quicker on small tensors."""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tensorwright._base.cancellation import Cancellation
from tensorwright._base.errors import ModelError
from tensorwright._engines.protocol import Feeds
from tensorwright._planning.part import Part
from tensorwright._planning.program import Program

_log = logging.getLogger("tensorwright")


def fused_or_plain(build_fused: Callable[[], Program], plain: Callable[[], Program]) -> Program:
    """Fusing is only for speed, so go without it where it fails, as under a ban on JITs."""
    try:
        return build_fused()
    except ModelError as error:
        program = plain()
        _log.warning("The model will run without fused loops. %s", error)
        return program


class TwoPlans:
    """A model that is cut around its fused regions only for large calls.

    A small call would lose more at the cuts than it gains between them, so it runs whole. The
    other plan is compiled when something first needs it.
    """

    def __init__(
        self, plain: Program, build_fused: Callable[[], Program], least_sizes: Mapping[str, int]
    ) -> None:
        self._plain, self._build_fused = plain, build_fused
        self._least_sizes = tuple(least_sizes.items())
        self._built: dict[str, Program] = {}
        self._first_large_call = threading.Lock()

    @property
    def native(self) -> object:
        return self

    def run(
        self, feeds: Feeds, outputs: Sequence[str], cancellation: Cancellation | None
    ) -> list[Any]:
        for name, least in self._least_sizes:
            if name in feeds and feeds[name].size >= least:
                return self._for_large_call().run(feeds, outputs, cancellation)
        return self._plain.run(feeds, outputs, cancellation)

    def close(self) -> None:
        for plan in {self._plain, *self._built.values()}:
            plan.close()

    def _for_large_call(self) -> Program:
        # Nobody waits for the thread that compiles, which in a forked child is not even there.
        if not self._built and self._first_large_call.acquire(blocking=False):
            try:
                return self._fused()
            finally:
                self._first_large_call.release()
        return self._built.get("fused", self._plain)

    def _fused(self) -> Program:
        if not self._built:
            plan = fused_or_plain(self._build_fused, lambda: self._plain)
            if plan not in (self._built.setdefault("fused", plan), self._plain):
                plan.close()
        return self._built["fused"]

    @property
    def parts(self) -> tuple[Part, ...]:
        """The parts for small calls, and then those for large ones."""
        fused = self._fused()
        return self._plain.parts + (() if fused is self._plain else fused.parts)

    def explain(self) -> str:
        if (fused := self._fused()) is self._plain:
            return fused.explain()
        large = " or ".join(f"{name!r} has {size:,}" for name, size in self._least_sizes)
        heading = f"Large calls, in which {large} elements or more, take another plan."
        return "\n".join([self._plain.explain(), heading, fused.explain()])
