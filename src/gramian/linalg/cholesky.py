"""Cholesky factors of Grams, with the same bits on any number of threads."""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gramian.kernels.arithmetic.lanes import LINE, round_up
from gramian.kernels.arithmetic.products import SLACK, add_row_products
from gramian.kernels.solvers.panels import (
    FLOOR,
    KEPT,
    NOISE,
    PANEL,
    PIVOT,
    THRESHOLD,
    TOLERANCE,
    factor_panels,
)
from gramian.kernels.solvers.semidefinite import solve_each
from gramian.linalg.matrices import Floats
from gramian.threads import ONE_THREAD, Threads

PREDICTOR_FLOOR, RESPONSE_FLOOR = 1e-3, 1e-4
ALWAYS_OUT = -1.0
"""As its noise, this leaves a column out whatever its pivot, as a response is."""


class Factor(NamedTuple):
    """A factorisation, laid out as `kernels.solvers.panels` describes."""

    rows: Floats
    half: int
    verdict: Floats

    @property
    def lower(self) -> Floats:
        size = self.verdict.shape[1]
        return self.rows[:, :size, :size]

    @property
    def inverse(self) -> Floats:
        """The inverse of L' in the kept columns; in each other column, its dependency."""
        size = self.verdict.shape[1]
        return self.rows[:, self.half : self.half + size, :size]

    @property
    def kept(self) -> NDArray[np.bool_]:
        return np.asarray(self.verdict[KEPT], bool)

    @property
    def pivots(self) -> Floats:
        """What earlier columns leave of each column's sum of squares."""
        return np.asarray(self.verdict[PIVOT])

    @property
    def thresholds(self) -> Floats:
        """The least pivot of each column that counts as more than rounding."""
        return np.asarray(self.verdict[THRESHOLD])


def rules_of(size: int, noise: Floats | float = 0.0, tolerance: Floats | float = 0.0) -> Floats:
    """When a column is left out: if rounding of the norm `noise` explains what earlier columns
    leave of it, or if that sum of squares is at most `tolerance`. See also `ALWAYS_OUT`."""
    rules = np.zeros((3, size))
    rules[NOISE], rules[TOLERANCE] = noise, tolerance
    return rules


def _add_piece(rows: Floats, first: int, last: int, exact: bool, out: Floats, piece: range) -> None:
    half = out.shape[2] // 2
    start = max(piece.start - half, 0)  # a row of the inverse is zero left of the diagonal
    add_row_products(rows, first, last, piece.start, piece.stop, start, first, exact, out)


def factorize(
    matrix: Floats, rules: Floats, threads: Threads, exact: bool = True, invert: bool = True
) -> Factor:
    size = matrix.shape[1]
    half, stride = round_up(size, 4), round_up(size, LINE) | LINE
    rows, verdict = np.zeros((1, 2, 2 * half + SLACK, stride)), np.empty((1, 3, size))
    panel = np.zeros((2, min(size, PANEL), 2 * half))
    for first in range(0, size, PANEL):
        if first:
            spans = [(first, half), (half, half + first)][: 1 + invert]
            height = 96 * (1 + size // 1500)
            pieces = [range(r, min(r + height, b)) for a, b in spans for r in range(a, b, height)]
            work = partial(_add_piece, rows[0], first, min(first + PANEL, size), exact, panel)
            (threads if size > 400 else ONE_THREAD).each(work, pieces)
        factor_panels(matrix[None], rules[None], first, panel, exact, invert, rows, verdict)
    return Factor(rows[0], half, verdict[0])


def certifies(moments: Floats, predictors: int, threads: Threads) -> bool:
    """Whether plain rounding is small beside these moments in every direction.

    That is so if their correlation matrix has no small eigenvalue, which a Cholesky factor of the
    matrix less a small diagonal shows. Constant columns are exactly zero, and do not count. Each
    column after the predictors is a response, tested with them alone and to a lower floor.
    """
    rules = rules_of(moments.shape[1])
    rules[NOISE, predictors:] = ALWAYS_OUT
    varies = moments[0].diagonal() > 0
    for floor in (PREDICTOR_FLOOR, RESPONSE_FLOOR):
        rules[FLOOR] = floor
        pivots = factorize(moments, rules, threads, False, False).verdict[PIVOT]
        failed = ((pivots > 0) != varies).nonzero()[0]
        if not len(failed):
            return True
        if floor == RESPONSE_FLOOR or failed[0] < predictors:
            break
        if _pass_at_own_floor(moments[0], predictors, failed, pivots[failed]):
            return True
    return False


def _pass_at_own_floor(
    moments: Floats, predictors: int, responses: NDArray[np.intp], pivots: Floats
) -> bool:
    """Whether responses with these pivots at the predictors' floor surely pass at their own.

    A pivot grows, as the floor falls, at the rate 1 + |b|², where b holds the coefficients. Were
    it still not positive, c'b >= 1 - floor for the correlations c, which bounds |b| from below.
    """
    squares = moments.diagonal()
    shares = moments[responses, :predictors] ** 2 / np.where(squares > 0, squares, 1)[:predictors]
    rate = 1 + (1 - RESPONSE_FLOOR) ** 2 * squares[responses] / shares.sum(axis=1)
    return bool((pivots + (PREDICTOR_FLOOR - RESPONSE_FLOOR) * rate * squares[responses] > 0).all())


def solve_many(matrices: Floats, sides: Floats, least: float) -> tuple[Floats, Floats]:
    """Solutions for small semidefinite matrices, with the sides as rows; and the sum of their
    null vectors' cross-products. A pivot under `least` counts as zero."""
    solutions, nulls = np.array(sides, order="C"), np.zeros(matrices.shape[1:])
    solve_each(np.array(matrices, order="C"), solutions, least, nulls)
    return solutions, nulls
