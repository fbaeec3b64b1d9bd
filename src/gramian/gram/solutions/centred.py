"""The normal equations of the model's own columns, with the intercept profiled out.

Penalties, bounds and priors are stated for the model's columns, so those estimators cannot work in
the design's working basis. Everything here is in the Gram's *scaled* units unless it says "raw":
a slope is `ldexp(slope, shifts)` in raw units, and a sum of squares `ldexp(sum, 2 * exponent)`.
Arguments called `slopes` are doubles (p,), double-doubles (2, p), or columns of those (2, p, m).
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from gramian.gram.gram import Gram
from gramian.gram.solutions.solution import rank_rules
from gramian.kernels.arithmetic.double_double import add
from gramian.kernels.rowwise.frame import ORIGIN
from gramian.kernels.rowwise.maps import Sparse
from gramian.kernels.solvers.panels import NOISE
from gramian.linalg.matrices import (
    Floats,
    congruent,
    mapped,
    product,
    rescaled,
    sparse_transposed,
    widened,
)

_CANCELLATION = 1e4
_FAR = 1e16


def _as_columns(slopes: Floats) -> Floats:
    slopes = widened(slopes) if slopes.ndim == 1 else slopes
    return slopes[:, :, None] if slopes.ndim == 2 else slopes


@dataclass(frozen=True, eq=False)
class Centred:
    """SSE(slopes) = r' matrix r for r = (-slopes, 1), at the best intercept for those slopes."""

    gram: Gram
    first: int
    """1 if an intercept was profiled out, and else 0: the slopes belong to `names[first:]`."""
    matrix: Floats
    """Double-double, (2, p + 1, p + 1), the response last. A constant column is exactly zero."""
    working_means: Floats
    """Double-double, (2, 1, k); zero if nothing was profiled out."""
    noise: Floats
    """The norm of the rounding error that each column of `matrix` may carry."""

    @property
    def size(self) -> int:
        return int(self.matrix.shape[1]) - 1

    @property
    def names(self) -> tuple[str, ...]:
        return self.gram.names[self.first :]

    @property
    def weight(self) -> float:
        """The total weight; without weights, the number of rows."""
        if self.gram.singletons:
            return math.ldexp(self.gram.counts.weight, -2 * self.gram.weight_exponent)
        return float(self.gram.filled.moments[0, 0, 0])

    @property
    def free(self) -> int:
        """The coefficients that were profiled out: any intercept, and any absorbed effects."""
        return self.first + self.gram.absorbed_rank

    @property
    def intercept_squares(self) -> float:
        """The weight, or what absorbed slopes leave of it."""
        return float(self.gram.moments[0, 0, 0])

    @property
    def total_squares(self) -> float:
        """The SSE with no slopes."""
        return float(self.matrix[0, -1, -1])

    @cached_property
    def exponents(self) -> NDArray[np.int64]:
        """A raw column, or last the response, is 2 to this power times the scaled one."""
        return self.gram.design.exponents[self.first :].astype(np.int64)

    @property
    def shifts(self) -> NDArray[np.int64]:
        shifts: NDArray[np.int64] = self.exponents[-1] - self.exponents[:-1]
        return shifts

    @property
    def exponent(self) -> int:
        return self.gram.exponent

    @cached_property
    def spreads(self) -> Floats:
        """Weighted standard deviations (divisor n), the response's last; 0 for a constant.

        Without an intercept they are root mean squares.
        """
        spreads: Floats = np.sqrt(self.matrix[0].diagonal() / self.weight)
        return spreads

    @property
    def means(self) -> Floats:
        """The raw means of plain numeric columns; zero if no intercept was profiled out."""
        if not self.first:
            return np.zeros(self.size)
        offsets = rescaled(self.working_means[0, 0, 1:-1], self.exponents[:-1])
        return np.asarray(self.gram.filled.frame[ORIGIN, 1 : self.size + 1] + offsets)

    @cached_property
    def cancellation(self) -> Floats:
        """Each column's sum of squares over its working twin's, where no intercept centres it.

        `matrix` keeps that many times fewer digits of what tells the column from earlier ones.
        """
        if self.first or self.gram.design.basis is None:
            return np.ones(self.size)
        own = self.working_squares[:-1]
        noise = rank_rules(self.gram, self.gram.working, None)[NOISE, :-1]
        return np.asarray(
            self.matrix[0].diagonal()[:-1] / np.where(own > noise * noise, own, np.inf)
        )

    @property
    def is_far_from_origin(self) -> bool:
        return not self.first and bool((self.cancellation > _FAR).any())

    def residuals(self, slopes: Floats) -> Floats:
        """The columns (-slopes, 1), shaped (2, p + 1, m)."""
        columns = _as_columns(slopes)
        residuals = np.zeros((2, self.size + 1, columns.shape[2]))
        residuals[:, :-1], residuals[0, -1] = -columns, 1.0
        return residuals

    def sse(self, slopes: Floats) -> Floats:
        """One sum of squared errors for each column of slopes."""
        columns, matrix = self.residuals(slopes), self.matrix
        if self.is_far_from_origin:
            columns, matrix = self.in_working(columns), self.gram.working
        rows = columns.transpose(0, 2, 1)
        pulls = product(rows, matrix)
        pairs = (product(rows[:, i : i + 1], pulls[:, i, :, None]) for i in range(rows.shape[1]))
        return np.maximum([pair[0, 0, 0] for pair in pairs], 0.0)

    def in_working(self, columns: Floats) -> Floats:
        """Combinations (2, p + 1, m) of the centred columns, as (2, k, m) of the working ones."""
        padded = np.zeros((2, self.first + self.size + 1, columns.shape[2]))
        padded[:, self.first :] = columns
        working = mapped(sparse_transposed(self.gram.design.forward, padded.shape[1]), padded)
        if self.first:
            working[:, 0] = 0.0
            working[:, :1] = -product(self.working_means, working)
        return working

    def dependency(self, slopes: Floats) -> Floats:
        """The residual as a combination (2, k) of the working columns, for `predictor_of`."""
        return self.in_working(self.residuals(slopes))[:, :, 0]

    def cancels(self, slopes: Floats) -> bool:
        """Whether a prediction's terms are so much larger than it that doubles will not do."""
        terms = np.abs(self.dependency(slopes)[0]) * np.sqrt(self.working_squares)
        return bool(terms.sum() > _CANCELLATION * terms[-1])

    @cached_property
    def working_squares(self) -> Floats:
        squares: Floats = np.abs(self.gram.working[0].diagonal())
        return squares

    def coef(self, slopes: Floats) -> Floats:
        """Raw coefficients in the order of the Gram's names; for columns of slopes, a row each."""
        rows = rescaled(_as_columns(slopes).sum(axis=0).T, self.shifts) + 0.0
        if self.first:
            residuals = mapped(self.gram.design.back, self.in_working(self.residuals(slopes)))
            intercepts = rescaled(0.0 - residuals[0, 0], int(self.exponents[-1]))
            rows = np.column_stack([intercepts, rows])
        return rows if slopes.ndim == 3 else rows[0]

    def about(self, slopes: Floats) -> Floats:
        """`matrix` with the residual of these slopes in place of the response."""
        if not slopes.any():
            return self.matrix
        residual = self.residuals(slopes)
        pull = product(residual.transpose(0, 2, 1), self.matrix)
        moved = self.matrix.copy()
        moved[:, -1] = moved[:, :, -1] = pull[:, 0]
        moved[:, -1:, -1:] = product(pull, residual)
        return moved


