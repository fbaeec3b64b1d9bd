"""The elastic net on more columns than rows, by Newton's method on its n residuals.

It may select far more columns than there are rows, which would make their Gram costly. Given the
residuals r, the slopes are w = soft(Z'r, l1) / l2, and r minimises |r|²/2 - y'r + l2 |w|²/2. That
is quadratic while the slopes keep their signs, so a whole step that keeps them ends at the minimum.
"""

from __future__ import annotations

import numpy as np

from gramian.estimators.matrix.columns import Columns
from gramian.estimators.matrix.progress import Stop
from gramian.linalg.matrices import Floats

_STEPS, _HALVINGS = 100, 40
_TIE = 1e-12
_CONDITION = 1e8
"""Past this ratio of Z's sum of squares to l2, the slopes would keep too few digits."""


def by_residuals(
    Z: Columns, y: Floats, l1: Floats, l2: Floats, positive: bool, residuals: Floats, stop: Stop
) -> tuple[Floats, Floats, Floats] | None:
    """The slopes, residuals and pulls, from a start at `residuals`; None if this way fails."""
    if not (Z.squares / l2).sum() < _CONDITION * Z.rows:
        return None

    def at(point: Floats, pulls: Floats) -> tuple[Floats, float]:
        slopes = (pulls - np.clip(pulls, -np.inf if positive else -l1, l1)) / l2
        return slopes, float(point @ (point / 2 - y) + l2 @ slopes**2 / 2)

    pulls, settled = Z.pulls(residuals), False
    slopes, value = at(residuals, pulls)
    for _ in range(_STEPS):
        stop.check()
        part, signs = Z.subset(free := np.flatnonzero(slopes)), np.sign(slopes)
        if not settled:
            hessian = part.row_products(1 / l2[free]) + np.eye(len(y))
        step = np.asarray(
            np.linalg.solve(hessian, y - residuals - part.fitted(slopes[free])), float
        )
        change = Z.pulls(step)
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
            return np.where(np.abs(slopes) * l2 > _TIE * l1, slopes, 0.0), residuals, pulls
        settled = kept
    return None
