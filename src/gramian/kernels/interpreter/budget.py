"""When to interpret a kernel that is not yet compiled, and when to stop doing so."""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from gramian.kernels.interpreter.functions import interpret

SWITCH = "GRAMIAN_ALWAYS_COMPILE"
_MOST_WORK = 150_000
"""In one call. A unit is about one product of double-doubles, which takes 10 microseconds."""
_SECONDS = 10.0
"""A process interprets each kernel for at most this long, if the cache does not fill."""


def work_in(*values: object) -> int:
    """A guess that errs high: each item of an array meets all those along its shorter side."""
    work = 0
    for value in values:
        if isinstance(value, tuple):
            work += work_in(*value)
        elif isinstance(value, np.ndarray):
            work += value.size * (min(value.shape[-2:]) if value.ndim > 1 else 1)
    return work


def heavier(factor: int) -> Callable[..., int]:
    """For a kernel that takes this many times as long as `work_in` guesses."""
    return lambda *values: factor * work_in(*values)


class Budget:
    def __init__(self, function: Callable[..., Any], work: Callable[..., float]) -> None:
        self._function, self._work, self._spent = function, work, 0.0

    def allows(self, arguments: tuple[Any, ...]) -> bool:
        if os.environ.get(SWITCH) or self._spent >= _SECONDS:
            return False
        return self._work(*arguments) <= _MOST_WORK

    def run(self, *arguments: Any) -> Any:
        start = time.perf_counter()
        result = interpret(self._function, arguments)
        self._spent += time.perf_counter() - start
        return result
