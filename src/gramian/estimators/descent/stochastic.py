"""Stochastic and mini-batch descent. Rows give the steps; the Gram sets the rate and judges."""

from __future__ import annotations

import math
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from gramian.estimators.descent.coordinates import Coordinates
from gramian.estimators.descent.goal import minimum_of, yardstick_of
from gramian.estimators.descent.walk import BLOWN_UP, Outcome, StepRule, Walk
from gramian.kernels.solvers.steps import AVERAGE, IN_EPOCH, POINT, row_steps
from gramian.linalg.matrices import Floats, widened
from gramian.threads import ONE_THREAD

TOLERANCE = 1e-3
"""The gap that is allowed, as a share of the least cost plus 1e-3 of the intercept-only cost."""
_SLACK = 5
"""Each scaled coefficient may be off by this many tolerances."""
_EPOCHS = 100
_VALUES = 4 * 10**8
"""Without a count of steps, stop after `_EPOCHS` or after reading this many values, if later."""
_WORSE = 1e3


def steps_per_epoch(rows: int, batch_size: int) -> int:
    return -(-rows // batch_size)


def _stiffness(largest: float, length: float, batch: int) -> float:
    """The curvature that a batch's step must allow for, given its rows' squared length."""
    return (largest * (batch - 1) + length) / batch


def descend_on_rows(
    coordinates: Coordinates, plan: StepRule, visits: Iterable[tuple[Floats, NDArray[np.int64]]]
) -> Outcome:
    """Without a rate, hold a safe one until the flattest direction has settled, then decay it."""
    cost, size, (least, largest) = coordinates.cost, coordinates.size, coordinates.curvatures
    count, momentum = cost.gram.counts.rows, plan.momentum or 0.0
    batch, rate, patience = min(plan.batch_size, count), plan.rate, math.inf
    if rate is None:
        stiffness = _stiffness(largest, 2 * float(coordinates.hessian.trace()), batch) or 1.0
        rate, patience = (1 - momentum) / stiffness, 2 * stiffness / least
    limit, last = 2 * (1 + momentum) / largest, plan.steps
    if last is None:
        last = steps_per_epoch(count, batch) * max(_EPOCHS, _VALUES // (count * (size + 16)))

    walk = Walk(coordinates, last)
    walk.walker[POINT, size] = walk.walker[AVERAGE, size] = -1.0
    point, baseline = walk.walker[AVERAGE, :size], float(coordinates.centred.matrix[0, -1, -1])
    excess = first = coordinates.excess(point)
    tol, minimum = plan.tol or TOLERANCE, minimum_of(coordinates, ONE_THREAD)
    yardstick = yardstick_of(coordinates, minimum)
    allowed = tol * (cost.least_sse + 1e-3 * baseline) or 1e-20 * first
    worst = max(cost.least_sse + first, baseline, 1e-300)
    stops, rule = (last, BLOWN_UP * worst * coordinates.per_row * count), (rate, momentum, patience)
    stable, converged = True, False
    for rows, order in visits:
        state = (walk.clock, walk.marks, walk.trail)
        stable = row_steps(rows, order, walk.walker, rule, (batch, count), stops, *state)
        if not stable or walk.step >= last or not walk.clock[IN_EPOCH]:
            excess = coordinates.excess(point)
            # Along a flat direction, a small gap still leaves the coefficients far off.
            distance = float(max(abs(point - minimum[0]) * yardstick))
            converged = excess <= allowed and distance <= _SLACK * tol
            if not stable or walk.step >= last or (plan.steps is None and converged):
                break
    # Noise alone can raise the cost somewhat, but not at a rate that batch descent cannot bear.
    if stable and excess <= (_WORSE * worst if rate < limit else first):
        stable_below = None
    else:
        longest = np.einsum("ij,ij->i", rows[:, :size], rows[:, :size]).max(initial=largest)
        stable_below = 2 * (1 - momentum) / _stiffness(largest, float(longest), batch)
    return Outcome(*walk.ended_at(widened(point)), rate, momentum, converged, stable_below)
