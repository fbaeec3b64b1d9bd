"""Least squares by a Cholesky factor of the working columns' Gram, in formula order."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from gramian.gram.gram import Gram
from gramian.gram.solutions.aliasing import without_remainders
from gramian.kernels.arithmetic.double_double import add
from gramian.kernels.rowwise.maps import rounding_norms
from gramian.kernels.solvers.panels import KEPT, NOISE, TOLERANCE, assess, read_solution
from gramian.linalg.cholesky import ALWAYS_OUT, Factor, factorize, rules_of
from gramian.linalg.matrices import (
    Floats,
    frozen,
    mapped,
    product,
    quadratic,
    sparse_rows,
    transposed,
    widened,
)
from gramian.threads import Threads

PERFECT_FIT = 1e-13
_PLAIN_FROM = 128
_PLAIN_INFLATION = 1e5
"""A factor in doubles keeps 10 digits while the variance inflations add up to less than this."""


@dataclass(eq=False)
class Solution:
    """The factor, and what follows from it. Sums of squares are in the Gram's scaled units."""

    gram: Gram
    factor: Factor
    squares: Floats
    """Each working column's sum of squares."""
    size: int
    """The number of coefficients, aliased or not."""
    rank: int
    sse: float
    """The sum of squared errors; 0 if the fit is perfect but for rounding."""
    least_share: float
    """The smallest share of a kept column's spread, squared, that earlier ones leave."""

    @property
    def response(self) -> int:
        """The response's working column."""
        return self.size

    @property
    def df_resid(self) -> int:
        return self.gram.nobs - self.gram.absorbed_rank - self.rank

    def for_response(self, number: int) -> Solution:
        """The solution for one of several responses, cut from the factor that they share."""
        rows, half, verdict = self.factor
        columns = np.append(np.arange(self.size), self.size + number)
        own = np.ascontiguousarray(rows[:, np.append(columns, half + columns)[:, None], columns])
        factor = Factor(own, len(columns), np.ascontiguousarray(verdict[:, columns]))
        return _solution(self.gram.for_response(number), factor, self.squares[columns])

    @cached_property
    def root(self) -> Floats:
        """The factor's inverse for the model's own columns, in double-double.

        Kept columns K give the unscaled covariance K K'. Each other column is a dependency.
        """
        root = mapped(self.gram.design.back, self.factor.inverse)
        # A working column can hold a multiple of an aliased one: put that one's dependency for it.
        for column in np.flatnonzero(~self.factor.kept[: self.size]):
            if root[0, column, column + 1 :].any():
                later = root[:, :, column + 1 :]
                parts = product(root[:, :, column : column + 1], later[:, column : column + 1])
                later[:] = add(*later, *-parts)
        return root

    @cached_property
    def estimates(self) -> Floats:
        """The coefficients, and their standard errors at a scaled residual variance of 1."""
        return self._estimates(self.response)

    @cached_property
    def every_response(self) -> tuple[Floats, Floats]:
        """Coefficients and classical standard errors, with a column for each response."""
        responses, df = range(self.size, len(self.squares)), self.df_resid
        coef, unit_errors = np.stack([self._estimates(column) for column in responses], axis=2)
        sse = [_assessed(self.gram, self.factor, self.squares, column)[1] for column in responses]
        stderr = unit_errors * np.sqrt(np.array(sse) / df if df > 0 else np.nan)
        return frozen(coef), frozen(stderr)

    def _estimates(self, response: int) -> Floats:
        design, (rows, half, verdict) = self.gram.design, self.factor
        back = design.back
        if self.rank < self.size:
            back, rows, half = sparse_rows(widened(np.eye(self.size))), self.root, 0
        both: Floats = read_solution(back, rows, half, verdict, design.exponents, response)
        both = both[:, : self.size]
        if self.rank < self.size:
            both[:, verdict[KEPT, : self.size] == 0] = np.nan
        return both

    @property
    def spreads(self) -> Floats:
        """Each working column's norm, about its mean if there is an intercept."""
        squares = self.squares
        if self.gram.formula.intercept:
            squares = squares - self.factor.rows[0, : len(squares), 0] ** 2
        return np.sqrt(np.abs(squares))

    @cached_property
    def lower(self) -> Floats:
        """The Cholesky factor of the model's own columns. A response's row holds its effects."""
        return mapped(self.gram.design.forward, self.factor.lower)

    @property
    def explained(self) -> float:
        """The sum of squares that the terms explain, beyond the intercept if there is one."""
        if self.gram.formula.intercept and not self.gram.formula.offsets:
            effects = self.factor.rows[0, self.response, 1 : self.size]
        else:
            effects = self.lower[0, self.response, int(self.gram.formula.intercept) : self.size]
        return math.fsum(effects * effects)

    @property
    def dependency(self) -> Floats:
        """The residual as a combination (2, k) of the working columns."""
        return self.factor.inverse[:, :, self.response]

    @property
    def effects(self) -> Floats:
        """The response along each whitened direction. Their squares are the sequential sums."""
        return np.asarray(self.lower[0, self.response][self.factor.kept])

    @cached_property
    def inflation(self) -> float:
        return _inflation(self.factor, self.squares)

    @property
    def aliased(self) -> NDArray[np.intp]:
        return np.flatnonzero(self.factor.verdict[KEPT, : self.size] == 0)


