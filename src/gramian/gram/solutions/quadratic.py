"""The cost J = SSE / 2m at any coefficients, from the least-squares factor.

With L the factor and r a residual's *dependency* (its combination of the working columns),
SSE = (least SSE) + |L'r|². Only L'r cancels near the minimum, and that is done in double-double.
Dependencies are columns, shaped (2, k, count).
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from gramian.gram.gram import Gram
from gramian.gram.solutions.solution import Solution
from gramian.kernels.rowwise.maps import Sparse
from gramian.linalg.matrices import (
    Floats,
    mapped,
    rescaled,
    sparse_rows,
    sparse_transposed,
    transposed,
    widened,
)


@dataclass(frozen=True, eq=False)
class Quadratic:
    """Sums of squares are in the Gram's scaled units; coefficients, costs and gradients are raw."""

    solution: Solution

    @property
    def gram(self) -> Gram:
        return self.solution.gram

    @cached_property
    def exponents(self) -> NDArray[np.int64]:
        return self.gram.design.exponents.astype(np.int64)

    @cached_property
    def _to_working(self) -> Sparse:
        return sparse_transposed(self.gram.design.forward, len(self.exponents))

    @cached_property
    def _whitening(self) -> Sparse:
        return sparse_rows(transposed(self.solution.factor.lower))

    @cached_property
    def _lower(self) -> Sparse:
        return sparse_rows(self.solution.lower[:, :-1])

    def in_working(self, columns: Floats) -> Floats:
        """Combinations of the model's scaled columns, as ones of the working columns."""
        return mapped(self._to_working, widened(columns))

    def dependencies(self, thetas: Floats) -> Floats:
        """For raw coefficients, a row each."""
        columns = np.ones((len(self.exponents), len(thetas)))
        columns[:-1] = -rescaled(thetas, self.exponents[:-1] - self.exponents[-1]).T
        return self.in_working(columns)

    def thetas(self, dependencies: Floats) -> Floats:
        scaled = 0.0 - mapped(self.gram.design.back, dependencies)[0, :-1].T
        return rescaled(scaled, self.exponents[-1] - self.exponents[:-1])

    @property
    def least_sse(self) -> float:
        return max(float(self.solution.factor.pivots[-1]), 0.0)

    def excess(self, dependencies: Floats) -> Floats:
        """SSE less its minimum."""
        whitened = mapped(self._whitening, dependencies)[0]
        excess: Floats = np.einsum("ij,ij->j", whitened, whitened)
        return np.where(np.isnan(excess), np.inf, excess)  # an overflow in double-double gives NaN

    def as_cost(self, squares: Floats | float) -> Floats:
        return rescaled(squares / (2 * self.gram.nobs), 2 * self.gram.exponent)

    def costs(self, dependencies: Floats) -> Floats:
        return self.as_cost(self.least_sse + self.excess(dependencies))

    def gradients(self, dependencies: Floats) -> Floats:
        pulls = mapped(self._lower, mapped(self._whitening, dependencies))[0].T
        exponents = self.exponents[:-1] + self.gram.weight_exponent + self.gram.exponent
        return rescaled((0.0 - pulls) / self.gram.nobs, exponents)
