"""Least squares under a quadratic penalty, by a Cholesky factor of the penalised equations."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gramian.gram.solutions.centred import Centred
from gramian.gram.solutions.solution import factored
from gramian.kernels.arithmetic.double_double import add
from gramian.kernels.rowwise.maps import GRAM_ROUNDING
from gramian.kernels.solvers.panels import NOISE
from gramian.linalg.cholesky import Factor
from gramian.linalg.matrices import Floats, rescaled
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
        return self.centred.first + max(float(root.shape[1] - held), 0.0)


def shrink(
    centred: Centred,
    penalty: Floats,
    mean: Floats | None = None,
    threads: Threads | None = None,
) -> RidgeSolution:
    """`penalty` and `mean` are in scaled units, as `scaled_penalties` and `shifts` give them."""
    size = centred.size
    mean = np.zeros(size) if mean is None else mean
    matrix, rules = centred.about(mean).copy(), np.zeros((3, size + 1))
    places = (np.arange(size),) * 2 if penalty.ndim == 1 else (slice(size),) * 2
    matrix[:, *places] = add(*matrix[:, *places], penalty, 0.0)
    # A penalty determines its slope even where the column is collinear within its own rounding.
    penalised = (penalty if penalty.ndim == 1 else penalty.diagonal()) > 0
    own_rounding = GRAM_ROUNDING * np.sqrt(centred.matrix[0].diagonal()[:-1])
    rules[NOISE, :-1], rules[NOISE, -1] = np.where(penalised, own_rounding, centred.noise[:-1]), -1
    factor = factored(matrix, rules, size, False, threads or Threads())
    return RidgeSolution(centred, penalty, mean, factor)
