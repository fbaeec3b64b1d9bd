"""Conjugate posteriors: given the noise, the coefficients are Gaussian about a ridge solution."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gramian.gram.gram import Gram
from gramian.gram.projection.predictor import (
    EXACT_FROM_INFLATION,
    Predictor,
    least_squares_predictor,
    on_functions,
    predictor_of,
    whitener,
)
from gramian.gram.solutions.centred import Centred
from gramian.gram.solutions.shrinkage import RidgeSolution
from gramian.gram.solutions.solution import Solution
from gramian.linalg.cholesky import factorize, rules_of
from gramian.linalg.cross_products import factor_of
from gramian.linalg.matrices import Floats, mapped, rescaled, row_products, widened
from gramian.threads import Threads


class Noise(NamedTuple):
    """What is believed of σ beforehand: its value, or else σ² ~ InverseGamma(shape, scale).

    A shape and scale of 0 stand for p(σ²) ∝ 1/σ², which has no units.
    """

    sigma: float | None = None
    shape: float = 0.0
    scale: float = 0.0


class Conjugate(NamedTuple):
    """θ = coef + sigma * root @ z, where z is standard Student with `degrees`, or normal."""

    coef: Floats
    root: Floats
    sigma: float
    degrees: float
    log_evidence: float
    predictor: Predictor
    whitener: Floats


def precision_of(covariance: Floats, threads: Threads) -> Floats | None:
    """The inverse of a covariance matrix, or None if it is not positive definite."""
    if not (covariance.diagonal() > 0).all():
        return None
    exponents = np.frexp(covariance.diagonal())[1] // 2
    both = -np.add.outer(exponents, exponents)
    matrix = widened(np.clip(rescaled(covariance, both), -4, 4))
    factor = factorize(matrix, rules_of(len(covariance), tolerance=1e-14), threads)
    return rescaled(row_products(factor.inverse[0], threads), both) if factor.kept.all() else None


def _log_determinant(penalty: Floats) -> float:
    if penalty.ndim == 2:
        penalty = factor_of(widened(penalty), 0.0).pivots
    with np.errstate(divide="ignore", invalid="ignore"):
        return float(np.log(penalty).sum())


def noise_after(noise: Noise, rows: int, root_minimum: float) -> tuple[float, float]:
    """σ and the degrees of freedom, given the rows less the free coefficients."""
    if noise.sigma is not None:
        return noise.sigma, math.inf
    degrees = 2 * noise.shape + rows
    return math.hypot(math.sqrt(2 * noise.scale), root_minimum) / math.sqrt(degrees), degrees


def log_evidence(noise: Noise, rows: int, root_minimum: float, log_volume: float) -> float:
    """log p(y | X). A free intercept, and σ² under 1/σ², each count with the constant 1.

    `log_volume` is of the weights' product and the prior's precision, over the posterior's.
    """
    twice, sigma = (
        log_volume - rows * math.log(2 * math.pi),
        noise_after(noise, rows, root_minimum)[0],
    )
    if noise.sigma is not None:
        misfit = root_minimum / sigma
        return (twice - misfit * misfit) / 2 - rows * math.log(sigma)
    if not sigma:
        return math.nan
    shape = noise.shape + rows / 2
    before = noise.shape * math.log(noise.scale) - math.lgamma(noise.shape) if noise.shape else 0.0
    after = shape * (math.log(shape) + 2 * math.log(sigma)) - math.lgamma(shape)
    return twice / 2 + before - after


def _log_volume(mode: RidgeSolution) -> float:
    centred, pivots = mode.centred, mode.factor.pivots[:-1]
    log_weight = math.log(centred.weight) + centred.gram.weight_exponent * math.log(4)
    own = centred.gram.log_weights - centred.first * log_weight
    return own + _log_determinant(mode.penalty) - _log_determinant(pivots)


def _working_root(mode: RidgeSolution) -> Floats:
    """The slopes' root, and first a column for the free intercept, which is independent of them."""
    centred = mode.centred
    root = centred.in_working(mode.root)
    level = np.zeros((2, root.shape[1], centred.first))
    level[0, 0] = 1 / math.sqrt(centred.intercept_squares) if centred.first else 0.0
    return np.concatenate([level, root], axis=2)


def _raw_root(gram: Gram, scaled: Floats) -> Floats:
    exponents = gram.design.exponents[: len(gram.names), None].astype(np.int64)
    return rescaled(scaled[: len(gram.names)], -exponents - gram.weight_exponent)


def conjugate_posterior(mode: RidgeSolution, noise: Noise) -> Conjugate:
    """The posterior, where the penalty is σ² times the prior's precision."""
    centred: Centred = mode.centred
    gram, root = centred.gram, _working_root(mode)
    root_minimum = float(rescaled(math.sqrt(mode.minimum), centred.exponent))
    sigma, degrees = noise_after(noise, rows := gram.nobs - centred.free, root_minimum)
    predictor = predictor_of(gram, centred.dependency(mode.slopes), True)
    inflation = np.einsum("ij,ij,i", root[0], root[0], centred.working_squares)
    if inflation < EXACT_FROM_INFLATION and not centred.cancels(mode.slopes):
        predictor = replace(predictor, exact=False)
    return Conjugate(
        centred.coef(mode.slopes),
        _raw_root(gram, mapped(gram.design.back, root)[0]),
        sigma,
        degrees,
        log_evidence(noise, rows, root_minimum, _log_volume(mode)),
        predictor,
        np.ldexp(on_functions(gram, root), -gram.weight_exponent),
    )


def flat_posterior(solution: Solution) -> Conjugate:
    """Under p(θ, σ²) ∝ 1/σ², whose evidence is undefined. Aliased columns are left out."""
    gram = solution.gram
    degrees, root = solution.df_resid, solution.root[0][:, solution.factor.kept]
    root[solution.aliased] = np.nan
    sigma = float(rescaled(math.sqrt(solution.sse / degrees), gram.exponent))
    rows = least_squares_predictor(solution), whitener(solution)
    return Conjugate(solution.estimates[0], _raw_root(gram, root), sigma, degrees, math.nan, *rows)
