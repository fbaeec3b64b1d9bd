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

from gramian.design.polynomials import exponent_of, power_of_two
from gramian.errors import GramianError, listed
from gramian.gram.algebra import Floats, product
from gramian.inference.collinearity import explaining
from gramian.inference.products import orthonormal, times
from gramian.inference.restrictions import CONSTANT, Linear
from gramian.inference.sandwich import Sandwich
from gramian.inference.whitening import effects_of
from gramian.solvers.least_squares import Solution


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

    def f(self, variance: float, sandwich: Sandwich | None) -> float:
        if not self.df or not variance > 0:
            return math.nan
        if sandwich is None:
            return self.squares / self.df / variance
        parts = [self] if self.assumed is None else [self.assumed, self]
        basis = np.vstack([part.basis for part in parts])
        distances = np.hstack([part.distances for part in parts])
        return sandwich.wald(basis, distances, len(distances) - self.df) / self.df / variance


def along(solution: Solution, basis: Floats) -> Hypothesis:
    """That the mean has no part in these directions."""
    return Hypothesis(basis, times(basis, effects_of(solution)))


def all_slopes(solution: Solution) -> Hypothesis:
    return along(solution, np.eye(solution.rank)[int(solution.gram.formula.intercept) :])


def in_sequence(solution: Solution) -> Iterator[tuple[str, Hypothesis]]:
    """For each term, that it adds nothing to those before it."""
    design, identity = solution.gram.design, np.eye(solution.rank)
    terms, effects = np.array(design.terms, object), effects_of(solution)
    kept = terms[solution.factor.kept[: solution.size]]
    for term in dict.fromkeys(design.terms[int(solution.gram.formula.intercept) :]):
        yield term, Hypothesis(identity[kept == term], effects[kept == term])


def _require_estimable(solution: Solution, rows: Floats) -> None:
    """A combination is determined only if no dependency among the columns can move it."""
    names = solution.gram.names
    for column, others in explaining(solution, solution.aliased.tolist()).items():
        parts = rows[:, [*others, column]] * solution.root[0, [*others, column], column]
        if (np.abs(parts.sum(axis=1)) > 1e-6 * np.abs(parts).sum(axis=1)).any():
            reason = f"explained by {listed(names[i] for i in others)}" if others else "all zero"
            raise GramianError(
                f"This fit cannot test that hypothesis: {names[column]} is aliased ({reason}), so "
                "the data do not determine what it speaks of. Take the aliased column out of the "
                "model, or test a combination that does not depend on it."
            )


def restricted(solution: Solution, restrictions: list[Linear]) -> Hypothesis:
    exponents = solution.gram.design.exponents.astype(int)
    response = solution.response
    rows = np.zeros((2, len(restrictions), response + 1))
    constants = np.zeros((2, len(restrictions), 1))
    for number, restriction in enumerate(restrictions):
        scaled = {
            column: value * power_of_two(int(exponents[response] - exponents[column]))
            for column, value in restriction.items()
            if column != CONSTANT
        }
        unit = power_of_two(-max(map(exponent_of, scaled.values())))
        for column, value in scaled.items():
            rows[:, number, column] = _split(value * unit)
        constants[:, number, 0] = _split(restriction.get(CONSTANT, Fraction(0)) * unit)
    _require_estimable(solution, rows[0])
    combined = product(rows, solution.root)
    basis, kept, mapping = orthonormal(combined[:, :, solution.factor.kept])
    if not kept.all():
        raise GramianError(
            f"Equation {int(kept.argmin()) + 1} of the hypothesis repeats or contradicts those "
            "before it. Leave it out."
        )
    # The response's column of the root holds minus the coefficients.
    gaps = np.concatenate([constants, -combined[:, :, response:]], axis=1)
    return Hypothesis(basis, product(np.concatenate([mapping, mapping], axis=2), gaps)[0, :, 0])


def _split(value: Fraction) -> tuple[float, float]:
    if abs(value) > 1e150:
        raise GramianError("A number in the hypothesis is out of all proportion to the data.")
    return float(value), float(value - Fraction(float(value)))