def _assessed(
    gram: Gram, factor: Factor, squares: Floats, response: int
) -> tuple[int, float, float]:
    rank, left, scale, least_share = assess(*factor, squares, gram.formula.intercept, response)
    if gram.within is not None:  # rounding is in proportion to what the effects took
        totals = gram.filled.moments[0].diagonal()
        scale += math.sqrt(totals[gram.layout.first_response + response - len(gram.names)])
    spare_rows = gram.counts.rows - gram.absorbed_rank - rank
    is_exact = gram.within is None or gram.within.exact_rank
    perfect = left <= (PERFECT_FIT * scale) ** 2 or (is_exact and not spare_rows)
    return rank, 0.0 if perfect else left, least_share


def _solution(gram: Gram, factor: Factor, squares: Floats) -> Solution:
    size = len(gram.design.names)
    return Solution(gram, factor, squares, size, *_assessed(gram, factor, squares, size))


def _inflation(factor: Factor, squares: Floats) -> float:
    """The trace of the inverse correlation matrix: at least 1 over its least eigenvalue."""
    inverse = factor.inverse[0]
    by_column = np.einsum("ij,ij,i->j", inverse, inverse, squares)
    return float(by_column[factor.kept].sum())


def rank_rules(gram: Gram, working: Floats, rank_tol: float | None) -> Floats:
    sums, design = gram.filled, gram.design
    noise = rounding_norms(sums.moments, sums.frame, sums.steps)
    if gram.within is not None:
        noise[0] = np.hypot(noise[0], gram.within.rounding)
    if design.basis is not None:
        starts, indices, values = design.basis
        noise = np.add.reduceat(noise[:, indices] * np.abs(values[0]), starts[:-1], axis=1)
    rules = rules_of(working.shape[1])
    if rank_tol is None:
        np.hypot(noise[0], noise[1], out=rules[NOISE])
    else:
        squares = working[0].diagonal()
        if gram.formula.intercept:
            squares = squares - working[0, 0] ** 2 / working[0, 0, 0]
        rules[NOISE], rules[TOLERANCE] = noise[0], rank_tol**2 * np.abs(squares)
    rules[NOISE, len(design.names) :] = ALWAYS_OUT
    return rules


def _refine(factor: Factor, working: Floats, size: int) -> None:
    """One Newton step, on a double-double gradient, gives a plain solution its last digits."""
    inverse = factor.inverse[0, :size, :size]
    for response in range(size, working.shape[1]):
        dependency = factor.inverse[:, :, response]
        gradient = product(dependency[:, None], working)
        whitened = np.einsum("ij,i->j", inverse, gradient[0, 0, :size])
        squares = product(dependency[:, None], transposed(gradient))[0, 0, 0]
        factor.pivots[response] = squares - (whitened * whitened).sum()
        dependency[0, :size] -= np.einsum("ij,j->i", inverse, whitened)


def factored(matrix: Floats, rules: Floats, size: int, exact: bool, threads: Threads) -> Factor:
    """Wide, well-conditioned matrices are factored in doubles and refined; all others exactly."""
    if size >= _PLAIN_FROM and not exact:
        factor = factorize(matrix, rules, threads, exact=False)
        squares = matrix[0].diagonal()
        if factor.kept[:size].all() and _inflation(factor, squares) < _PLAIN_INFLATION + size:
            _refine(factor, matrix, size)
            return factor
        del factor
    return factorize(matrix, rules, threads)


def solve_projected(plain: Solution, projected: Floats, threads: Threads) -> Solution:
    """Two-stage least squares, from the working columns' products once projected on instruments.

    The columns that `plain` left out stay out. The SSE is that of the columns themselves.
    """
    gram, working = plain.gram, plain.gram.working
    rules = rank_rules(gram, working, None)
    rules[NOISE, plain.aliased] = -rules[NOISE, plain.aliased] - 1e-300  # out, at its own threshold
    factor = factorize(projected, rules, threads)
    found = _solution(gram, factor, projected[0].diagonal().copy())
    sse = float(quadratic(found.dependency[:, None], working)[0, 0, 0])
    is_perfect = not plain.sse and sse <= PERFECT_FIT**2 * plain.squares[-1] / plain.least_share
    return replace(found, sse=0.0 if is_perfect else max(sse, 0.0))


def solve(gram: Gram, rank_tol: float | None, exact: bool, threads: Threads) -> Solution:
    working = gram.working
    rules = rank_rules(gram, working, rank_tol)
    factor = factored(working, rules, len(gram.design.names), exact, threads)
    solution = _solution(gram, factor, squares := working[0].diagonal().copy())
    if solution.rank == solution.size:
        return solution
    return _solution(
        gram, without_remainders(gram.design, working, rules, factor, threads), squares
    )
