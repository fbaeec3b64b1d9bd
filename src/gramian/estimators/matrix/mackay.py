"""MacKay's iteration for the precisions of the noise and of the slopes, under Gamma priors."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gramian.errors import GramianError
from gramian.estimators.matrix.ridge_solver import RidgeSolver
from gramian.gram.solutions.spectrum import Spectrum
from gramian.linalg.matrices import Floats, rescaled

_LEAST = 1e-100


class Precision(NamedTuple):
    """A precision's starting value, and the shape and rate of its Gamma prior."""

    start: float | None
    shape: float
    rate: float

    def updated(self, count: float, squares: float) -> float:
        return (count + 2 * self.shape or _LEAST) / (squares + 2 * self.rate or _LEAST)

    def log_density(self, value: float, count: float, squares: float) -> float:
        """Of the prior and of `count` Gaussian values with these squares, but for constants."""
        return (self.shape + count / 2) * math.log(value) - (self.rate + squares / 2) * value


class Precisions(NamedTuple):
    noise: float
    slopes: float
    scores: list[float]
    """The log evidence, with the priors, at the start and after each iteration."""
    coef: Floats


class Problem(NamedTuple):
    """A spectrum in raw units, with the response's variance and the total weight."""

    squares: Floats
    effects: Floats
    along: Callable[[Floats], Floats]
    """The slopes, from an amount of each direction."""
    least_sse: float
    variance: float
    rows: float


def problem_of_spectrum(spectrum: Spectrum) -> Problem:
    centred, gram = spectrum.centred, spectrum.centred.gram
    directions = rescaled(spectrum.directions, centred.shifts - centred.exponent)
    return Problem(
        spectrum.squares,
        rescaled(spectrum.effects, centred.exponent),
        lambda amounts: np.einsum("k,kj->j", amounts, directions),
        float(rescaled(spectrum.least_sse, 2 * centred.exponent)),
        gram.mean_and_spread(gram.layout.first_response)[1] ** 2,
        gram.counts.weight,
    )


def problem_of_rows(solver: RidgeSolver, y: Floats) -> Problem:
    Z, found = solver.Z, solver.spectrum(y, solver.Z.rows)
    variance = float(np.cov(y / Z.roots, aweights=Z.weights, ddof=0))
    return Problem(found.squares, found.effects, solver.along, found.least_sse, variance, Z.weight)


def iterate_precisions(
    problem: Problem, noise: Precision, slopes: Precision, most: int, tolerance: float
) -> Precisions:
    """Stop once the raw slopes change by less than `tolerance` in all. Weights count as rows."""
    squares, effects, along, least_sse, variance, rows = problem
    alpha = 1 / (variance + math.ulp(1.0)) if noise.start is None else max(noise.start, _LEAST)
    weight = 1.0 if slopes.start is None else max(slopes.start, _LEAST)
    scores, before, settled = [], np.zeros(len(squares)), False
    for done in range(most + 1):
        penalty = weight / alpha
        amounts = effects / (squares + penalty)
        norm, sse = float(amounts**2 @ squares), least_sse + float(((penalty * amounts) ** 2).sum())
        volume = np.log1p(squares / penalty).sum() + rows * math.log(2 * math.pi)
        score = noise.log_density(alpha, rows, sse) + slopes.log_density(weight, 0, norm)
        scores.append(score - volume / 2)
        if settled or done == most:
            break
        determined = float((squares / (squares + penalty)).sum())
        if determined > rows:
            raise GramianError(
                f"The weights count as rows, and add up to {rows:g}: too few for the "
                f"{determined:.3g} slopes that they determine. Scale them to a mean of 1 or more."
            )
        weight, alpha = slopes.updated(determined, norm), noise.updated(rows - determined, sse)
        # The change's length bounds the sum of its sizes from below, and needs no pass.
        change, before = amounts - before, amounts
        settled = bool(
            done and change**2 @ squares < tolerance**2 and np.abs(along(change)).sum() < tolerance
        )
    return Precisions(alpha, weight, scores, along(amounts))
