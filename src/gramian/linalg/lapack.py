"""LAPACK on one thread, where its last bits do not depend on the machine's count of cores."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from threading import Lock
from typing import Any

_LOCK = Lock()
_HOLDERS: list[Any] = []
"""For each caller within `one_thread`, the limit that the first of them set."""


@cache
def _libraries(with_scipy: bool) -> Any:
    from threadpoolctl import ThreadpoolController  # type: ignore[import-untyped,unused-ignore]

    return ThreadpoolController().select(user_api="blas")


@contextmanager
def one_thread() -> Iterator[None]:
    """The limit is the whole process's, so it lasts until the last caller leaves."""
    with _LOCK:
        first = _HOLDERS[0] if _HOLDERS else None
        _HOLDERS.append(first or _libraries("scipy.linalg" in sys.modules).limit(limits=1))
    try:
        yield
    finally:
        with _LOCK:
            limit = _HOLDERS.pop()
            if not _HOLDERS:
                limit.restore_original_limits()
