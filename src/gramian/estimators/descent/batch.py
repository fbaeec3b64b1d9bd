"""Batch gradient descent on the Gram, so that a step costs p² however many rows there are."""

from __future__ import annotations

import math

import numpy as np

from gramian.estimators.descent.coordinates import Coordinates
from gramian.estimators.descent.goal import minimum_of, yardstick_of
from gramian.estimators.descent.walk import BLOWN_UP, Outcome, StepRule, Walk
from gramian.kernels.arithmetic.double_double import add
from gramian.kernels.solvers.steps import GRADIENT, POINT, batch_steps
from gramian.linalg.matrices import product, transposed
from gramian.threads import Threads

TOLERANCE = 1e-8
_MARGIN = 1e-3
"""By default go this much closer, so that the smaller coefficients have their 8 digits too."""
_STEPS = 1_000_000
_UNSTABLE_STEPS = 10_000


def descend_on_gram(coordinates: Coordinates, plan: StepRule, threads: Threads) -> Outcome:
    """Without a rate, take 1 over the largest curvature, and damp the flattest one critically."""
    size, (least, largest) = coordinates.size, coordinates.curvatures
    rate, momentum = plan.rate or 1 / float(f"{largest:.3g}"), plan.momentum or 0.0
    if plan.rate is None and plan.momentum is None:
        momentum = (1 - math.sqrt(rate * least)) ** 2
    limit, tol = 2 * (1 + momentum) / largest, plan.tol or TOLERANCE
    last = _STEPS if plan.steps is None else plan.steps
    last = last if rate < limit else min(last, _UNSTABLE_STEPS)

    walk, minimum = Walk(coordinates, last), minimum_of(coordinates, threads)
    hessian = np.zeros((size, walk.walker.shape[1]))
    hessian[:, :size] = coordinates.hessian
    anchor, goal = np.zeros((2, size)), np.stack([minimum[0], yardstick_of(coordinates, minimum)])
    distance = math.hypot(*goal[0] * goal[1])
    near = (plan.tol or _MARGIN * TOLERANCE) ** 2 if plan.steps is None else -1.0
    far = math.inf if rate < limit else BLOWN_UP * distance * distance
    while walk.step < last and near < distance * distance < far:
        # Doubles carry only the way from an anchor, whose gradient is taken in double-double.
        residual = transposed(coordinates.residuals(anchor[:, None]))
        pull = product(residual, coordinates.products)[0, 0, :size]
        walk.walker[GRADIENT, :size], walk.walker[POINT] = -pull * coordinates.per_row, 0
        stops = (min(last, walk.step + min(max(10**9 // size**2, 100), 20_000)), near, far)
        state = (walk.clock, walk.marks, walk.trail)
        batch_steps(hessian, walk.walker, anchor[0], goal, (rate, momentum), stops, *state)
        with np.errstate(over="ignore", invalid="ignore"):
            anchor = np.array(add(*anchor, walk.walker[POINT, :size], 0.0))
            goal[0] = add(*minimum, *-anchor)[0]
            distance = math.hypot(*goal[0] * goal[1])
    stable_below = None if rate < limit else limit
    return Outcome(*walk.ended_at(anchor), rate, momentum, distance <= tol, stable_below)
