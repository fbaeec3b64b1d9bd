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
from gramian.formula.layout import Indices
from gramian.io.memory.sparse import is_sparse
from gramian.linalg.lapack import one_thread
from gramian.linalg.matrices import Floats

_VALUES = 2**22
_CANCELLED = 1e-7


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

    def _by_projection(self, X: Floats) -> Floats:
        """The same for centred rows whose variance is a tiny share of the prior's. It is slower."""
        solver, squares = self.solver, self.solver.singular.squares
        rest, total, first = X * solver.scales, np.zeros(len(X)), 0
        for rows in self._taken():
            own = squares[first : (first := first + len(rows))]
            vectors = (
                rows / solver.scales * np.sqrt(self.penalty * (self.penalty + own) / own)[:, None]
            )
            along = rest @ vectors.T
            rest, total = rest - along @ vectors, total + along**2 @ (1 / (self.penalty + own))
        return np.asarray(total + np.square(rest).sum(axis=1) / self.penalty)

    def _cancelled(self, total: Floats, prior: Floats) -> list[Indices]:
        """In batches, those where the subtraction has lost many digits."""
        lost, step = (
            np.flatnonzero(total < _CANCELLED * prior),
            max(_VALUES // self.solver.Z.size, 1),
        )
        return [lost[first : first + step] for first in range(0, len(lost), step)]

    def of_rows(self, X: Any) -> Floats:
        """The variance of each row's mean."""
        Z, variances = self.solver.Z, self._variances
        with one_thread(), np.errstate(all="ignore"):
            X, means = less_offsets(X, Z.offsets), Z.means
            squares = X.power(2) if is_sparse(X) else X * X
            total = squares @ variances - 2 * (X @ (variances * means)) + variances @ means**2
            for rows in self._taken():
                total -= np.square(X @ rows.T - rows @ means).sum(axis=1)
            for own in self._cancelled(total + 1, squares @ variances + variances @ means**2):
                total[own] = self._by_projection(
                    (X.tocsr()[own].toarray() if is_sparse(X) else X[own]) - means
                )
        return np.asarray(np.maximum(total, 0.0) + Z.first / Z.weight)

    @cached_property
    def of_coefficients(self) -> Floats:
        Z = self.solver.Z
        prior = np.append(self._variances, self._variances @ Z.raw_means**2)
        total = prior.copy()  # the intercept's is last
        with one_thread():
            for rows in self._taken():
                total -= np.append(
                    np.einsum("kj,kj->j", rows, rows), np.square(rows @ Z.raw_means).sum()
                )
            for own in self._cancelled(total, prior):
                units = np.where(
                    own[:, None] < Z.size, own[:, None] == np.arange(Z.size), Z.raw_means
                )
                total[own] = self._by_projection(units)
        return np.append([total[-1] + 1 / Z.weight] * Z.first, total[:-1])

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
