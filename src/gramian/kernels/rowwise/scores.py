"""Rows' scores for robust covariances. `whitened` has a column for each row of data."""

import math

import numpy as np
from numpy.typing import NDArray

from gramian.kernels.compiler import kernel

LEVERAGE_ONE = 1e-10
"""A row whose leverage is this near 1 is fitted by itself alone, and has no residual."""
_BLOCK = 128


@kernel
def fill_scores(
    whitened: NDArray[np.float64],
    pulls: NDArray[np.float64],
    weights: NDArray[np.float64],
    further: NDArray[np.float64],
    power: float,
    scores: NDArray[np.float64],
) -> NDArray[np.bool_]:
    """scores = whitened * pulls / (1 - leverage)^power, for a power of 0, 1/2 or 1.

    `weights` has one for each row, or one for all. `further`, unless it is empty, adds to each
    row's squares. Returns the rows of leverage 1, which score 0.
    """
    alone, block = np.zeros(len(pulls), np.bool_), np.empty(_BLOCK)
    for first in range(0, len(pulls), _BLOCK):
        rows = min(_BLOCK, len(pulls) - first)
        for r in range(rows):
            block[r] = further[first + r] if len(further) else 0.0
        for j in range(len(whitened) if power else 0):
            values = whitened[j, first:]
            for r in range(rows):
                block[r] += values[r] * values[r]
        own, flags = pulls[first:], alone[first:]
        for r in range(rows):
            # With instruments, a leverage can pass 1.
            rest = abs(1.0 - block[r] * weights[first + r if len(weights) > 1 else 0])
            flags[r] = rest < LEVERAGE_ONE
            block[r] = 0.0 if flags[r] else own[r] / (rest if power == 1.0 else math.sqrt(rest))
        for j in range(len(whitened)):
            values, out = whitened[j, first:], scores[j, first:]
            for r in range(rows):
                out[r] = values[r] * block[r]
    return alone
