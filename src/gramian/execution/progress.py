"""A progress bar on standard error, shown only on a terminal and only once a pass is slow."""

import sys
import time
from typing import Any

PATIENCE_SECONDS = 1.0


class Progress:
    def __init__(self) -> None:
        self._due = time.monotonic() + PATIENCE_SECONDS
        self._rows, self._share = 0, 0.0
        self._bar: Any = None

    def advance(self, rows: int, share: float | None) -> None:
        self._rows += rows
        self._share += share or 0.0
        if self._bar is None:
            if time.monotonic() < self._due or sys.stderr is None or not sys.stderr.isatty():
                return
            from rich import console, progress

            self._bar = progress.Progress(
                console=console.Console(stderr=True), transient=True, redirect_stdout=False
            )
            self._task = self._bar.add_task("", total=None if share is None else 1.0)
            self._bar.start()
        description = f"{self._rows:,} rows" if self._rows else ""
        self._bar.update(self._task, completed=self._share, description=description)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.stop()
