"""Linear hypotheses, as orthonormal directions among a fit's whitened effects.

Whatever is tested (restrictions, a term, a smaller model), its sum of squares is the squared
distance along some directions, and a robust test weighs that distance by their sandwich.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from gramian.errors import GramianError, listed, printable
from gramian.formula.polynomials import exponent_of, power_of_two
from gramian.inference import distributions
from gramian.inference.estimate import Estimate
from gramian.linalg.cross_products import orthonormal
from gramian.linalg.matrices import Floats, as_pair, product, rescaled, squares_of, times

CONSTANT = -1
Linear = dict[int, Fraction]
"""Multipliers by coefficient number, with the constant under `CONSTANT`."""


class Hypothesis(NamedTuple):
    basis: Floats
    distances: Floats
    assumed: Hypothesis | None = None
    """What is taken to hold meanwhile. Only a robust covariance ties the two together."""

    @property
    def df(self) -> int:
        return len(self.distances)

    @property
    def squares(self) -> float:
        return math.fsum(self.distances**2)

    def f(self, estimate: Estimate) -> float:
        """Under the estimate's covariance; so for a robust one, a Wald statistic."""
        variance, sandwich = estimate.variance, estimate.sandwich
        if not self.df or not variance > 0:
            return math.nan
        if sandwich is None:
            return self.squares / self.df / variance
        parts = [self] if self.assumed is None else [self.assumed, self]
        basis = np.vstack([part.basis for part in parts])
        distances = np.hstack([part.distances for part in parts])
        return sandwich.wald(basis, distances, len(distances) - self.df) / self.df / variance

    def f_and_p(self, estimate: Estimate) -> tuple[float, float]:
        f = self.f(estimate)
        return f, float(distributions.f_tail(f, self.df, estimate.degrees_jointly(self.basis)))


def along(effects: Floats, basis: Floats) -> Hypothesis:
    """That the mean has no part in these directions."""
    return Hypothesis(basis, times(basis, effects))


def all_slopes(estimate: Estimate) -> Hypothesis:
    return along(estimate.effects, np.eye(estimate.rank)[int(estimate.gram.formula.intercept) :])


def in_sequence(estimate: Estimate) -> Iterator[tuple[str, Hypothesis]]:
    """For each term, that it adds nothing to those before it."""
    identity, effects = np.eye(estimate.rank), estimate.effects
    kept = np.array(estimate.terms, object)[estimate.kept]
    for term in dict.fromkeys(estimate.terms[int(estimate.gram.formula.intercept) :]):
        yield term, Hypothesis(identity[kept == term], effects[kept == term])


class UndeterminedError(GramianError):
    """The data do not determine a combination of the coefficients, for the cause in `args[1]`."""

    def __str__(self) -> str:
        return printable(self.args[0])


def _require_estimable(estimate: Estimate, rows: Floats) -> None:
    """A combination is determined only if no dependency among the columns can move it."""
    names = estimate.names
    for column, others in estimate.dependencies.items():
        parts = rows[:, [*others, column]] * estimate.root[0, [*others, column], column]
        if (np.abs(parts.sum(axis=1)) > 1e-6 * np.abs(parts).sum(axis=1)).any():
            reason = f"explained by {listed(names[i] for i in others)}" if others else "all zero"
            if estimate.gram.formula.effects and not others:
                reason = "explained by the absorbed effects"
            cause = f"{names[column]} is aliased ({reason})"
            raise UndeterminedError(
                f"This fit cannot test that hypothesis: {cause}, so the data do not determine what "
                "it speaks of. Take the aliased column out of the model, or test a combination "
                "that does not depend on it.",
                cause,
            )


def _on_root(estimate: Estimate, forms: list[Linear]) -> tuple[Floats, list[Fraction]]:
    """The forms without their constants, each times a unit, as combinations of the root's rows."""
    rows, shifts, units = np.zeros((2, len(forms), len(estimate.names))), estimate.shifts, []
    for number, form in enumerate(forms):
        scaled = {j: v * power_of_two(int(shifts[j])) for j, v in form.items() if j != CONSTANT}
        units.append(unit := power_of_two(-max(map(exponent_of, scaled.values()))))
        for column, value in scaled.items():
            rows[:, number, column] = as_pair(value * unit)
    _require_estimable(estimate, rows[0])
    return product(rows, estimate.root), units


def value_of(estimate: Estimate, form: Linear) -> Fraction:
    """A linear form at the estimates, to 30 digits of its parts."""
    combined, (unit,) = _on_root(estimate, [form])
    return form.get(CONSTANT, 0) - sum(map(Fraction, combined[:, 0, -1].tolist())) / unit


def error_and_degrees(estimate: Estimate, form: Linear) -> tuple[float, float]:
    """A linear form's standard error, and that one's degrees of freedom."""
    combined, (unit,) = _on_root(estimate, [form])
    row, sandwich = combined[0, :, :-1][:, estimate.kept], estimate.sandwich
    (variance,) = squares_of(row) if sandwich is None else sandwich.variances(row)
    error = float(rescaled(math.sqrt(variance * estimate.variance), -exponent_of(unit)))
    return error, np.ravel(estimate.degrees_along(row))[0].item()


def restricted(estimate: Estimate, restrictions: list[Linear]) -> Hypothesis:
    """That these linear forms, of the raw coefficients by number and of `CONSTANT`, are zero."""
    (combined, units), size = _on_root(estimate, restrictions), len(estimate.names)
    constants = np.zeros((2, len(restrictions), 1))
    for number, (restriction, unit) in enumerate(zip(restrictions, units, strict=True)):
        if abs(constant := restriction.get(CONSTANT, Fraction(0)) * unit) > 1e150:
            raise GramianError("A number in the hypothesis is out of all proportion to the data.")
        constants[:, number, 0] = as_pair(constant)
    basis, kept, mapping = orthonormal(combined[:, :, :size][:, :, estimate.kept])
    if not kept.all():
        raise GramianError(
            f"Equation {int(kept.argmin()) + 1} of the hypothesis repeats or contradicts those "
            "before it. Leave it out."
        )
    gaps = np.concatenate([constants, -combined[:, :, size:]], axis=1)
    return Hypothesis(basis, product(np.concatenate([mapping, mapping], axis=2), gaps)[0, :, 0])
