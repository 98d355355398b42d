"""A compiled region behind the engines' protocol. Importing this does not load the compiler."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from tensorwright._base.cancellation import Cancellation
from tensorwright._compiler.geometry import RowShapes
from tensorwright._compiler.image import Image
from tensorwright._compiler.launching import Launcher
from tensorwright._compiler.runtime.team import Team
from tensorwright._engines.protocol import Executable, Feeds, PaddedFeeds, Recipe, Settings
from tensorwright._model.prepared import PreparedModel


class RegionExecutable(Executable):
    """Compiled code on its share of the threads. A call that it cannot take raises `Unfit`."""

    def __init__(self, launcher: Launcher, defaults: Feeds, settings: Settings) -> None:
        self._launcher, self.image, self.defaults = launcher, launcher.image, defaults
        self._network, self._precision = launcher.image.interface, settings.precision
        self._threads = settings.threads_per_call

    @property
    def divides_rows(self) -> bool:
        """Whether a call runs a few rows at a time, and so needs memory for only those."""
        return self._network.batch is not None

    def run(
        self, feeds: Feeds, outputs: Sequence[str], cancellation: Cancellation | None
    ) -> list[Any]:
        rows = self._rows(feeds) if isinstance(feeds, PaddedFeeds) else None
        complete = self.defaults | feeds if self.defaults else feeds
        return self._launcher.run(complete, outputs, self._threads, cancellation, rows)

    def recipe(self) -> Recipe:
        return partial(_from_image, self.image, self.defaults)

    def _rows(self, feeds: PaddedFeeds) -> RowShapes | None:
        names = self._network.input_shapes.keys()
        if not self.divides_rows or any(not names <= shapes.keys() for _, shapes in feeds.rows):
            return None
        return tuple(
            (count, tuple([(1, *shapes[name]) for name in names])) for count, shapes in feeds.rows
        )

    def close(self) -> None:
        """Free the idle memory. The code and the weights go with the last program that has them."""
        self._launcher.close()

    def notes(self) -> dict[str, list[str]]:
        """What was compiled, for `explain()`. A stored image no longer shows it."""
        from tensorwright._engines.fused.notes import notes_of

        binary = self._launcher.binary
        return notes_of(binary, self._precision) if binary else {}


def team_of(model: PreparedModel, settings: Settings) -> Team:
    """The threads that all of a session's regions share."""
    return model.shared_while_used(("team", settings.threads), partial(Team, settings.threads))


def _from_image(
    image: Image, defaults: Feeds, model: PreparedModel, settings: Settings
) -> RegionExecutable:
    return RegionExecutable(Launcher(image, team_of(model, settings)), defaults, settings)
