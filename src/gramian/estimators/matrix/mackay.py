"""MacKay's iteration for the precisions of the noise and of the slopes, under Gamma priors."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from gramian.errors import GramianError
from gramian.estimators.matrix.row_space import RowSpace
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
    """A `Spectrum` in raw units, with the response's variance and the total weight."""

    squares: Floats
    effects: Floats
    directions: Floats
    least_sse: float
    variance: float
    rows: float


def problem_of_spectrum(spectrum: Spectrum) -> Problem:
    centred, gram = spectrum.centred, spectrum.centred.gram
    return Problem(
        spectrum.squares,
        rescaled(spectrum.effects, centred.exponent),
        rescaled(spectrum.directions, centred.shifts - centred.exponent),
        float(rescaled(spectrum.least_sse, 2 * centred.exponent)),
        gram.mean_and_spread(gram.layout.first_response)[1] ** 2,
        gram.counts.weight,
    )


def problem_of_rows(space: RowSpace) -> Problem:
    (squares, left, directions), weights, y = space.singular, space.weights, space.targets[:, 0]
    effects, variance = y @ left, float(np.cov(y / space.roots[:, 0], aweights=weights, ddof=0))
    least_sse = float(np.square(y - left @ effects).sum())
    return Problem(squares, effects, directions, least_sse, variance, float(weights.sum()))


def iterate_precisions(
    problem: Problem, noise: Precision, slopes: Precision, most: int, tolerance: float
) -> Precisions:
    """Stop once the raw slopes change by less than `tolerance` in all. Weights count as rows."""
    squares, effects, directions, least_sse, variance, rows = problem
    alpha = 1 / (variance + math.ulp(1.0)) if noise.start is None else max(noise.start, _LEAST)
    weight = 1.0 if slopes.start is None else max(slopes.start, _LEAST)
    scores, before, settled = [], np.full(directions.shape[1], np.inf), False
    for done in range(most + 1):
        penalty = weight / alpha
        amounts = effects / (squares + penalty)
        coef = np.einsum("k,kj->j", amounts, directions)
        norm, sse = float((coef * coef).sum()), least_sse + float(((penalty * amounts) ** 2).sum())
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
        settled, before = bool(np.abs(coef - before).sum() < tolerance), coef
    return Precisions(alpha, weight, scores, coef)
