"""A progress bar that appears once a fit has taken a second."""

from __future__ import annotations

import math
import sys
import time
from typing import Any

_DELAY_SECONDS = 1.0


def _is_on_a_screen() -> bool:
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


class ProgressBar:
    """`wanted` is None to show it only on a terminal or in a notebook."""

    def __init__(self, epochs: int, wanted: bool | None, unit: str = "epoch") -> None:
        delay = 0 if wanted else _DELAY_SECONDS if wanted is None else math.inf
        self._epochs, self._due, self._is_wanted = epochs, time.monotonic() + delay, wanted
        self._bar: Any = None
        self._unit = unit

    def show(self, done: int, history: dict[str, list[float]]) -> None:
        if time.monotonic() < self._due:
            return
        if self._bar is None:
            if not (self._is_wanted or _is_on_a_screen()):
                self._due = math.inf
                return
            self._open()
        self._due = time.monotonic() + 0.1
        figures = "  ".join(
            f"{name} {values[-1]:.4g}" for name, values in history.items() if values
        )
        self._bar.update(self._task, completed=done, description=figures, refresh=True)

    def _open(self) -> None:
        from rich import progress
        from rich.console import Console

        self._bar = progress.Progress(
            progress.TextColumn(self._unit),
            progress.MofNCompleteColumn(),
            progress.BarColumn(),
            progress.TimeRemainingColumn(),
            progress.TextColumn("{task.description}"),
            console=Console(stderr=True),
            auto_refresh=False,
            redirect_stdout=False,
        )
        self._task = self._bar.add_task("", total=self._epochs)
        self._bar.start()

    def close(self, done: int, history: dict[str, list[float]]) -> None:
        if self._bar is not None:
            self._due = 0
            self.show(done, history)
            self._bar.stop()
