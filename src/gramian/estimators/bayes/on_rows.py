"""The posterior of more slopes than there are rows, with no matrix of the slopes by the slopes.

With A the columns times the prior's deviations over σ, and U s² U' = AA', the slopes' covariance in
those units is σ² (I - A'U U'A / (1 + s²)).
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from gramian.estimators.matrix.columns import less_offsets
from gramian.estimators.matrix.ridge_solver import RidgeSolver
from gramian.io.memory.sparse import is_sparse
from gramian.linalg.lapack import one_thread
from gramian.linalg.matrices import Floats

_VALUES = 2**22


@dataclass(frozen=True, eq=False)
class RowCovariance:
    """All is over σ². A slope's prior variance is its solver's, over the penalty."""

    solver: RidgeSolver
    penalty: float

    @property
    def _variances(self) -> Floats:
        return self.solver.scales**2 / self.penalty

    def _taken(self) -> Any:
        """Blocks of rows t, such that the covariance is diag(variances) - Σ t t'."""
        squares = self.solver.singular.squares
        amounts, step = (
            np.diag((self.penalty * (self.penalty + squares)) ** -0.5),
            max(_VALUES // self.solver.Z.size, 64),
        )
        return (
            self.solver.along(amounts[first : first + step])
            for first in range(0, len(squares), step)
        )

    def of_rows(self, X: Any) -> Floats:
        """The variance of each row's mean."""
        Z, variances = self.solver.Z, self._variances
        with one_thread(), np.errstate(all="ignore"):
            X, means = less_offsets(X, Z.offsets), Z.means
            squares = X.power(2) if is_sparse(X) else X * X
            total = squares @ variances - 2 * (X @ (variances * means)) + variances @ means**2
            for rows in self._taken():
                total -= np.square(X @ rows.T - rows @ means).sum(axis=1)
        return np.asarray(np.maximum(total, 0.0) + Z.first / Z.weight)

    @cached_property
    def of_coefficients(self) -> Floats:
        Z, total = self.solver.Z, self._variances
        level = total @ Z.raw_means**2 + 1 / Z.weight
        with one_thread():
            for rows in self._taken():
                total, level = (
                    total - np.einsum("kj,kj->j", rows, rows),
                    level - np.square(rows @ Z.raw_means).sum(),
                )
        return np.asarray(np.maximum(np.append([level] * Z.first, total), 0.0))

    def draws(self, rng: np.random.Generator, count: int) -> Floats:
        """Draws from the prior, less the posterior mean that their fit and new noise would give."""
        solver, Z = self.solver, self.solver.Z
        prior = rng.standard_normal((count, Z.size)) * np.sqrt(self._variances)
        with one_thread():
            data = Z.fitted(prior.T) + rng.standard_normal((Z.rows, count))
            slopes = prior - solver.along(
                data.T @ solver.left / (solver.singular.squares + self.penalty)
            )
        coef = Z.coef(slopes, 0.0)
        coef[:, : Z.first] += rng.standard_normal((count, Z.first)) / math.sqrt(Z.weight)
        return coef
