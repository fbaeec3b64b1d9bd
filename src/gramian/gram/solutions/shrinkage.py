"""Least squares under a quadratic penalty, by a Cholesky factor of the penalised equations."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gramian.gram.solutions.centred import Centred
from gramian.gram.solutions.solution import factored, rank_rules
from gramian.kernels.arithmetic.double_double import add
from gramian.kernels.rowwise.maps import GRAM_ROUNDING
from gramian.kernels.solvers.panels import NOISE
from gramian.linalg.cholesky import Factor, factorize, rules_of
from gramian.linalg.matrices import (
    Floats,
    mapped,
    plus,
    product,
    quadratic,
    rescaled,
    transposed,
    widened,
)
from gramian.threads import Threads

HEAVIEST = 1e305
"""A scaled penalty past this holds its slope at the prior mean as well as infinity would."""


def penalty_exponents(centred: Centred) -> np.ndarray:
    """A raw penalty is 4 to this power times the scaled one."""
    return centred.exponents[:-1] + centred.gram.weight_exponent


def scaled_penalties(centred: Centred, raw: Floats | float, standardize: bool) -> Floats:
    """With `standardize`, each is times its column's variance; a constant's stays raw."""
    factors, exponents = np.ones(centred.size), penalty_exponents(centred)
    if standardize:
        varies = centred.spreads[:-1] > 0
        factors[varies], exponents[varies] = (
            centred.spreads[:-1][varies] ** 2,
            centred.gram.weight_exponent,
        )
    with np.errstate(over="ignore"):
        return np.minimum(rescaled(raw * factors, -2 * exponents), HEAVIEST)


@dataclass(frozen=True, eq=False)
class RidgeSolution:
    """The minimum of SSE + (w - mean)' penalty (w - mean), in the Gram's scaled units."""

    centred: Centred
    penalty: Floats
    """A symmetric matrix, or a vector for a diagonal one."""
    mean: Floats
    factor: Factor

    @cached_property
    def slopes(self) -> Floats:
        """Double-double. One that neither rows nor penalty determine stays at the mean."""
        return np.array(add(self.mean, 0.0, *-self.factor.inverse[:, :-1, -1]))

    @property
    def undetermined(self) -> list[str]:
        return [self.centred.names[j] for j in np.flatnonzero(~self.factor.kept[:-1])]

    @property
    def minimum(self) -> float:
        """The penalised sum of squares."""
        return max(float(self.factor.pivots[-1]), 0.0)

    @property
    def root(self) -> Floats:
        """Double-double R, with R R' the inverse of the penalised equations; a zero row last."""
        return self.factor.inverse[:, :, self.factor.kept]

    @property
    def effective_df(self) -> float:
        """The trace of the hat matrix, with the intercept."""
        root = self.root[0, :-1]
        if self.penalty.ndim == 1:
            held = np.einsum("ij,i,ij", root, self.penalty, root)
        else:
            held = (np.einsum("ik,kj->ij", self.penalty, root) * root).sum()
        return self.centred.free + max(float(root.shape[1] - held), 0.0)


def _in_working_columns(
    centred: Centred, penalty: Floats, mean: Floats, threads: Threads
) -> Factor:
    """The same factor, by way of columns that differ from the model's by a unit triangular map."""
    gram, identity = centred.gram, widened(np.eye(centred.size + 1))
    change = mapped(gram.design.back, identity)
    change[:, :, -1] = identity[:, :, -1]
    slopes = transposed(change[:, :-1])
    penalties = quadratic(slopes, widened(np.diag(penalty) if penalty.ndim == 1 else penalty))
    columns = centred.in_working(np.concatenate([change[:, :, :-1], centred.residuals(mean)], 2))
    matrix = plus(quadratic(transposed(columns), gram.working), penalties)
    rules = rank_rules(gram, gram.working, None)
    penalised = np.flatnonzero(penalties[0].diagonal()[:-1] > 0)
    rules[NOISE, penalised] = GRAM_ROUNDING * np.sqrt(centred.working_squares[penalised])
    factor = factorize(matrix, rules, threads)
    factor.inverse[:] = product(change, factor.inverse)
    factor.lower[:, :-1] = mapped(gram.design.forward, factor.lower)[:, :-1]
    return factor


def shrink(
    centred: Centred,
    penalty: Floats,
    mean: Floats | None = None,
    threads: Threads | None = None,
) -> RidgeSolution:
    """`penalty` and `mean` are in scaled units, as `scaled_penalties` and `shifts` give them."""
    size = centred.size
    mean = np.zeros(size) if mean is None else mean
    # A penalty that dwarfs the sums would swamp the working columns, and needs none.
    if centred.is_far_from_origin and np.abs(penalty).max() < 1e8 * centred.weight:
        return RidgeSolution(
            centred,
            penalty,
            mean,
            _in_working_columns(centred, penalty, mean, threads or Threads()),
        )
    matrix, rules = centred.about(mean).copy(), rules_of(size + 1)
    places = (np.arange(size),) * 2 if penalty.ndim == 1 else (slice(size),) * 2
    matrix[:, *places] = add(*matrix[:, *places], penalty, 0.0)
    # A penalty determines its slope even where the column is collinear within its own rounding.
    penalised = (penalty if penalty.ndim == 1 else penalty.diagonal()) > 0
    own_rounding = GRAM_ROUNDING * np.sqrt(centred.matrix[0].diagonal()[:-1])
    rules[NOISE, :-1], rules[NOISE, -1] = np.where(penalised, own_rounding, centred.noise[:-1]), -1
    factor = factored(matrix, rules, size, False, threads or Threads())
    return RidgeSolution(centred, penalty, mean, factor)
