"""The elastic net on more columns than rows, by Newton's method on its n residuals.

It may select far more columns than there are rows, which would make their Gram costly. Given the
residuals r, the slopes are w = soft(Z'r, l1) / l2, and r minimises |r|²/2 - y'r + l2 |w|²/2. That
is quadratic while the slopes keep their signs, so a whole step that keeps them ends at the minimum.
"""

from __future__ import annotations

import numpy as np

from gramian.estimators.lasso.elastic_net import NetPenalty
from gramian.estimators.matrix.row_space import RowSpace
from gramian.linalg.matrices import Floats

_STEPS, _HALVINGS = 100, 40
_STAGE, _TIE = 10, 1e-12
_CONDITION = 1e8
"""Past this ratio of Z's sum of squares to l2, the slopes would keep too few digits."""


def _minimum(
    space: RowSpace, y: Floats, l1: float, l2: float, positive: bool, residuals: Floats
) -> tuple[Floats, Floats] | None:
    """The residuals and the slopes, as columns, from a start at `residuals`."""

    def at(point: Floats, pulls: Floats) -> tuple[Floats, float]:
        slopes = (pulls - np.clip(pulls, -np.inf if positive else -l1, l1)) / l2
        return slopes, float(np.vdot(point, point / 2 - y) + l2 / 2 * np.vdot(slopes, slopes))

    pulls, settled = space.pulls(residuals), False
    slopes, value = at(residuals, pulls)
    for _ in range(_STEPS):
        hessian = space.products_of(np.flatnonzero(slopes)) / l2 + np.eye(len(y))
        step = np.asarray(np.linalg.solve(hessian, y - residuals - space.fitted(slopes)), float)
        change, signs = space.pulls(step), np.sign(slopes)
        for halvings in range(_HALVINGS):
            slopes, lower = at(residuals + step, pulls + change)
            kept = not halvings and np.array_equal(np.sign(slopes), signs)
            if kept or lower < value:
                break
            step, change = step / 2, change / 2
        else:
            return None
        residuals, pulls, value = residuals + step, pulls + change, lower
        if kept and settled:  # the second such step takes out the rounding of the first
            return residuals, np.where(np.abs(slopes) * l2 > _TIE * l1, slopes, 0.0)
        settled = kept
    return None


def newton_slopes(
    space: RowSpace, target: int, net: NetPenalty, penalties: Floats
) -> Floats | None:
    """A column of raw slopes for each of the falling penalties; None if this way does not serve."""
    y, weight = space.targets[:, target, None], space.weights.sum()
    l1, l2 = weight * net.l1_ratio, weight * (1 - net.l1_ratio)
    if not l2 * penalties[-1] * _CONDITION > space.sum_of_squares:
        return None
    level, residuals, columns = np.abs(space.pulls(y)).max() / l1 if l1 else 0.0, y, []
    for penalty in penalties.tolist():
        while True:  # far-off penalties are approached in stages
            level = max(level / _STAGE, penalty)
            found = _minimum(space, y, l1 * level, l2 * level, net.positive, residuals)
            if found is None:
                return None
            residuals, slopes = found
            if level == penalty:
                break
        columns.append(slopes)
    return np.hstack(columns)
