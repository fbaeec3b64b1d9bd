"""The one way to reach Polars, whose thread pool does not survive a fork."""

from __future__ import annotations

import os
import sys
from typing import Any

from gramian.errors import GramianError

_inherited = False


def _note_fork() -> None:
    global _inherited
    _inherited = "polars" in sys.modules


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)


def polars() -> Any:
    """The `polars` module, or an error where its next query would hang."""
    if _inherited:
        raise GramianError(
            "This process was forked after Polars was imported, and Polars would hang in it. "
            'Start workers with multiprocessing.get_context("spawn"), or pass arrays or pandas.'
        )
    import polars

    return polars
