"""A ridge penalty as further rows, for the solvers that know only least squares."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from gramian.gram.gram import Gram
from gramian.gram.solutions.shrinkage import HEAVIEST
from gramian.kernels.arithmetic.double_double import add
from gramian.kernels.rowwise.frame import EXPONENT
from gramian.linalg.matrices import rescaled


def with_penalty(gram: Gram, penalty: float) -> Gram:
    """The Gram whose SSE has penalty ‖w‖² added, for a model of plain numeric columns.

    Each slope gets a row that is √penalty in its column, and 0 in all others and the intercept's.
    """
    if not penalty:
        return gram
    sums = gram.filled
    slopes, moments = np.arange(1, sums.layout.first_response), sums.moments.copy()
    exponents = sums.frame[EXPONENT, slopes].astype(int) + gram.weight_exponent
    scaled = np.minimum(rescaled(penalty, -2 * exponents), HEAVIEST)
    moments[:, slopes, slopes] = add(*moments[:, slopes, slopes], scaled, 0.0)
    return replace(gram, sums=sums._replace(moments=moments))
