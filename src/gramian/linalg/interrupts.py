"""Ctrl-C during a long call into compiled code, which Python cannot break into."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import Future, wait
from threading import Thread, current_thread, main_thread
from typing import TypeVar

Returned = TypeVar("Returned")
_SLOW_FROM = 500


def interruptibly(call: Callable[[], Returned], columns: float) -> Returned:
    """On many columns, wait for `call` on a thread that an interrupt leaves to finish alone.

    It must release the GIL, and write to nothing that outlives it.
    """
    if columns < _SLOW_FROM or current_thread() is not main_thread():
        return call()
    future: Future[Returned] = Future()

    def run() -> None:
        try:
            future.set_result(call())
        except BaseException as error:
            future.set_exception(error)

    Thread(target=run, daemon=True).start()
    while wait([future], 0.2).not_done:  # on Windows no signal ends a wait
        pass
    return future.result()
