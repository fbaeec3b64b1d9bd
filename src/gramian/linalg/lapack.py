"""LAPACK on one thread, where its last bits do not depend on the machine's count of cores."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from threading import Lock
from typing import Any

_LOCK = Lock()


@cache
def _libraries() -> Any:
    from threadpoolctl import ThreadpoolController  # type: ignore[import-untyped,unused-ignore]

    return ThreadpoolController().select(user_api="blas")


@contextmanager
def one_thread() -> Iterator[None]:
    """For NumPy's routines. The limit is the whole process's, so callers take turns."""
    with _LOCK, _libraries().limit(limits=1):
        yield
