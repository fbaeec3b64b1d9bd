"""Satterthwaite's degrees of freedom, for a covariance whose own parameters were estimated.

The *variation* is a stack of matrices D, such that the estimated covariance of the whitened effects
is about I + Σ z D, for independent standard normal z.
"""

from __future__ import annotations

import numpy as np

from gramian.linalg.matrices import Floats, squares_of, times


def degrees_along(variation: Floats, rows: Floats) -> Floats:
    """For each row's combination of the effects: 2 over the relative variance of its variance."""
    with np.errstate(all="ignore"):
        rows = rows / np.abs(rows).max(axis=1, keepdims=True, initial=0.0)
        changes = np.array([(times(rows, each) * rows).sum(axis=1) for each in variation])
        return np.asarray(2 * squares_of(rows) ** 2 / np.square(changes).sum(axis=0))


def joint_degrees(variation: Floats, basis: Floats) -> float:
    """Fai and Cornelius's: those of the F that has the mean of these directions' squared t.

    The directions are those in which the variance is most and least sure, and so do not depend on
    units or contrasts.
    """
    if not len(basis):
        return np.nan
    parts = [times(times(basis, each), basis.T) for each in variation]
    vectors = np.linalg.eigh(sum(times(part, part) for part in parts))[1]
    each = degrees_along(variation, times(vectors.T, basis))
    if each.min() <= 2:
        return float(each.min())
    mean = (each / (each - 2)).mean()
    return float(2 * mean / (mean - 1))
