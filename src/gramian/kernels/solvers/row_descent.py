"""Stochastic descent on a matrix's own rows, with penalties, at the cost of the stored values.

A ridge penalty shrinks one common scale. An absolute one is Tsuruoka's: each slope pays what it
owes when its column next has a value.
"""

import math

import numpy as np
from numpy.typing import NDArray

from gramian.kernels.arithmetic.lanes import at
from gramian.kernels.compiler import helper, kernel
from gramian.kernels.solvers.columns import Floats, Places, Starts

SLOPES, PAID, TOTALS = range(3)
"""The rows of the *vectors*. The totals are of the points that are averaged."""
INTERCEPT, TIME, OWED, INTERCEPT_TOTAL, AVERAGED, LOSS = range(6)
"""The entries of the *state*."""
RATE, POWER, DELAY, L1, L2, INTERCEPT_SHARE, AVERAGE_FROM, CAPPED = range(8)
"""The entries of the *rule*. Step t has the rate RATE / (t + DELAY) ** POWER."""


@helper
def _settle(vectors: Floats, scale: float, scales: float) -> None:
    for j in range(vectors.shape[1]):
        vectors[TOTALS, j] += scales * vectors[SLOPES, j]
        vectors[SLOPES, j] *= scale


@kernel
def visit_rows(
    starts: Starts,
    places: Places,
    values: Floats,
    y: Floats,
    weights: Floats,
    order: NDArray[np.int64],
    batch: int,
    rule: Floats,
    vectors: Floats,
    state: Floats,
) -> None:
    """A dense matrix has the places of one row. A `CAPPED` step stops at its row's solution."""
    slopes, paid, totals = (
        at(vectors, 0),
        at(vectors, vectors.shape[1]),
        at(vectors, 2 * vectors.shape[1]),
    )
    errors, scale, scales, is_dense = np.empty(batch), 1.0, 0.0, len(places) != len(values)
    for first in range(0, len(order), batch):
        rows = order[first : first + batch]
        rate = (
            rule[RATE] / (state[TIME] + rule[DELAY]) ** rule[POWER] if rule[POWER] else rule[RATE]
        )
        for number, row in enumerate(rows):
            own, where = at(values, starts[row]), at(places, 0 if is_dense else starts[row])
            mean, length = 0.0, rule[INTERCEPT_SHARE]
            for k in range(starts[row + 1] - starts[row]):
                mean, length = mean + own[k] * slopes[where[k]], length + own[k] * own[k]
            error = mean * scale + state[INTERCEPT] - y[row]
            state[LOSS] += error * error / 2
            size = (
                min(rate * weights[row], 1 / length)
                if rule[CAPPED] and length
                else rate * weights[row]
            )
            errors[number] = size * min(max(error, -1e12), 1e12) / len(rows)
        scale *= max(1 - rate * rule[L2], 0.0)
        if scale < 1e-4:
            _settle(vectors, scale, scales)
            scale, scales = 1.0, 0.0
        for number, row in enumerate(rows):
            own, where = at(values, starts[row]), at(places, 0 if is_dense else starts[row])
            step = errors[number] / scale
            for k in range(starts[row + 1] - starts[row]):
                slopes[where[k]] -= step * own[k]
            for k in range(starts[row + 1] - starts[row] if scales else 0):
                totals[where[k]] += scales * step * own[k]
            state[INTERCEPT] -= errors[number] * rule[INTERCEPT_SHARE]
        if 0 < rule[AVERAGE_FROM] <= state[TIME]:
            scales += scale
            state[INTERCEPT_TOTAL] += state[INTERCEPT]
            state[AVERAGED] += 1
        state[OWED] += rate * rule[L1]
        for row in rows[: len(rows) if rule[L1] else 0]:
            where = at(places, 0 if is_dense else starts[row])
            for k in range(starts[row + 1] - starts[row]):
                j = where[k]
                before, sign = slopes[j], math.copysign(1.0, slopes[j])
                if before != 0.0:
                    slopes[j] = (
                        sign * max(abs(before) - (state[OWED] + sign * paid[j]) / scale, 0.0) + 0.0
                    )
                    paid[j] += scale * (slopes[j] - before)
                    totals[j] -= scales * (slopes[j] - before)
        state[TIME] += 1
    _settle(vectors, scale, scales)
