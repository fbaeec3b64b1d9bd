"""Where a descent should end, and how its distance from there is measured."""

from __future__ import annotations

import math

import numpy as np

from gramian.estimators.descent.coordinates import RAW, Coordinates
from gramian.gram.solutions.solution import factored
from gramian.kernels.arithmetic.double_double import add
from gramian.linalg.cholesky import ALWAYS_OUT, rules_of
from gramian.linalg.lapack import one_thread
from gramian.linalg.matrices import Floats, rescaled
from gramian.threads import Threads


def minimum_of(coordinates: Coordinates, threads: Threads) -> Floats:
    """Where descent leads: the minimum nearest the start, as no gradient has a flat part."""
    size, aliased = coordinates.size, coordinates.cost.solution.aliased
    noise = np.zeros(size + 1)
    noise[[*aliased, size]] = ALWAYS_OUT
    rules = rules_of(size + 1, noise)
    factor = factored(coordinates.products, rules, size, False, threads)
    minimum, flat = -factor.inverse[:, :size, size], factor.inverse[0, :size, :size]
    if (flat := flat[:, ~factor.kept[:size]]).size:
        with one_thread():
            basis = np.linalg.qr(flat)[0]
            minimum = np.array(add(*minimum, -basis @ (minimum[0] @ basis), 0.0))
    return minimum


def yardstick_of(coordinates: Coordinates, minimum: Floats) -> Floats:
    """Weights that scale each coefficient by its column's spread, over their norm or y's spread."""
    centred, cost = coordinates.centred, coordinates.cost
    spreads = np.append(np.ones(centred.first), centred.spreads[:-1])
    weights = rescaled(spreads, cost.exponents[:-1]) if coordinates.kind == RAW else spreads > 0
    best = rescaled(np.nan_to_num(cost.solution.estimates[0, centred.first :]), -centred.shifts)
    norm = max(math.hypot(*best * centred.spreads[:-1]), centred.spreads[-1])
    scaled: Floats = weights / (norm or math.hypot(*minimum[0] * weights) or 1.0)
    return scaled
