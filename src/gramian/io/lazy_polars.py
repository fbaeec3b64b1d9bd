"""The one way to reach Polars, whose thread pool does not survive a fork."""

from __future__ import annotations

import os
import sys
import threading
from importlib import import_module
from typing import TYPE_CHECKING

from gramian.errors import GramianError
from gramian.threads import stated_threads

_PROBE_SECONDS = 10


def _in_forked_worker() -> bool:
    processes = sys.modules.get("multiprocessing")
    return bool(processes and processes.parent_process() and processes.get_start_method() == "fork")


_inherited: bool | None = None if "polars" in sys.modules and _in_forked_worker() else False
"""None if the fork came before this import, so that either process may have started Polars."""


def _note_fork() -> None:
    global _inherited
    _inherited = "polars" in sys.modules


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)


def _hangs() -> bool:
    query = sys.modules["polars"].scan_csv(b"a\n1\n")
    probe = threading.Thread(target=query.collect, daemon=True)
    probe.start()
    probe.join(_PROBE_SECONDS)
    return probe.is_alive()


def require_polars() -> None:
    """Import Polars, or raise where its next query would hang."""
    global _inherited
    if _inherited is None:
        _inherited = _hangs()
    if _inherited:
        raise GramianError(
            "This process was forked after Polars was imported, and Polars would hang in it. "
            'Start workers with multiprocessing.get_context("spawn"), or pass arrays or pandas.'
        )
    if "polars" not in sys.modules and (threads := stated_threads()):
        os.environ.setdefault("POLARS_MAX_THREADS", str(threads))  # it is read once, on import
    import_module("polars")


class _Polars:
    """Stands for the module, which is imported on first use and checked on each."""

    def __getattr__(self, name: str) -> object:
        if _inherited is not False or "polars" not in sys.modules:
            require_polars()
        return getattr(import_module("polars"), name)


if TYPE_CHECKING:
    import polars as pl
else:
    pl = _Polars()

__all__ = ["pl", "require_polars"]
