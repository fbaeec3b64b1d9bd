"""The within products Z'WMZ, where M projects off all the effects, to the accuracy that is due.

The leading effect is eliminated exactly. The others are solved for in doubles, and that stands if
its error is small beside every pivot of the result. If not, it is refined on exact residuals until
the error is under the rounding that the rank rule allows for.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gramian.gram.absorbed.conjugate_gradients import Solver, unsolved
from gramian.gram.absorbed.schur import Schur
from gramian.gram.basis import Design
from gramian.gram.sums import Sums
from gramian.kernels.absorbed.tables import add_paired, column_dots
from gramian.kernels.rowwise.frame import EXPONENT
from gramian.kernels.rowwise.maps import GRAM_ROUNDING, rounding_norms
from gramian.linalg.cholesky import Factor, factorize, rules_of
from gramian.linalg.cross_products import factor_of
from gramian.linalg.matrices import (
    Floats,
    congruent,
    from_upper,
    plus,
    product,
    quadratic,
    transposed,
    widened,
)
from gramian.linalg.tall import padded

_FIRST_SHARE = 1e-12
"""The first solve's error, as a share of each column's within sum of squares."""
_ACCEPTED = 1e-9
"""The error that may stand, as a share of each pivot."""
_ROUNDING = 1e-14
_FLOOR = 1e-30
"""An error that the rank rule cannot see, as a share of a column's and its effects' squares."""
_MOST_ROUNDS = 8


class Solved(NamedTuple):
    within: Floats
    leading: Floats
    """The leading effect's coefficients, given the others' `earlier` ones."""
    earlier: Floats
    last: Floats
    """What the others' coefficients gained after that."""
    rounding: Floats
    """For each function, the norm of the rounding in its effects, which may dwarf it."""


class _Witnesses:
    """The slopes' variables, of which the effects must leave nothing.

    A slope on a variable that is nearly a constant, or nearly another slope's, makes a direction
    flatter than any link does. No residual shows that a solve has missed it, but these do.
    """

    def __init__(self, total: Sums) -> None:
        formula, size = total.layout.formula, total.numbering.size
        self.variables = [total.layout.variable_numbers[node.text] for node in formula.slopes]
        self._whitened, self._rounding = np.zeros((2, 0, size)), 0.0
        if not self.variables:
            return
        rows = widened(np.eye(size)[[0] * formula.absorbs_constant + self.variables])
        if not formula.absorbs_constant:
            frame = total.frame[:, self.variables]
            rows[:, :, 0] = frame[:EXPONENT] * np.exp2(-frame[EXPONENT])
        noise = np.abs(rows[0]) * np.hypot(*rounding_norms(total.moments, total.frame, total.steps))
        factor = factor_of(quadratic(rows, total.moments), noise.sum(axis=1))
        inverse = factor.inverse[:, :, factor.kept]
        self._whitened = product(transposed(inverse), rows)
        self._rounding = float(((4 * inverse[0].T * noise.sum(axis=1)) ** 2).sum())

    def share_left(self, within: Floats, sizes: Floats) -> float:
        """Of the sums of squares of their combinations, beyond what rounding explains."""
        if not self.variables:
            return 0.0
        left = np.abs(quadratic(self._whitened, within)[0].diagonal()).sum()
        own = (self._whitened[0] ** 2 * sizes[: within.shape[1]]).sum() * _FLOOR * 100
        return max(float(left - own) - self._rounding, 0.0)


def _is_accurate(within: Floats, errors: Floats, design: Design, schur: Schur) -> bool:
    """Whether errors of these sums of squares leave each working column's pivot its digits."""
    noise = np.sqrt(errors[: within.shape[1]] / _ACCEPTED) + 1e-150
    if design.basis is not None:
        starts, indices, values = design.basis
        noise = np.add.reduceat(noise[indices] * np.abs(values[0]), starts[:-1])
    noise[len(design.names) :] *= -1  # each response is judged with the predictors alone
    rules = rules_of(len(noise), noise)
    factor = factorize(congruent(design.basis, within), rules, schur.threads)
    return bool((factor.pivots > factor.thresholds).all())


def _sizes(schur: Schur, x: Floats) -> Floats:
    """The sum of the squares of the unknowns' parts in each function."""
    return np.asarray(column_dots(x * schur.diagonal[:, None], np.ascontiguousarray(x)))


def _residuals(schur: Schur, total: Sums, x: Floats | None) -> tuple[Floats, Floats, Floats]:
    """The leading coefficients, what is left of the normal equations, and of the products."""
    leading, left, explained = schur.fit_leading(x)
    return leading, left, plus(total.moments, -from_upper(explained, total.numbering.size))


def solve_in_doubles(solver: Solver, total: Sums, design: Design) -> Solved:
    schur, x, witnesses = solver.schur, None, _Witnesses(total)
    totals = padded(total.moments[0].diagonal())
    floor = _FLOOR * totals
    for _ in range(_MOST_ROUNDS):
        leading, left, within = _residuals(schur, total, x)
        if not schur.size:
            return Solved(within, leading, left[:, 0], left[:, 0], np.zeros_like(totals))
        squares, share = padded(within[0].diagonal()), _FIRST_SHARE * (x is None)
        squares[witnesses.variables] += totals[witnesses.variables]
        found = solver.solve(np.ascontiguousarray(left[:, 0]), squares, share, floor)
        within = plus(within, -from_upper(widened(found.gain), within.shape[1]))
        x = np.zeros_like(left) if x is None else x
        sizes = _sizes(schur, x[:, 0] + found.x)
        missed, floor = witnesses.share_left(within, sizes), _FLOOR * (totals + sizes)
        errors = found.shortfall + _ROUNDING * _sizes(schur, found.x) + missed * totals
        if (errors <= 2 * floor).all() or _is_accurate(within, errors, design, schur):
            return Solved(within, leading, x[:, 0], found.x, GRAM_ROUNDING * np.sqrt(sizes))
        add_paired(x, np.stack([found.x, np.zeros_like(found.x)], axis=1), 1.0)
        solver.thinness *= 1e4 if missed else 1
    raise unsolved(schur)


def solve_exactly(schur: Schur, factor: Factor, total: Sums) -> Solved:
    """With a factor in double-double. The second step wins back what its condition cost."""
    root, x = factor.inverse[:, :, factor.kept], np.zeros_like(schur.sums)
    leading, left, within = _residuals(schur, total, None)
    for _ in range(2):
        step = product(root, product(transposed(root), left.swapaxes(0, 1)))
        add_paired(x, np.ascontiguousarray(step.swapaxes(0, 1)), 1.0)
        leading, left, within = _residuals(schur, total, x)
    sizes = _sizes(schur, x[:, 0])
    if _Witnesses(total).share_left(within, sizes) > _ACCEPTED:
        raise unsolved(schur)
    return Solved(within, leading, x[:, 0], np.zeros_like(x[:, 0]), GRAM_ROUNDING * np.sqrt(sizes))
