"""Sum some rows plainly where that can be certified, and exactly otherwise, on any back end."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gramian.errors import GramianError
from gramian.formula.layout import Layout
from gramian.kernels.rowwise.frame import NOT_FINITE, SOUND
from gramian.linalg.cholesky import certifies
from gramian.linalg.matrices import Floats
from gramian.threads import Threads


class UnscreenedError(Exception):
    """A block holds a value that is not finite, or a negative weight: screen it and try again."""


UNCERTAIN = -1
"""Beside a frame's verdicts: a probe showed that plain sums would not be certified."""

_SMALL_ROWS = 4096


class Attempt(NamedTuple):
    verdict: int
    frame: Floats
    moments: Floats = np.zeros((2, 0, 0))
    tally: Floats = np.zeros(3)


Backend = Callable[[bool, bool], Attempt]
"""Sums the rows exactly or not, in a frame that all of them gave or only a sample."""


def may_be_plain(rows: int, columns: int) -> bool:
    return rows >= max(_SMALL_ROWS, 4 * columns)


def certified(
    backend: Backend, layout: Layout, plain_first: bool, screened: bool, threads: Threads
) -> Attempt:
    """A sample of rows gives the frame. Where that proves a poor guess, all rows give it.

    Unless the rows were `screened`, a value that is not finite raises `UnscreenedError`.
    """
    plain_attempt = [(False, False)] if plain_first else []
    for exact, thorough in (*plain_attempt, (True, False), (True, True)):
        attempt = backend(exact, thorough)
        if attempt.verdict == NOT_FINITE and not screened:
            raise UnscreenedError
        if attempt.verdict == SOUND and (
            exact or certifies(attempt.moments, layout.trailing_responses, threads)
        ):
            break
    if attempt.verdict == NOT_FINITE:
        raise GramianError(f"The products of the terms of {layout.formula} overflow.")
    return attempt