def _centring(means: Floats) -> Sparse:
    """The map that takes from each row of a Gram its mean times the intercept's row."""
    size = means.shape[1]
    indices, values = np.zeros(2 * size, np.int64), np.zeros((2, 2 * size))
    indices[::2], values[0, ::2], values[:, 1::2] = np.arange(size), 1.0, -means
    return np.arange(0, 2 * size + 1, 2), indices, values


def centred_of(gram: Gram, profile: bool = True) -> Centred:
    """Unless `profile`, an intercept stays in as the first of the slopes."""
    working, forward = gram.working, gram.design.forward
    first, noise = int(profile and gram.formula.intercept), rank_rules(gram, working, None)[NOISE]
    means, noise[-1] = np.zeros((2, 1, working.shape[1])), 0.0
    if first:
        # Centre the working columns, whose means are small, and only then map them.
        guess = widened(np.array([[1 / working[0, 0, 0]]]))
        shortfall = add(1.0, 0.0, *-product(guess, working[:, :1, :1]))[0]
        guess[1] = guess[0] * shortfall
        means = product(guess, working[:, :1])
        working = mapped(_centring(means[:, 0]), working)
        working[:, 0] = working[:, :, 0] = noise[0] = 0.0
    if first and gram.design.basis is None:
        matrix = working
    else:
        matrix, (starts, indices, values) = congruent(forward, working), forward
        noise = np.add.reduceat(noise[indices] * np.abs(values[0]), starts[:-1])
    matrix, noise = matrix[:, first:, first:].copy(), noise[first:]
    constant = np.flatnonzero(matrix[0].diagonal() <= noise * noise)
    matrix[:, constant] = matrix[:, :, constant] = 0.0
    return Centred(gram, first, matrix, means, noise)
