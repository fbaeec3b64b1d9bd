"""What inference needs of a fit, whatever made it.

An estimator supplies the abstract members. Errors, tests, intervals and diagnostics follow from
them. Values are in the Gram's scaled units, in which the *effects* have the covariance σ² I.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gramian.formula.layout import Indices
from gramian.gram.gram import Gram
from gramian.gram.projection.predictor import Predictor
from gramian.gram.projection.whitening import Whitening
from gramian.inference import satterthwaite
from gramian.inference.intervals import Intervals
from gramian.inference.sandwich import ErrorKind, RobustPredictor, Sandwich
from gramian.io.chunk import Mask
from gramian.linalg.matrices import Floats, product, rescaled, row_products, squares_of, widened
from gramian.rows.encoder import Encoder
from gramian.threads import Threads


@dataclass(frozen=True, eq=False)
class Estimate(ABC):
    gram: Gram
    sandwich: Sandwich | None
    """A robust covariance of the effects; None for the classical one."""

    @property
    @abstractmethod
    def coef(self) -> Floats:
        """In raw units; NaN for aliased columns."""

    @property
    @abstractmethod
    def unit_errors(self) -> Floats:
        """The classical standard errors in raw units, at a scaled residual variance of 1."""

    @property
    @abstractmethod
    def root(self) -> Floats:
        """Double-double, with a row for each coefficient.

        The `kept` columns make the coefficients from the effects, each other one is a dependency,
        and a last one holds minus the coefficients.
        """

    @property
    @abstractmethod
    def effects(self) -> Floats: ...

    @property
    @abstractmethod
    def sse(self) -> float: ...

    @property
    @abstractmethod
    def dependencies(self) -> dict[int, list[int]]:
        """For each aliased column, those that explain it."""

    @abstractmethod
    def classical_predictor(self) -> tuple[Predictor, Floats]:
        """The map from rows to means, and the combinations that whiten a row."""

    @abstractmethod
    def whitening(self, encoder: Encoder) -> Whitening:
        """The map from the fit's own rows to residuals and scores, before effects are absorbed."""

    @property
    def summed(self) -> Gram:
        """The Gram of all that the rows gave, whose functions the whitening combines."""
        return self.gram

    @property
    def names(self) -> tuple[str, ...]:
        return self.gram.names

    @property
    def terms(self) -> tuple[str, ...]:
        return self.gram.design.terms

    @property
    def errors(self) -> ErrorKind | None:
        return None if self.sandwich is None else self.sandwich.errors

    @property
    def shifts(self) -> Indices:
        """A raw coefficient is 2 to this power times the scaled one."""
        exponents = self.gram.design.exponents.astype(np.int64)
        return np.asarray(exponents[-1] - exponents[:-1])

    @property
    def kept(self) -> Mask:
        return np.asarray(~np.isnan(self.coef))

    @property
    def rank(self) -> int:
        return int(np.count_nonzero(self.kept))

    @property
    def df_resid(self) -> int:
        return self.gram.nobs - self.gram.absorbed_rank - self.rank

    @property
    def df_model(self) -> int:
        return self.rank - self.gram.formula.intercept

    @property
    def degrees(self) -> int:
        """Of tests and intervals: with G clusters, or periods, G - 1."""
        clusters = self.errors.counts if self.errors else ()
        return min(clusters) - 1 if clusters else self.df_resid

    @property
    def variation(self) -> Floats | None:
        """If the degrees of freedom are Satterthwaite's, what they follow from."""
        return None

    def degrees_along(self, rows: Floats) -> Floats | float:
        """For each of some combinations of the effects."""
        variation = self.variation
        return self.degrees if variation is None else satterthwaite.degrees_along(variation, rows)

    def degrees_jointly(self, basis: Floats) -> float:
        """For the F test of some orthonormal directions."""
        variation = self.variation
        return self.degrees if variation is None else satterthwaite.joint_degrees(variation, basis)

    @property
    def coefficient_degrees(self) -> Floats:
        degrees = self.degrees_along(self._kept_root)
        return np.where(self.kept, degrees, np.nan)

    @property
    def variance(self) -> float:
        return self.sse / df if (df := self.df_resid) > 0 else math.nan

    def raw(self, value: float, power: int) -> float:
        """A weighted residual, or a sum of their squares, in the response's units."""
        try:
            return math.ldexp(value, power * self.gram.exponent)
        except OverflowError:
            return math.inf

    @cached_property
    def _kept_root(self) -> Floats:
        return self.root[0, :, :-1][:, self.kept]

    @cached_property
    def widening(self) -> Floats | float:
        """Each standard error over the classical one."""
        if self.sandwich is None:
            return 1.0
        with np.errstate(invalid="ignore"):  # an aliased column's row is zero
            return np.sqrt(self.sandwich.variances(self._kept_root) / squares_of(self._kept_root))

    @property
    def stderr(self) -> Floats:
        classical = self.unit_errors * math.sqrt(self.variance)
        return classical if self.sandwich is None else classical * self.widening

    @property
    def vcov(self) -> Floats:
        root, shifts = self._kept_root, self.shifts
        scaled = self.sandwich.covariance(root) if self.sandwich else row_products(root, Threads())
        covariance = rescaled(scaled * self.variance, np.add.outer(shifts, shifts))
        covariance[~self.kept] = covariance[:, ~self.kept] = np.nan
        return covariance

    def intervals(self) -> Intervals:
        """Sampling weights say nothing of a row's noise, so there a new row has the mean weight."""
        (predictor, rows), weight = self.classical_predictor(), self.gram.usual_weight
        if weight != 1:
            rows = product(widened(np.eye(self.rank) * math.sqrt(weight)), rows)
        if self.sandwich is not None:
            predictor = RobustPredictor.of(predictor, self.sandwich, rows)
        noise = self.raw(math.sqrt(self.variance), 1) / math.sqrt(weight)
        return Intervals.of(predictor, rows, noise, self.degrees)
