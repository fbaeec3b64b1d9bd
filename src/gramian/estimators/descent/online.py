"""One epoch of stochastic descent on a batch of rows, from where earlier batches left off."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from gramian.errors import GramianError
from gramian.kernels.solvers.steps import shrinking_steps
from gramian.linalg.matrices import Floats

if TYPE_CHECKING:
    from scipy.sparse import sparray

_VALUES = 2**20


def stepped(
    X: Floats | sparray,
    y: Floats,
    weights: Floats,
    order: NDArray[np.intp],
    rule: tuple[float, float, bool],
    start: Floats,
) -> Floats:
    """`rule` is the rate, the ridge penalty, and whether `start[0]`, the intercept, may move."""
    coef = start.astype(np.float64)
    for rows in np.array_split(order, len(order) * X.shape[1] // _VALUES + 1):
        part = X[rows] if isinstance(X, np.ndarray) else X[rows].toarray()
        shrinking_steps(
            *(np.ascontiguousarray(a, float) for a in (part, y[rows], weights[rows])), rule, coef
        )
    if not np.abs(coef).max() < 1e100:
        raise GramianError(f"The descent diverges at the rate {rule[0]:g}. Lower it, or scale X.")
    return coef
